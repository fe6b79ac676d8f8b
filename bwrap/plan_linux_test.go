package bwrap

import (
	"encoding/json"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/opencontainers/runc/libcontainer/specconv"
	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
	"oz0/tiers"
)

var update = flag.Bool("update", false, "rewrite the golden plans")

func host() fstest.MapFS {
	return fstest.MapFS{
		"bundle/rootfs/bin":     {Mode: fs.ModeSymlink, Data: []byte("usr/bin")},
		"bundle/rootfs/var":     {Mode: fs.ModeDir | 0o755},
		"bundle/rootfs/var/run": {Mode: fs.ModeSymlink, Data: []byte("/run")},
		"bundle/full/file":      {},
		"proc/kcore":            {},
	}
}

func session(id uint32) *specs.Spec {
	return (&oci.Policy{
		Args: []string{"/oz0/init", "--help"}, Env: []string{"A=b=c", "EMPTY="}, Workdir: "/work/--bind x", Hostname: "node", UID: id, GID: id,
		Mounts: []oci.Mount{
			{Path: "/usr", Access: oci.ReadOnly}, {Path: "/tmp", Access: oci.Scratch}, {Path: "/work/--bind x", Access: oci.Writable},
			{Path: "/work/--bind x/.git/config", Access: oci.ReadOnly}, {Path: "/work/--bind x/secret", Access: oci.Hidden},
		},
	}).Spec()
}

func container() *specs.Spec {
	spec := specconv.Example()
	spec.Root.Path = "full"
	spec.Linux.Namespaces = []specs.LinuxNamespace{{Type: "pid"}, {Type: "mount"}, {Type: "uts"}, {Type: "network", Path: "/run/netns/n"}}
	spec.Linux.RootfsPropagation = "rprivate"
	spec.Linux.Devices = []specs.LinuxDevice{{Path: "/dev/pipe", Type: "p"}}
	spec.Mounts = append(spec.Mounts,
		specs.Mount{Destination: "/data", Source: "data", Options: []string{"rbind", "ro"}},
		specs.Mount{Destination: "/one/", Source: "/srv", Type: "bind", Options: []string{"noexec", "unbindable"}},
		specs.Mount{Destination: "/empty", Source: "tmpfs", Type: "tmpfs", Options: []string{"ro", "size=1m"}})
	return spec
}

func TestGoldenPlans(t *testing.T) {
	full := session(1000)
	full.Root.Path = "full"
	for name, c := range map[string]struct {
		spec   *specs.Spec
		caller Caller
	}{
		"session":      {session(1000), Caller{UID: 1000, GID: 1000}},
		"session-root": {session(0), Caller{}},
		"bound-rootfs": {full, Caller{UID: 1000, GID: 1000}},
		"container":    {container(), Caller{StageDir: "/stage"}},
	} {
		t.Run(name, func(t *testing.T) {
			c.caller.Root = host()
			plan, err := Lower(&oci.Bundle{Dir: "/bundle", Spec: c.spec}, c.caller)
			if err != nil {
				t.Fatal(err)
			}
			got := strings.ReplaceAll(strings.Join(slices.Concat(plan.Options, []string{"--"}, plan.Command), "\t"), "\t--", "\n--") + "\n"
			if plan.Stage != nil {
				stage, _ := json.Marshal(plan.Stage)
				got += strings.ReplaceAll(string(stage), `{"Path"`, "\n"+`{"Path"`) + "\n"
			}
			path := filepath.Join("testdata", name+".golden")
			if *update {
				if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if want, _ := os.ReadFile(path); got != string(want) {
				t.Errorf("the plan differs from %s (-update rewrites that):\n%s", path, got)
			}
		})
	}
}

// Without a stage, whatever bubblewrap has no option for is refused.
func TestSessionRefusals(t *testing.T) {
	option := func(mount int, option string) func(*specs.Spec) {
		return func(s *specs.Spec) { s.Mounts[mount].Options = append(s.Mounts[mount].Options, option) }
	}
	for phrase, change := range map[string]func(*specs.Spec){
		"process.rlimits":         func(s *specs.Spec) { s.Process.Rlimits = []specs.POSIXRlimit{{Type: "RLIMIT_CORE"}} },
		"process.capabilities":    func(s *specs.Spec) { s.Process.Capabilities.Bounding = []string{"CAP_KILL"} },
		"process.noNewPrivileges": func(s *specs.Spec) { s.Process.NoNewPrivileges = false },
		"linux.uidMappings":       func(s *specs.Spec) { s.Linux.UIDMappings[0].Size = 2 },
		"without user":            func(s *specs.Spec) { s.Linux.Namespaces = s.Linux.Namespaces[1:] },
		"linux.maskedPaths":       func(s *specs.Spec) { s.Linux.MaskedPaths = []string{"/etc"} },
		"NUL":                     func(s *specs.Spec) { s.Process.Env = []string{"A=\x00--bind"} },
		"at /proc":                option(0, "hidepid=2"),
		"at /dev/pts":             option(2, "gid=5"),
		"at /dev/shm":             option(3, "size=1m"),
		"at /tmp":                 option(4, "noexec"),
		"propagation at /usr":     option(5, "shared"),
	} {
		spec := session(1000)
		change(spec)
		_, err := Lower(&oci.Bundle{Dir: "/bundle", Spec: spec}, Caller{UID: 1000, GID: 1000, Root: host()})
		if _, ok := errors.AsType[*tiers.UnsupportedError](err); !ok || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want a refusal with %q", err, phrase)
		}
	}
}
