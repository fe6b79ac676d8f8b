// Package sessiontest gives tests the built programs and a node that has every tier.
//
// `make test` builds the programs first and names their prefix in OZ0_PREFIX. A bare `go test` runs
// `make build` itself.
package sessiontest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"oz0/runtime/session"
	"oz0/tiers"
	"oz0/tiers/disk"
	"oz0/tiers/gvisor"
)

var prefix = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv("OZ0_PREFIX"); dir != "" {
		return dir, nil
	}
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", err
	}
	root := filepath.Dir(strings.TrimSpace(string(module)))
	if out, err := exec.Command("make", "-C", root, "build").CombinedOutput(); err != nil {
		return "", fmt.Errorf("make build: %w\n%s", err, out)
	}
	return filepath.Join(root, "build"), nil
})

// Built is Prefix for a TestMain.
func Built() (string, error) { return prefix() }

// Prefix is where the programs under test are installed.
func Prefix(t testing.TB) string {
	t.Helper()
	dir, err := prefix()
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// Program is the path of oz0-node or oz0.
func Program(t testing.TB, name string) string { return filepath.Join(Prefix(t), "bin", name) }

// Sandboxes lists this system's tiers that confine.
func Sandboxes() []tiers.Name {
	var names []tiers.Name
	for _, tier := range session.Tiers() {
		if tier.Features().Has(tiers.Confinement) {
			names = append(names, tier.Name())
		}
	}
	return names
}

// Dir is t.TempDir, but short, free of links, and removed whatever a session left in it.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "oz0-")
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := disk.RemoveTree(dir); err != nil {
			t.Error(err)
		}
	})
	return dir
}

// DataDir returns a new data directory that has gVisor.
func DataDir(t testing.TB) string {
	t.Helper()
	dir := Dir(t)
	cache := filepath.Join(os.TempDir(), fmt.Sprint("oz0-test-cache-", os.Getuid())) // slow to fill
	if err := errors.Join(
		os.Mkdir(filepath.Dir(gvisor.Dir(dir)), 0o700),
		os.Symlink(filepath.Join(Prefix(t), "libexec/oz0/gvisor"), gvisor.Dir(dir)),
		os.MkdirAll(cache, 0o700),
		os.Symlink(cache, filepath.Join(dir, "cache")),
	); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Node opens a node in a new data directory.
func Node(t testing.TB) *session.Node {
	t.Helper()
	n, err := session.Open(session.Options{DataDir: DataDir(t), Program: Program(t, "oz0-node")})
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// Output is how a program ended.
type Output struct {
	Stdout, Stderr string
	Code           int
}

// Run runs cmd to its end.
func Run(t testing.TB, cmd *exec.Cmd) Output {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return Output{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}
