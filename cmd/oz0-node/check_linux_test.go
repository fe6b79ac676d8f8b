package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"oz0/runtime/session"
	"oz0/runtime/sessiontest"
	"oz0/tiers"
)

// check returns what `check --json` finds wrong with each tier, and with the limits.
func (r *rig) check(code int) map[string]string {
	r.Helper()
	var report session.Report
	r.must(json.Unmarshal([]byte(r.expect(code, "check", "--json").Stdout), &report))
	found := map[string]string{"limits": possible(report.Limits)}
	for _, tier := range report.Tiers {
		found[string(tier.Name)] = possible(tier.Finding)
	}
	return found
}

func (r *rig) says(text string, phrases ...string) {
	r.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			r.Errorf("want %q in %q", phrase, text)
		}
	}
}

// breaks checks that both tiers work until harm is done, and that check and run then name the cause for the broken ones.
func breaks(t *testing.T, broken []tiers.Name, harm func() error, phrases ...string) {
	t.Parallel()
	if !inNamespace(t) {
		return
	}
	r := newRig(t, tiers.Auto)
	for _, r.tier = range sessiontest.Sandboxes() {
		r.expect(0, "run", "--", "true")
	}
	r.must(harm())
	code := 0
	if len(broken) == len(sessiontest.Sandboxes()) {
		code = 1
	}
	found := r.check(code)
	for _, r.tier = range sessiontest.Sandboxes() {
		if !slices.Contains(broken, r.tier) {
			r.expect(0, "run", "--", "true")
			continue
		}
		r.says(found[string(r.tier)], phrases...)
		r.says(r.expect(125, "run", "--", "true").Stderr, phrases...)
	}
	r.assertClean()
}

func TestUserNamespacesSwitchedOff(t *testing.T) {
	breaks(t, sessiontest.Sandboxes(), func() error {
		return os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0) // of the test's own namespace
	}, "user namespaces are switched off", "sysctl -w user.max_user_namespaces=")
}

// gVisor serves a /proc of its own, and does not mind.
func TestMaskedProc(t *testing.T) {
	breaks(t, []tiers.Name{tiers.Bwrap}, func() error {
		return syscall.Mount(os.DevNull, "/proc/version", "", syscall.MS_BIND, "")
	}, "masks parts of /proc", "systempaths=unconfined")
}

func TestAHostWhoseTemporaryDirectoriesAreLinks(t *testing.T) {
	host, linked := []string{"bwrap"}, []string{"/tmp", "/var/tmp"}
	top, _ := filepath.Glob("/*")
	below, _ := filepath.Glob("/var/*")
	for _, path := range append(top, below...) {
		if slices.Contains(linked, path) {
			host = append(host, "--bind", path, "/real"+path, "--symlink", "/real"+path, path)
		} else if path != "/var" {
			host = append(host, "--dev-bind-try", path, path)
		}
	}
	for _, dir := range linked {
		t.Setenv("TMPDIR", dir)
		onEachSandbox(t, func(r *rig) {
			run := r.command("run", "--workdir", r.work, "--", "sh", "-c", "touch /tmp/x && pwd")
			out := sessiontest.Run(r, exec.Command(host[0], slices.Concat(host[1:], run.Args)...))
			r.says(out.Stdout+out.Stderr, "/real"+r.work+"\n")
		})
	}
}

func TestLimitsAreRefusedWithoutCgroups(t *testing.T) {
	t.Parallel()
	if !inNamespace(t) {
		return
	}
	r := newRig(t, tiers.Bwrap)
	r.must(syscall.Mount("tmpfs", "/sys/fs/cgroup", "tmpfs", syscall.MS_RDONLY, ""))
	r.says(r.check(0)["limits"], "not possible")
	r.expect(0, "run", "--", "true")
	r.must(os.WriteFile(r.data+"/node.yaml", []byte("limits: {memory: 1g}\n"), 0o600))
	for _, r.tier = range append(sessiontest.Sandboxes(), tiers.None) {
		r.says(r.expect(125, "run", "--", "touch", "ran").Stderr, "the limits cannot be enforced", "cgroup")
	}
	r.assertClean()
}

func TestABrokenBwrapIsExplained(t *testing.T) {
	for _, c := range []struct {
		version, output string
		phrases         []string
	}{
		{"0.9.0", "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", []string{"AppArmor", "apparmor_parser -r"}},
		{"0.9.0", "bwrap: setting up uid map: Permission denied", []string{"AppArmor", "apparmor_parser -r"}},
		{"0.4.1", "bwrap: Unknown option --clearenv", []string{"version 0.4.1, which is too old", "upgrade bubblewrap"}},
		{"0.9.0", "bwrap: something new", []string{"bwrap: something new"}},
	} {
		t.Run(c.output, func(t *testing.T) {
			r, bin := newRig(t, tiers.Bwrap), sessiontest.Dir(t)
			stub := "#!/bin/sh\n[ \"$1\" = --version ] && echo bubblewrap " + c.version + " && exit\necho '" + c.output + "' >&2; exit 1\n"
			r.must(os.WriteFile(bin+"/bwrap", []byte(stub), 0o755))
			t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
			r.says(r.expect(125, "run", "--", "true").Stderr, c.phrases...)
			r.says(r.check(0)["bwrap"], c.phrases...)
			r.assertClean()
		})
	}
}
