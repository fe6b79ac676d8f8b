package main

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"oz0/runtime/sessiontest"
	"oz0/tiers"
)

func (r *rig) kept(id, name string) string {
	data, err := os.ReadFile(r.data + "/jobs/" + id + "/" + name)
	r.must(err)
	return string(data)
}

func TestDetachExecListStop(t *testing.T) {
	t.Parallel()
	onEachSandbox(t, func(r *rig) {
		const script = `trap 'echo bye; exit 3' TERM; echo shared > /tmp/note; echo out; echo err >&2; sleep 600 & wait`
		id := r.detach("--env", "COLOUR=green", "--", "sh", "-c", script)
		r.await("its output is kept", func() bool { return r.kept(id, "stdout") == "out\n" && r.kept(id, "stderr") == "err\n" })

		if out := r.expect(7, "exec", id, "--env", "SIZE=9", "--", "sh", "-c", `echo $(cat /tmp/note) $COLOUR $SIZE; exit 7`); out.Stdout != "shared green 9\n" {
			r.Errorf("exec: %+v", out)
		}
		r.expect(127, "exec", id, "--", "no-such-command")
		r.expect(1, "exec", id, "--", "touch", ".git/hooks/pre-commit")
		r.expect(22, "exec", id, "--", "curl", "-sf", "http://refused.example.com/")
		if out := r.expect(125, "run", "--detach", "--job", id, "--", "true"); !strings.Contains(out.Stderr, "running") {
			r.Errorf("a second session of the job: %+v", out)
		}

		running := r.sessions()
		if len(running) != 1 || running[0].Job != id || running[0].Tier != r.tier || running[0].Memory == 0 || running[0].Refusals != 1 {
			r.Errorf("ls: %+v", running)
		}
		if table := r.expect(0, "ls").Stdout; !strings.Contains(table, id) || !strings.Contains(table, "MiB") {
			r.Errorf("ls: %s", table)
		}

		r.expect(0, "stop", id)
		if out := r.kept(id, "stdout"); out != "out\nbye\n" {
			r.Errorf("the output kept: %q", out)
		}
		r.assertClean()
		for _, args := range [][]string{{"stop", id}, {"exec", id, "--", "true"}} {
			if out := r.expect(125, args...); !strings.Contains(out.Stderr, "no session is running") {
				r.Errorf("%s: %+v", args[0], out)
			}
		}
	})
}

func TestADetachedStartThatFailsSaysWhy(t *testing.T) {
	t.Parallel()
	r := newRig(t, tiers.Bwrap)
	if out := r.expect(127, "run", "--detach", "--", "no-such-command"); out.Stdout != "" || !strings.Contains(out.Stderr, "command not found") {
		t.Errorf("%+v", out)
	}
	r.assertClean()
}

func TestOnlyTheNodesUserReachesTheControlSocket(t *testing.T) {
	t.Parallel()
	r := newRig(t, tiers.Bwrap)
	// As if the user had made these directories, under a lax umask.
	r.shell("mkdir " + r.data + "/run && chmod 755 " + r.data + " " + r.data + "/run")
	start := r.command("run", "--detach", "--job", "private", "--", "sleep", "600")
	start.Path, start.Args = "/bin/sh", append([]string{"sh", "-c", `umask 0; exec "$@"`, "sh"}, start.Args...)
	r.must(start.Run())
	defer r.expect(0, "stop", "private")
	dir := r.data + "/run/private"
	if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Fatalf("the socket's directory: %v, %v", info, err)
	}
	connect := func(user *syscall.Credential) sessiontest.Output {
		cmd := exec.Command("perl", "-MIO::Socket::UNIX", "-e", `IO::Socket::UNIX->new(Peer => shift) or die "$!\n"`, dir+"/control")
		cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{Credential: user}
		return sessiontest.Run(t, cmd)
	}
	if out := connect(nil); out.Code != 0 {
		t.Errorf("the node's user: %+v", out)
	}
	if os.Getuid() == 0 { // no one else can become another user
		if out := connect(&syscall.Credential{Uid: 65534, Gid: 65534}); out.Stderr != "Permission denied\n" {
			t.Errorf("another user: %+v", out)
		}
	}
	r.expect(1, "exec", "private", "--", "test", "-e", dir+"/control")
}
