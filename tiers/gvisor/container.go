package gvisor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
	"oz0/tiers"
)

// Create implements tiers.Runtime.
func (Tier) Create(c tiers.Container, how tiers.Creation) error {
	if err := check(how.Bundle.Spec, support(true)); err != nil {
		return err
	}
	bundle, absent, err := lower(c, how.Bundle)
	// A hook may make the absent path, and no mount can be added to a sandbox later.
	if absent && err == nil {
		if _, err = how.RuntimeHooks(); err == nil {
			bundle, _, err = lower(c, how.Bundle)
		}
	}
	if err == nil {
		err = bundle.Write()
	}
	if err != nil {
		return err
	}
	log, pidFile := filepath.Join(c.Dir, "runsc.log"), filepath.Join(c.Dir, "runsc.pid")
	cmd := tiers.NewCommand(tiers.Launch{Host: tiers.Host{DataDir: c.Dir}, Program: c.Program, Bundle: bundle, Files: how.Stdio[:]})
	cmd.Env = []string{"PATH=/usr/bin:/bin", tempDir()} // PATH is for newuidmap
	cmd.Args = slices.Concat(cmd.Args, globalFlags(c, bundle), []string{"--log", log, "--log-format=json", "create", "--bundle", c.Dir, "--pid-file", pidFile})
	if how.ConsoleSocket != "" {
		cmd.Args = append(cmd.Args, "--console-socket", how.ConsoleSocket)
	}
	cmd.Args = append(cmd.Args, c.ID)
	if err := cmd.RunDetaching(); err != nil {
		var entry struct{ Msg string }
		if data, _ := os.ReadFile(log); json.NewDecoder(bytes.NewReader(data)).Decode(&entry) == nil {
			return tiers.Diagnose(os.DirFS("/proc"), tiers.GVisor, c.Program, "runsc: "+entry.Msg)
		}
		return fmt.Errorf("runsc create: %w", err)
	}
	data, err := os.ReadFile(pidFile)
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(data)))
	if err == nil {
		err = how.Spawned(pid)
	}
	if err == nil && !absent {
		_, err = how.RuntimeHooks()
	}
	return err
}

// lower returns the bundle that runsc reads at every step: as we understood it, proof against later
// edits, and without the hooks that the caller runs. It reports whether a path to protect is absent.
func lower(c tiers.Container, b *oci.Bundle) (_ *oci.Bundle, absent bool, err error) {
	spec := *b.Spec
	spec.Root = &specs.Root{Path: b.Rootfs(), Readonly: spec.Root.Readonly}
	spec.Hooks = &specs.Hooks{CreateContainer: oci.CreateContainer.Of(spec.Hooks)}
	spec.Mounts = slices.Clone(spec.Mounts)
	for i, m := range spec.Mounts {
		spec.Mounts[i].Destination = filepath.Clean(m.Destination)
		if oci.IsBind(m) {
			spec.Mounts[i].Type, spec.Mounts[i].Source = "bind", b.Abs(m.Source)
		}
	}
	if err := tiers.Unsupported(tiers.GVisor, covered(spec.Mounts)); err != nil {
		return nil, false, err
	}
	// runsc mounts these unasked.
	for _, own := range []specs.Mount{{Destination: "/sys", Type: "sysfs"}, {Destination: "/dev", Type: "tmpfs"}, {Destination: "/proc", Type: "proc"}} {
		if !slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool { return m.Destination == own.Destination }) {
			spec.Mounts = slices.Insert(spec.Mounts, 0, own)
		}
	}
	empty := filepath.Join(c.Dir, "empty")
	if err := os.WriteFile(empty, nil, 0o644); err != nil {
		return nil, false, err
	}
	absent, err = view{&spec}.lowerPaths(empty)
	return &oci.Bundle{Dir: c.Dir, Spec: &spec}, absent, err
}

func globalFlags(c tiers.Container, bundle *oci.Bundle) []string {
	return append(flags(bundle), "--root", filepath.Join(c.Dir, "runsc"))
}

// runsc runs one of its verbs on a container, with the flags that made it.
func runsc(c tiers.Container, args ...string) error {
	data, err := os.ReadFile(filepath.Join(c.Dir, "config.json"))
	if err != nil {
		return err
	}
	bundle := &oci.Bundle{}
	if err := json.Unmarshal(data, &bundle.Spec); err != nil {
		return err
	}
	cmd := exec.Command(c.Program, append(globalFlags(c, bundle), args...)...)
	cmd.Env = []string{}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("runsc %s: %s (%w)", args[0], bytes.TrimSpace(output), err)
	}
	return nil
}

// Release implements tiers.Runtime.
func (Tier) Release(c tiers.Container) error { return runsc(c, "start", c.ID) }

// Signal implements tiers.Runtime. process is the whole sandbox.
func (Tier) Signal(c tiers.Container, process *os.Process, signal syscall.Signal) error {
	if signal == syscall.SIGKILL {
		return process.Kill()
	}
	return runsc(c, "kill", c.ID, strconv.Itoa(int(signal)))
}

// Remove implements tiers.Runtime.
func (Tier) Remove(c tiers.Container) error {
	if _, err := os.Stat(filepath.Join(c.Dir, "runsc")); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return runsc(c, "delete", "--force", c.ID)
}
