package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"oz0/runtime/sessiontest"
)

// A repository is edited, built, tested and committed in a session, with only the user's own git identity.
func TestRealProjects(t *testing.T) {
	goTool, err := exec.LookPath("go")
	if err == nil {
		goTool, err = filepath.EvalSymlinks(goTool)
	}
	if err != nil {
		t.Fatal(err)
	}
	projects := map[string]struct {
		files        map[string]string
		test, second string
	}{
		"go": {map[string]string{
			"go.mod":      "module sum\n\ngo 1.21\n",
			"sum.go":      "package sum\n\nfunc Sum(a, b int) int { return a - b }\n",
			"sum_test.go": "package sum\n\nfunc Example() { if Sum(1, 2) != 3 { panic(0) }\n// Output:\n}\n",
		}, goTool + " test -vet=off .", "(cached)"},
		"python": {map[string]string{
			".gitignore":  "__pycache__\n",
			"sum.py":      "def add(a, b): return a - b\n",
			"test_sum.py": "import sum, unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(sum.add(1, 2), 3)\n",
		}, "/usr/bin/python3 -B -m unittest 2>&1", "OK"},
		"node": {map[string]string{
			"package.json": `{"scripts": {"test": "node test.js"}}`,
			"sum.js":       "module.exports = (a, b) => a - b\n",
			"test.js":      "require('assert').equal(require('child_process').execFileSync('echo', [require('./sum')(1, 2)]), '3\\n'); console.log('passed')\n",
		}, "npm --no-update-notifier test", "passed"},
	}
	for name, project := range projects {
		data := sessiontest.DataDir(t) // one job for both tiers, so that the second finds Go's cache
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, tier := range slices.Backward(sessiontest.Sandboxes()) {
				home := sessiontest.Dir(t)
				work := filepath.Join(home, "project")
				if err := os.Mkdir(work, 0o755); err != nil {
					t.Fatal(err)
				}
				project.files["../.gitconfig"] = "[user]\nname = Some One\nemail = one@example.com\n"
				for file, content := range project.files {
					if err := os.WriteFile(filepath.Join(work, file), []byte(content), 0o644); err != nil {
						t.Fatal(err)
					}
				}
				run := func(args ...string) string {
					t.Helper()
					cmd := exec.Command(args[0], args[1:]...)
					cmd.Dir, cmd.Env = work, []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}
					out := sessiontest.Run(t, cmd)
					if out.Code != 0 {
						t.Fatalf("%s: %v: %+v", tier, args, out)
					}
					return out.Stdout
				}
				session := []string{
					sessiontest.Program(t, "oz0-node"), "--data-dir", data, "sandbox", "run", "--tier", string(tier), "--job", "work",
					"--read", filepath.Dir(filepath.Dir(goTool)), "--", "sh", "-ec",
				}
				run("sh", "-ec", "git init -q; git add -A; git commit -qm start")
				run(append(session, "if "+project.test+"; then exit 1; fi; sed -i 's/a - b/a + b/' sum.*; "+project.test+"; git commit -qam fix")...)
				if out := run(append(session, project.test)...); !strings.Contains(out, project.second) {
					t.Errorf("%s: the second run printed %q, want %q in it", tier, out, project.second)
				}
				if got := run("sh", "-ec", "git status --porcelain; git log -1 --format='%an: %s'"); got != "Some One: fix\n" {
					t.Errorf("%s: the repository: %q", tier, got)
				}
			}
		})
	}
}

func TestSetupIsRepeatableAndMendsADamagedCopy(t *testing.T) {
	data := sessiontest.Dir(t)
	setup := func(want string) {
		t.Helper()
		out := sessiontest.Run(t, exec.Command(sessiontest.Program(t, "oz0-node"), "--data-dir", data, "sandbox", "setup"))
		if out.Code != 0 || !strings.Contains(out.Stderr, want) || !strings.Contains(out.Stdout, "isolation.gvisor-sandbox=ready") {
			t.Fatalf("want %q and a ready node, got %+v", want, out)
		}
	}
	setup("Copying")
	setup("installed already")
	sentries, _ := filepath.Glob(data + "/gvisor/*/gvisor-bin/gvisor_sentry")
	if len(sentries) != 1 || os.Remove(sentries[0]) != nil {
		t.Fatalf("sentries: %v", sentries)
	}
	setup("Copying")
}
