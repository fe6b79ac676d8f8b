package container_test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/runtime/sessiontest"
	"oz0/tiers"
)

// fixture is a bundle from `runc spec --rootless`, whose root filesystem borrows the host's /usr.
type fixture struct {
	*testing.T
	tier       tiers.Name
	dir, data  string
	spec       *specs.Spec
	sharedHost string // /shared in the container
}

func eachTier(t *testing.T, test func(f *fixture)) {
	t.Helper()
	for _, tier := range sessiontest.Sandboxes() {
		t.Run(string(tier), func(t *testing.T) { t.Parallel(); test(newFixture(t, tier)) })
	}
}

func newFixture(t *testing.T, tier tiers.Name) *fixture {
	f := &fixture{T: t, tier: tier, dir: sessiontest.Dir(t), data: sessiontest.DataDir(t)}
	f.sharedHost = f.path("shared")
	f.must(os.Mkdir(f.sharedHost, 0o755))
	f.must(os.Mkdir(f.path("rootfs"), 0o755))
	for _, name := range []string{"bin", "lib", "lib64"} {
		f.must(os.Symlink("usr/"+name, f.path("rootfs", name)))
	}
	f.succeeds(sessiontest.Run(t, f.command("runc", "spec", "--rootless")))
	f.must(json.Unmarshal([]byte(f.read("config.json")), &f.spec))
	f.spec.Process.Terminal = false
	f.spec.Mounts = append(f.spec.Mounts,
		specs.Mount{Destination: "/usr", Source: "/usr", Options: []string{"rbind", "ro"}},
		specs.Mount{Destination: "/shared", Source: "shared", Options: []string{"rbind"}})
	t.Cleanup(func() { f.succeeds(f.oci("delete", "--force", "c")) })
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) path(names ...string) string { return filepath.Join(f.dir, filepath.Join(names...)) }

func (f *fixture) read(names ...string) string {
	data, _ := os.ReadFile(f.path(names...))
	return string(data)
}

// script writes the bundle, to run a shell script.
func (f *fixture) script(text string) {
	f.spec.Process.Args = []string{"sh", "-c", text}
	data, err := json.MarshalIndent(f.spec, "", " ")
	f.must(err)
	f.must(os.WriteFile(f.path("config.json"), data, 0o644))
}

func (f *fixture) command(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	f.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.WaitDelay = f.dir, 5*time.Second
	return cmd
}

func (f *fixture) ociCommand(args ...string) *exec.Cmd {
	return f.command(sessiontest.Program(f, "oz0-node"), append([]string{"--data-dir", f.data, "oci", "--tier", string(f.tier), "--root", f.path("root")}, args...)...)
}

func (f *fixture) oci(args ...string) sessiontest.Output {
	return sessiontest.Run(f, f.ociCommand(args...))
}

// create makes container c, whose output follows what the file "output" holds.
func (f *fixture) create(flags ...string) {
	f.Helper()
	output, err := os.OpenFile(f.path("output"), os.O_WRONLY|os.O_CREATE, 0o644)
	f.must(err)
	defer output.Close()
	_, err = output.WriteString("earlier\n")
	f.must(err)
	cmd := f.ociCommand(append([]string{"create", "c"}, flags...)...)
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Run(); err != nil {
		f.Fatalf("create: %v: %s", err, f.read("output"))
	}
}

func (f *fixture) succeeds(out sessiontest.Output) string {
	f.Helper()
	if out.Code != 0 {
		f.Fatalf("got %+v", out)
	}
	return out.Stdout
}

func (f *fixture) refuses(out sessiontest.Output, phrase string) {
	f.Helper()
	if out.Code != 125 || !strings.Contains(out.Stderr, phrase) {
		f.Errorf("got %+v, want a refusal with %q", out, phrase)
	}
}

func (f *fixture) equal(got, want string) {
	f.Helper()
	if got != want {
		f.Errorf("got %q, want %q", got, want)
	}
}

func (f *fixture) state() (state specs.State) {
	f.Helper()
	f.must(json.Unmarshal([]byte(f.succeeds(f.oci("state", "c"))), &state))
	return state
}

func (f *fixture) eventually(what string, holds func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("waited in vain for %s; output: %s", what, f.read("output"))
		}
	}
}

func (f *fixture) awaitStop() {
	f.Helper()
	f.eventually("the stop", func() bool { return f.state().Status == specs.StateStopped })
}

func (f *fixture) nothingLeft() {
	f.Helper()
	if entries, _ := os.ReadDir(f.path("root")); len(entries) > 0 {
		f.Errorf("%s is left under --root", entries[0].Name())
	}
}
