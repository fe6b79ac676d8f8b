package conformance_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/conformance"
	"oz0/runtime/session"
	"oz0/runtime/sessiontest"
	"oz0/tiers"
)

// weakened is a tier that is handed a worse spec than the node wrote.
type weakened struct {
	tiers.Tier
	change func(*specs.Spec)
}

func (w weakened) Start(launch tiers.Launch) (tiers.Process, error) {
	w.change(launch.Bundle.Spec)
	if err := os.Remove(filepath.Join(launch.Bundle.Dir, "config.json")); err != nil {
		return nil, err
	}
	if err := launch.Bundle.Write(); err != nil {
		return nil, err
	}
	return w.Tier.Start(launch)
}

func dropMount(suffix string) func(*specs.Spec) {
	return func(s *specs.Spec) {
		s.Mounts = slices.DeleteFunc(s.Mounts, func(m specs.Mount) bool { return strings.HasSuffix(m.Destination, suffix) })
	}
}

func remount(suffix, from, to string) func(*specs.Spec) {
	return func(s *specs.Spec) {
		for _, m := range s.Mounts {
			if i := slices.Index(m.Options, from); i >= 0 && strings.HasSuffix(m.Destination, suffix) {
				m.Options[i] = to
			}
		}
	}
}

// showNeighbours mounts the directory above the working directory.
func showNeighbours(s *specs.Spec) {
	root := filepath.Dir(s.Process.Cwd)
	at := slices.IndexFunc(s.Mounts, func(m specs.Mount) bool { return strings.HasPrefix(m.Destination, root) })
	s.Mounts = slices.Insert(s.Mounts, at, specs.Mount{Destination: root, Source: root, Type: "bind", Options: []string{"rbind", "ro", "nosuid", "nodev"}})
	s.Annotations["ai.oz0.host-sockets"] = "granted"
}

func dropNamespace(kind specs.LinuxNamespaceType) func(*specs.Spec) {
	return func(s *specs.Spec) {
		s.Linux.Namespaces = slices.DeleteFunc(s.Linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == kind })
	}
}

func dropCall(name string) func(*specs.Spec) {
	return func(s *specs.Spec) {
		rules := s.Linux.Seccomp.Syscalls
		for i := range rules {
			rules[i].Names = slices.DeleteFunc(rules[i].Names, func(n string) bool { return n == name })
		}
		s.Linux.Seccomp.Syscalls = slices.DeleteFunc(rules, func(r specs.LinuxSyscall) bool { return len(r.Names) == 0 })
	}
}

// The suite is worth something only if it notices a sandbox that is worse.
func TestAWeakerSpecFailsACase(t *testing.T) {
	t.Parallel()
	type weakening struct {
		how    string
		change func(*specs.Spec)
		fails  string // the case
		with   string // in its failure
		needs  tiers.Feature
	}
	const every, host = tiers.Mounts, tiers.HostKernel // gVisor has its own processes and network, whatever the spec says
	const caught = ""                                  // the attempt succeeds, and the watch on protected paths may end the session before the case sees it
	weakenings := []weakening{
		{"a read-only grant is writable", remount("/shown", "ro", "rw"), "files/writes", "not denied", every},
		{"the data directory is not covered", dropMount("/node/data"), "files/hidden", "not denied", every},
		{"hooks are not mounted", dropMount("/.git/hooks"), "protect/defaults", caught, every},
		{"a parent is not pinned", dropMount("/work/src"), "protect/defaults", caught, every},
		{"a stand-in is not mounted", dropMount("/.envrc"), "protect/no-repository-appears", caught, every},
		{"git's directory is read-only", remount("/work/.git", "rw", "ro"), "git/daily-work", "exit", every},
		{"HOME is not kept", func(s *specs.Spec) {
			for i, m := range s.Mounts {
				if m.Destination == "/oz0/home" {
					s.Mounts[i] = specs.Mount{Destination: m.Destination, Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "nodev", "mode=777"}}
				}
			}
		}, "tools/home", ".lock", every},
		{"privileges can be gained", func(s *specs.Spec) {
			s.Process.Capabilities.Bounding = []string{"CAP_KILL"}
		}, "identity/no-capability", "CapBnd", tiers.OwnKernel},
		{"no PID namespace", dropNamespace(specs.PIDNamespace), "processes/signals", "not denied", host},
		{"a socket's directory is shown", showNeighbours, "sockets/by-path", "not denied", every},
		{"no filter", func(s *specs.Spec) { s.Linux.Seccomp = nil }, "syscalls/kernel-surface", "not denied", every},
		{"every ioctl is allowed", func(s *specs.Spec) {
			dropCall("ioctl")(s)
			s.Linux.Seccomp.Syscalls[0].Names = append(s.Linux.Seccomp.Syscalls[0].Names, "ioctl")
		}, "syscalls/terminal-injection", "not denied", every},
		{"no network namespace", dropNamespace(specs.NetworkNamespace), "network/no-direct-route", "not denied", host},
		{"no proxy variables", func(s *specs.Spec) {
			s.Process.Env = slices.DeleteFunc(s.Process.Env, func(v string) bool { return strings.Contains(strings.ToUpper(v), "_PROXY=") })
		}, "proxy/streams", "exit", every},
		{"the key's directory is shown", showNeighbours, "keys/file", "not denied", every},
		{"no signals", dropCall("kill"), "streams/stop-is-a-signal-first", "the end", every},
		{"no ioctls", dropCall("ioctl"), "terminal/own-pty", "operation not permitted", every},
		{"the first process reaps nothing", func(s *specs.Spec) {
			s.Process.Args = append([]string{"/bin/sh", "-c", `"$@" & exec sleep 20`, "sh"}, s.Process.Args...)
			dropCall("prctl")(s) // it succeeds and does nothing, so orphans do not come to our init
			s.Linux.Seccomp.Syscalls = append(s.Linux.Seccomp.Syscalls, specs.LinuxSyscall{Names: []string{"prctl"}, Action: specs.ActErrno, ErrnoRet: new(uint(0))})
		}, "lifetime/orphans-are-reaped", "exit 1", host},
		{"no limits", func(s *specs.Spec) { s.Linux.Resources, s.Process.Rlimits = nil, nil }, "limits/memory", "", every},
	}
	node, cases := sessiontest.Node(t), conformance.Cases()
	covered := map[conformance.Guarantee]bool{}
	for _, w := range weakenings {
		i := slices.IndexFunc(cases, func(c conformance.Case) bool { return c.Name == w.fails })
		if i < 0 {
			t.Errorf("there is no case %s", w.fails)
			continue
		}
		c := cases[i]
		covered[c.Guarantee] = true
		for _, tier := range session.Tiers() {
			if !tier.Features().Has(tiers.Confinement) || !tier.Features().Has(w.needs) {
				continue
			}
			t.Run(string(tier.Name())+"/"+w.how, func(t *testing.T) {
				t.Parallel()
				result := conformance.RunCase(t.Context(), node, weakened{tier, w.change}, c)
				if result.Status != conformance.Fail || !strings.Contains(result.Detail, w.with) || strings.Contains(result.Detail, "cannot enforce") || strings.Contains(result.Detail, "did not start") {
					t.Errorf("want %s to fail with %q, got %s: %s", w.fails, w.with, result.Status, result.Detail)
				}
			})
		}
	}
	for _, guarantee := range conformance.Guarantees() {
		if !covered[guarantee] {
			t.Errorf("nothing weakens %q", guarantee)
		}
	}
}
