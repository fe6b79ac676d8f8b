package container_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"oz0/runtime/sessiontest"
	"oz0/tiers"
)

// A bundle from `sandbox bundle` keeps its guarantees under any runtime.
func TestSessionBundle(t *testing.T) {
	const script = `exec 2>/dev/null
		echo >made && rm made && echo wrote
		for p in .git/config .git/hooks/pre-commit .git/commondir .claude/settings.json; do
			mkdir -p "$(dirname $p)"; (echo x >>$p) && echo wrote $p
		done
		mv .git moved && echo moved .git
		test -f .git/HEAD && git status --porcelain && echo clean
		exit 7`
	for _, runtime := range []string{"runc", string(tiers.Bwrap), string(tiers.GVisor)} {
		for _, kind := range []string{"repository", "empty"} {
			t.Run(runtime+"/"+kind, func(t *testing.T) {
				t.Parallel()
				f := &fixture{T: t, tier: tiers.Name(runtime), dir: sessiontest.Dir(t), data: sessiontest.DataDir(t)}
				work, want := sessiontest.Dir(t), "wrote\n"
				if kind == "repository" {
					f.succeeds(sessiontest.Run(t, exec.Command("git", "init", work)))
					want += "clean\n"
				}
				before := f.tree(work)
				f.succeeds(sessiontest.Run(t, f.command(sessiontest.Program(t, "oz0-node"), "--data-dir", f.data, "sandbox", "bundle", "bundle", "--workdir", work, "--", "sh", "-c", script)))
				id := filepath.Base(f.dir) // runc names a cgroup after it
				cmd := f.ociCommand("run", "--bundle", "bundle", id)
				if runtime == "runc" {
					cmd = f.command("runc", "--root", f.path("root"), "run", "--bundle", "bundle", id)
				}
				if out := sessiontest.Run(t, cmd); out != (sessiontest.Output{Stdout: want, Code: 7}) {
					t.Errorf("got %+v, want %q and code 7", out, want)
				}
				f.equal(f.tree(work), before)
			})
		}
	}
}

func (f *fixture) tree(dir string) string {
	var names []string
	f.must(fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		names = append(names, name)
		return err
	}))
	return strings.Join(names, " ")
}
