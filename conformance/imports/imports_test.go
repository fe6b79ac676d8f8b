// Package imports holds the tests of which package may import which.
package imports

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// list prints each package that the patterns need, followed by what it imports.
func list(t *testing.T, goos string, patterns ...string) []string {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`}, patterns...)...)
	cmd.Dir, cmd.Env, cmd.Stderr = "../..", append(os.Environ(), "GOOS="+goos), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func TestImportsPointOneWay(t *testing.T) {
	rank := map[string]int{"oci": 1, "tiers": 2, "bwrap": 2, "seatbelt": 2, "runtime": 3, "conformance": 4, "cmd": 5}
	rankOf := func(pkg string) int { return rank[strings.Split(pkg, "/")[1]] }
	for _, goos := range []string{"linux", "darwin"} {
		for _, line := range list(t, goos, "./...") {
			pkg, imports, _ := strings.Cut(line, " ")
			if !strings.HasPrefix(pkg, "oz0/") {
				continue
			}
			for imported := range strings.FieldsSeq(imports) {
				if strings.HasPrefix(imported, "oz0/") && rankOf(imported) > rankOf(pkg) {
					t.Errorf("%s: %s imports %s", goos, pkg, imported)
				}
			}
		}
	}
}

func TestHeavyPackagesStayOut(t *testing.T) {
	for _, rule := range []struct{ goos, program, banned string }{
		{"linux", "./cmd/oz0-node", "go.temporal.io github.com/modelcontextprotocol gvisor.dev/gvisor/pkg/sentry/kernel"},
		{"darwin", "./cmd/...", "github.com/opencontainers/runc"},
	} {
		for _, line := range list(t, rule.goos, rule.program) {
			for banned := range strings.FieldsSeq(rule.banned) {
				if strings.HasPrefix(line, banned) {
					t.Errorf("%s on %s needs %s", rule.program, rule.goos, strings.Fields(line)[0])
				}
			}
		}
	}
}
