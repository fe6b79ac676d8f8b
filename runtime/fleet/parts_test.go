package fleet

import (
	"bytes"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"oz0/oci"
	"oz0/runtime/agent"
)

func TestLabelsDecideWhichJobsANodeTakes(t *testing.T) {
	harness, ptrace := &agent.Harness{}, agent.Sandbox{Ptrace: true}
	jobs := map[rune]Needs{
		'c': needsOf(&agent.Definition{}, false),
		'e': needsOf(&agent.Definition{}, true),
		'h': needsOf(&agent.Definition{Harness: harness}, false),
		'p': needsOf(&agent.Definition{Sandbox: ptrace}, false),
		'P': needsOf(&agent.Definition{Harness: harness, Sandbox: ptrace}, false),
		'g': needsOf(&agent.Definition{Harness: harness, Sandbox: agent.Sandbox{Ptrace: true, Isolation: agent.IsolationGVisor}}, false),
	}
	for takes, l := range map[string][3]string{
		"c": {"", "", ""}, "cp": {"0", "no runsc", "ready"}, "ceh": {"1", "no runsc", "no Yama"},
		"cehpP": {"1", "not ready", "ready"}, "cehg": {"2", "ready", "no Yama"},
	} {
		offers := met(map[string]string{"sandbox.tier": l[0], "isolation.gvisor-sandbox": l[1], "sandbox.ptrace": l[2]})
		for name, needs := range jobs {
			if got := slices.Contains(offers, needs); got != strings.ContainsRune(takes, name) {
				t.Errorf("a node with %q takes %+v: %v", l, needs, got)
			}
		}
	}
}

func TestSources(t *testing.T) {
	for source, ok := range map[Source]bool{
		{}: true, {"ssh://git@git.example.com/a", "v1.2"}: true, {"git@git.example.com:a.git", "refs/heads/x"}: true,
		{"https://token@git.example.com/a", ""}: false, {"--upload-pack=x", ""}: false, {"", "main"}: false,
		{"/a", "--all"}: false, {"/a", "main:other"}: false,
	} {
		if err := source.check(); ok != (err == nil) {
			t.Errorf("%+v: %v", source, err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SliceOf(rapid.SampledFrom([]string{"/", "..", "%2e%2E", ".", "team", "-other", "app"})).Draw(t, "parts")
		source := Source{URL: "/srv/team" + strings.Join(parts, "")}
		if _, err := source.protocols([]string{"/srv/team"}); err == nil && !oci.Within(filepath.Clean(strings.ReplaceAll(source.URL, "%2e%2E", "..")), "/srv/team") {
			t.Fatalf("allowed %s", source.URL)
		}
	})
}

func TestAParcelStaysInItsDirectory(t *testing.T) {
	dir := t.TempDir()
	for name, ok := range map[string]bool{"d/a.yaml": true, "../../a.yaml": false, filepath.Join(dir, "a.yaml"): false} {
		p := parcel{Entry: name, Files: map[string]file{name: {Content: []byte("command: [x]")}}}
		if _, err := p.unpack(filepath.Join(dir, "inner"), "", "a"); ok != (err == nil) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOutputSurvivesAFailedSend(t *testing.T) {
	var got bytes.Buffer
	sends := 0
	o := output{send: func(p []byte) error {
		if sends++; sends == 2 {
			return errors.New("unavailable")
		}
		got.Write(p)
		return nil
	}}
	want := bytes.Repeat([]byte("0123456"), (maxOutput+outputTail)/7)
	_, _ = o.Write(want)
	if first, last := o.flush(), o.finish(""); first == nil || last != nil || !bytes.Equal(got.Bytes(), want) {
		t.Errorf("%v, %v; %d bytes of %d", first, last, got.Len(), len(want))
	}
}
