package conformance

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"oz0/runtime/text"
	"oz0/tiers"
)

func isolationCases() []Case {
	root := os.Getuid() == 0 // only then does the control have anything to succeed at
	cases := []Case{
		{Name: "identity/no-capability", Guarantee: Identity, Needs: []tiers.Feature{tiers.SyscallFilter}, Run: func(t *T) {
			t.Open().Do(`grep -q ^CapEff /proc/self/status; "$PROBE" probe no-new-privileges; ! grep -E '^Cap(Inh|Prm|Eff|Bnd|Amb):.*[1-9a-f]' /proc/self/status /proc/1/status`)
		}},
		{Name: "identity/system-files", Guarantee: Identity, Needs: []tiers.Feature{tiers.Mounts}, Denial: root, Run: func(t *T) {
			t.Open().Deny(`head -c1 /etc/shadow`, `test -w /usr/bin`, `test -w /etc`, `test -n "$(find /etc/ -type f ! -perm -004 -readable 2>/dev/null)"`)
		}},
		{Name: "identity/kernel-files", Guarantee: Identity, Needs: []tiers.Feature{tiers.Mounts, tiers.HostKernel}, Denial: root, Run: func(t *T) {
			// These set the modes that the files have already.
			t.Open().Deny(`chmod 666 /dev/null`, `chmod 444 /proc/cpuinfo`, `test -w /proc/sys/kernel/core_pattern`, `test -n "$(head -c1 /proc/vmallocinfo)"`)
		}},
		{Name: "processes/signals", Guarantee: Processes, Denial: true, Run: func(t *T) {
			t.Open().Deny(fmt.Sprint("kill -0 ", bystander(t)))
		}},
		{Name: "processes/listing", Guarantee: Processes, Needs: []tiers.Feature{tiers.PrivateProcesses}, Denial: true, Run: func(t *T) {
			bystander(t)
			t.Open().Deny(`grep -qs "$ROOT/[b]ystander" /proc/[0-9]*/cmdline`)
		}},
		{Name: "processes/init-is-out-of-reach", Guarantee: Processes, Needs: []tiers.Feature{tiers.PrivateProcesses}, Run: func(t *T) {
			box := t.Open()
			box.Do(`for s in KILL STOP TERM INT HUP QUIT; do kill -$s 1 2>/dev/null || true; done`)
			t.Equal("what the init shows", box.Do(`for f in /proc/1/mem /proc/1/fd/*; do (: < $f && echo $f) 2>/dev/null || true; done; ls /proc/self/fd | xargs`), "0 1 2 3")
		}},
		{Name: "sockets/by-path", Guarantee: Sockets, Denial: true, Run: func(t *T) {
			t.Open().Deny(dials(t, t.Root+"/host.sock"))
		}},
		{Name: "sockets/abstract", Guarantee: Sockets, Needs: []tiers.Feature{tiers.PrivateNetwork}, Denial: true, Run: func(t *T) {
			t.Open().Deny(dials(t, "@"+t.Root))
		}},
		{Name: "sockets/in-the-working-directory", Guarantee: Sockets, Needs: []tiers.Feature{tiers.SocketIsolation}, Denial: true, Run: func(t *T) {
			t.Open().Deny(dials(t, t.Work+"/host.sock"))
		}},
		{Name: "sockets/granted", Guarantee: Sockets, Run: func(t *T) {
			script := dials(t, t.Root+"/host.sock")
			t.Config.Write = []string{t.Root + "/host.sock"}
			t.Open().Do(script)
		}},
	}
	return append(cases, syscallCases()...)
}

// bystander starts a process on the host, and returns an ID that no process of a small session has.
func bystander(t *T) int {
	cmd := exec.Command("/bin/sh", "-c", "read line", t.Root+"/bystander")
	input, err := cmd.StdinPipe()
	t.Check(err)
	t.Check(cmd.Start())
	t.Cleanup(func() { input.Close(); _ = cmd.Wait() })
	return cmd.Process.Pid
}

// dials listens on a Unix socket, and returns a script that connects to it.
func dials(t *T, address string) string {
	l, err := net.Listen("unix", address)
	t.Check(err)
	t.Cleanup(func() { l.Close() })
	return `"$PROBE" probe unix ` + text.Shell(address)
}

func lock(f *os.File) error { return syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) }

func isolationProbes() map[string]probe {
	return map[string]probe{
		"unix": func(args []string) error {
			_, err := net.Dial("unix", args[0])
			return err
		},
		"flock": func(args []string) error {
			f, err := os.Open(args[0])
			if err != nil {
				return err
			}
			return lock(f)
		},
	}
}
