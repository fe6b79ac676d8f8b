package oci_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
)

func TestNoMountCoversAnother(t *testing.T) {
	policy := oci.Policy{UID: 1000, Mounts: []oci.Mount{
		{Path: "/a/b/c", Access: oci.Writable}, {Path: "/a/b"}, {Path: "/a-z", Access: oci.ReadOnly},
		{Path: "/a", Access: oci.Writable}, {Path: "/a", Access: oci.ReadOnly}, {Path: "/a/d"},
	}}
	var got []string
	for _, m := range policy.Spec().Mounts[4:] {
		if got = append(got, m.Destination, m.Type); slices.Contains(m.Options, "ro") {
			got = append(got, "ro")
		}
	}
	if want := "/a bind ro /a-z bind ro /a/b tmpfs /a/b/c bind /a/d tmpfs ro"; strings.Join(got, " ") != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestUnlistedNamesEveryOtherField(t *testing.T) {
	spec := &specs.Spec{
		Process: &specs.Process{Args: []string{"x"}, OOMScoreAdj: new(0), Capabilities: &specs.LinuxCapabilities{Ambient: []string{}}},
		Linux:   &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: "pid"}, {Type: "uts", Path: "/p"}}, Sysctl: map[string]string{"a": "b"}},
	}
	got := oci.Unlisted(spec, []string{"process.args", "linux.namespaces.type"})
	if want := []string{"process.oomScoreAdj", "linux.sysctl", "linux.namespaces.path"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
