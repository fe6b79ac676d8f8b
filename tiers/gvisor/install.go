package gvisor

import (
	"cmp"
	"context"
	"debug/buildinfo"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"oz0/tiers"
	"oz0/tiers/disk"
)

const (
	module    = "gvisor.dev/gvisor"
	toolchain = "go1.27.3" // the least that Version compiles with
	sentry    = "gvisor-bin/gvisor_sentry"
)

// helpers are the C programs that runsc expects beside the sentry.
var helpers = [...]struct{ program, source string }{
	{"gvisor-bin/gvisor-sentry-prewarmer", "runsc/prewarmer/prewarmer.c"},
	{"gvisor-bin/gvisor-proc-umounter", "runsc/procumounter/procumounter.c"},
	{"gvisor-bin/runsc-fd-parking", "runsc/fdparking/fdparking.c"},
}

// Install gives the node its runsc: a copy of the one in libexec when that is the pinned version,
// and else a fresh build. It appears whole or not at all, and a sound one is left alone.
func Install(ctx context.Context, dataDir, libexec string, progress io.Writer) error {
	dir := Dir(dataDir)
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	lock, err := disk.LockDir(filepath.Dir(dir), syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	if sound(dir) {
		fmt.Fprintf(progress, "gVisor %s is installed already\n", Version)
		return nil
	}
	staging := dir + ".partial"
	defer os.RemoveAll(staging)
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	if sound(libexec) {
		fmt.Fprintf(progress, "Copying gVisor %s from %s\n", Version, libexec)
		err = copyTree(staging, libexec)
	} else {
		err = build(ctx, staging, progress)
	}
	if err != nil {
		return err
	}
	if err := filepath.WalkDir(staging, flush); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return os.Rename(staging, dir)
}

// copyTree writes each file in one call, unlike os.CopyFS. The page cache then holds it in large
// folios, which spares every start thousands of small mappings.
func copyTree(to, from string) error {
	return fs.WalkDir(os.DirFS(from), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return cmp.Or(err, os.Mkdir(filepath.Join(to, name), 0o755))
		}
		info, statErr := os.Stat(filepath.Join(from, name))
		data, err := os.ReadFile(filepath.Join(from, name))
		if err := cmp.Or(statErr, err); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(to, name), data, info.Mode().Perm()|0o600)
	})
}

func flush(path string, _ fs.DirEntry, err error) error {
	if err != nil {
		return err
	}
	return disk.Sync(path)
}

// sound reports whether dir holds all of the pinned version.
func sound(dir string) bool {
	for _, program := range []string{"runsc", sentry} {
		if _, err := builtFrom(filepath.Join(dir, program)); err != nil {
			return false
		}
	}
	for _, h := range helpers {
		if info, err := os.Stat(filepath.Join(dir, h.program)); err != nil || info.Size() == 0 || info.Mode()&0o100 == 0 {
			return false
		}
	}
	return true
}

func builtFrom(program string) (string, error) {
	info, err := buildinfo.ReadFile(program)
	if err != nil || info.Main.Path != module || info.Main.Version != Version {
		return "", &tiers.Problem{Cause: fmt.Sprintf("%s is not gVisor %s", program, Version), Fix: "run: oz0-node sandbox setup"}
	}
	return info.Main.Version, nil
}

// build compiles upstream's module as it is. It stays outside our module graph, whose runtime-spec
// is too new for runsc.
func build(ctx context.Context, dir string, progress io.Writer) error {
	for _, tool := range []string{"go", "cc"} {
		if _, err := exec.LookPath(tool); err != nil {
			return &tiers.Problem{
				Cause: "this installation has no gVisor in libexec, and building it needs " + tool,
				Fix:   "install Go and a C compiler, or install oz0 from a package",
			}
		}
	}
	if err := os.MkdirAll(filepath.Join(dir, "gvisor-bin"), 0o755); err != nil {
		return err
	}
	run := func(args ...string) ([]byte, error) {
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Dir, cmd.Stderr = dir, progress
		cmd.Env = append(os.Environ(), "GOTOOLCHAIN="+toolchain, "CGO_ENABLED=0", "GOBIN="+dir, "GOFLAGS=", "GOOS=", "GOARCH=", "GOWORK=off")
		out, err := cmd.Output()
		if err != nil {
			return nil, fmt.Errorf("building gVisor: %s: %w %s", cmd, err, out)
		}
		return out, nil
	}
	fmt.Fprintf(progress, "[1/4] Fetching gVisor %s\n", Version)
	out, err := run("go", "mod", "download", "-json", module+"@"+Version)
	if err != nil {
		return err
	}
	var source struct{ Dir string }
	if err := json.Unmarshal(out, &source); err != nil {
		return err
	}
	for i, pkg := range []string{"runsc", "runsc/cmd/sentry"} {
		fmt.Fprintf(progress, "[%d/4] Building %s (up to a minute)\n", i+2, pkg)
		if _, err := run("go", "install", "-trimpath", "-ldflags=-s -w", module+"/"+pkg+"@"+Version); err != nil {
			return err
		}
	}
	fmt.Fprintln(progress, "[4/4] Building its helpers")
	for _, h := range helpers {
		if _, err := run("cc", "-O2", "-static", "-nostdlib", "-ffreestanding", "-fno-stack-protector", "-o", h.program, filepath.Join(source.Dir, h.source)); err != nil {
			return err
		}
	}
	licence, err := os.ReadFile(filepath.Join(source.Dir, "LICENSE"))
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "LICENSE"), licence, 0o644),
		os.Rename(filepath.Join(dir, "sentry"), filepath.Join(dir, sentry)),
	)
}
