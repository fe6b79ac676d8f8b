package container_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/opencontainers/runtime-spec/specs-go/features"

	"oz0/runtime/sessiontest"
	"oz0/tiers"
	"oz0/tiers/gvisor"
	"oz0/tiers/sock"
)

func TestLifeCycle(t *testing.T) {
	eachTier(t, func(f *fixture) {
		f.script(`trap 'echo ended >&2; exit' USR1; echo began; for i in $(seq 600); do sleep 0.1; done`)
		f.refuses(f.oci("state", "c"), "does not exist")
		f.refuses(f.oci("create", "../c"), "container ID")
		f.create("--pid-file", "pid")
		f.script("echo edited")
		state := f.state()
		f.equal(fmt.Sprint(state.Status, " ", state.Pid, " ", state.Bundle), "created "+f.read("pid")+" "+f.dir)
		f.refuses(f.oci("create", "c"), "exists already")
		f.refuses(f.oci("delete", "c"), "is created")
		f.equal(f.read("output"), "earlier\n")

		f.succeeds(f.oci("start", "c"))
		f.equal(string(f.state().Status), "running")
		f.equal(f.succeeds(f.oci("list", "-q")), "c\n")
		f.refuses(f.oci("start", "c"), "is running")
		f.refuses(f.oci("kill", "c", "NOPE"), "no signal")
		f.eventually("the trap", func() bool { return strings.Contains(f.read("output"), "began") })
		f.succeeds(f.oci("kill", "c", "usr1"))
		f.awaitStop()
		f.equal(f.read("output"), "earlier\nbegan\nended\n")
		f.refuses(f.oci("--log", "log", "--log-format", "json", "kill", "c"), "not running")
		if log := f.read("log"); !strings.Contains(log, `"level":"error","msg":"container c is not running`) {
			f.Errorf("the log holds %q", log)
		}
		f.succeeds(f.oci("delete", "c"))
		f.nothingLeft()
	})
}

func TestRunEnforcesTheSpec(t *testing.T) {
	eachTier(t, func(f *fixture) {
		for _, name := range []string{"open", "masked", "sealed"} {
			f.must(os.WriteFile(f.path("shared", name), []byte(name), 0o755))
		}
		f.spec.Linux.MaskedPaths = append(f.spec.Linux.MaskedPaths, "/shared/masked")
		f.spec.Linux.ReadonlyPaths = append(f.spec.Linux.ReadonlyPaths, "/shared/sealed")
		f.spec.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{
			{Names: []string{"mkdir", "mkdirat"}, Action: specs.ActErrno, ErrnoRet: new(uint(syscall.EMLINK))},
		}}
		f.spec.Mounts = append(f.spec.Mounts, specs.Mount{Destination: "/scratch", Type: "tmpfs", Source: "tmpfs", Options: []string{"size=64k"}})
		f.spec.Process.User.Umask, f.spec.Process.Cwd = new(uint32(0o27)), "/shared"
		f.script(`exec 2>/dev/null; echo $$ $(id -u) $(uname -n) $(ulimit -n) $(umask) $(grep CapEff /proc/self/status) $(cat open masked)
			for p in open sealed /new /usr/new; do (echo >>$p) && echo wrote $p; done
			for d in /scratch /dev/shm; do cp /usr/bin/true $d && $d/true && echo ran $d; done
			head -c 1M /dev/zero >/scratch/big || echo full
			mkdir /scratch/d 2>&1 | grep -o 'Too many links'
			cat; exit 7`)
		cmd := f.ociCommand("run", "c")
		cmd.Stdin = strings.NewReader("input\n")
		out := sessiontest.Run(f, cmd)
		f.equal(fmt.Sprint(out.Stdout, out.Stderr, out.Code), "1 0 runc 1024 0027 CapEff: 0000000020000420 open\nwrote open\nran /scratch\nfull\nToo many links\ninput\n7")
		f.nothingLeft()
	})
}

func TestProtectedPathsFollowLinksAndMounts(t *testing.T) {
	eachTier(t, func(f *fixture) {
		for _, dir := range []string{"shared/sealed/below", "shared/hidden", "other", "rootfs/own"} {
			f.must(os.MkdirAll(f.path(dir), 0o755))
			f.must(os.WriteFile(f.path(dir, "file"), []byte(dir+"\n"), 0o644))
		}
		f.must(os.Symlink("/shared/hidden", f.path("rootfs/link")))
		f.must(os.Symlink("../own", f.path("shared/up")))
		f.spec.Root.Readonly = false
		f.spec.Mounts = append(f.spec.Mounts, specs.Mount{Destination: "/shared/sealed/below", Source: "other", Options: []string{"rbind"}})
		f.spec.Linux.MaskedPaths = append(gvisor.Blank(), "/link", "/absent")
		f.spec.Linux.ReadonlyPaths = []string{"/shared/sealed", "/shared/up", "/absent", "/proc/sys"}
		f.spec.Linux.Namespaces = append(f.spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace})
		f.script(`exec 2>/dev/null; cat /shared/hidden/file /shared/sealed/below/file /own/file
			for p in /new /shared/new /shared/sealed/new /shared/sealed/below/new /own/new /proc/sys/net/ipv4/tcp_sack; do (echo 1 >$p) && echo wrote $p; done
			for p in ` + strings.Join(gvisor.Blank(), " ") + `; do if test -d $p; then ls -A $p; else head -c9 $p; fi; done; :`)
		f.equal(f.succeeds(f.oci("run", "c")), "other\nrootfs/own\nwrote /new\nwrote /shared/new\n")
	})
}

// Without a root, bubblewrap makes a user namespace of its own, which must give the program nothing.
func TestNoRootIsMapped(t *testing.T) {
	eachTier(t, func(f *fixture) {
		f.spec.Process.User, f.spec.Process.Capabilities = specs.User{UID: 7, GID: 8}, nil
		f.spec.Linux.UIDMappings[0].ContainerID, f.spec.Linux.GIDMappings[0].ContainerID = 7, 8
		f.spec.Linux.ReadonlyPaths = []string{"/shared"}
		f.script(`echo $(id -u) $(id -g) $(grep CapPrm /proc/self/status)
			python3 -c 'import ctypes; c = ctypes.CDLL(None, use_errno=True); print(c.umount2(b"/shared", 2), ctypes.get_errno())'`)
		if f.tier == tiers.GVisor && os.Getuid() == 0 {
			f.refuses(f.oci("run", "c"), "without ID 0")
			return
		}
		f.equal(f.succeeds(f.oci("run", "c")), fmt.Sprintf("7 8 CapPrm: 0000000000000000\n-1 %d\n", syscall.EPERM))
	})
}

func TestDeviceNodesAreInert(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can make a device node")
	}
	f := newFixture(t, tiers.Bwrap)
	f.spec.Linux.Namespaces = slices.DeleteFunc(f.spec.Linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == specs.UserNamespace })
	f.spec.Linux.UIDMappings, f.spec.Linux.GIDMappings = nil, nil
	f.spec.Root.Readonly, f.spec.Process.NoNewPrivileges = false, false
	f.spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: []string{"CAP_MKNOD"}, Permitted: []string{"CAP_MKNOD"}}
	f.spec.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActAllow} // whose loading borrows CAP_SYS_ADMIN
	f.script(`exec 2>/dev/null; echo $(grep -E 'CapPrm|NoNew' /proc/self/status); head -c1 /dev/zero | wc -c
		for d in "" /dev /shared; do mknod $d/zero2 c 1 5 && head -c1 $d/zero2 | wc -c; done`)
	f.equal(f.succeeds(f.oci("run", "c")), "CapPrm: 0000000008000000 NoNewPrivs: 0\n1\n0\n0\n0\n")
}

func TestNetworkFollowsTheNamespaces(t *testing.T) {
	eachTier(t, func(f *fixture) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		f.must(err)
		defer listener.Close()
		script := fmt.Sprintf("bash -c ': </dev/tcp/127.0.0.1/%d && echo connected' 2>&1 | grep -Eom1 'connected|refused'", listener.Addr().(*net.TCPAddr).Port)
		f.script(script)
		f.equal(f.succeeds(f.oci("run", "c")), "connected\n")
		f.spec.Linux.Namespaces = append(f.spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace})
		f.script(script)
		f.equal(f.succeeds(f.oci("run", "c")), "refused\n")
	})
}

func TestTerminal(t *testing.T) {
	eachTier(t, func(f *fixture) {
		f.spec.Process.Terminal, f.spec.Process.ConsoleSize = true, &specs.Box{Height: 11, Width: 99}
		f.script(`stty size </dev/tty`)
		f.refuses(f.oci("create", "c"), "--console-socket")
		f.equal(strings.TrimSpace(f.succeeds(f.oci("run", "c"))), "11 99")

		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: f.path("console")})
		f.must(err)
		defer listener.Close()
		f.script(`read -r line; echo "<$line>"`)
		f.create("--console-socket", f.path("console"))
		conn, err := listener.AcceptUnix()
		f.must(err)
		defer conn.Close()
		master, err := sock.ReceiveFile(conn)
		f.must(err)
		defer master.Close()
		f.succeeds(f.oci("start", "c"))
		_, err = master.WriteString("typed\n")
		f.must(err)
		if shown, _ := io.ReadAll(master); !strings.Contains(string(shown), "<typed>") {
			f.Errorf("the terminal showed %q", shown)
		}
	})
}

func TestHooks(t *testing.T) {
	eachTier(t, func(f *fixture) {
		hook := func(name, dir string) []specs.Hook {
			return []specs.Hook{{Path: "/bin/sh", Env: []string{"NAME=" + name, "PATH=/usr/bin"}, Args: []string{"sh", "-c", `echo $NAME $(grep -o '"status":"[a-z]*"' | cut -d\" -f4) >>` + dir + "/hooks"}}}
		}
		f.spec.Hooks = &specs.Hooks{CreateRuntime: hook("runtime", f.sharedHost), Poststart: hook("poststart", f.sharedHost), Poststop: hook("poststop", f.sharedHost)}
		want := "runtime created\npoststart running\npoststop stopped\n"
		if slices.Contains(f.features().Hooks, "startContainer") {
			f.spec.Hooks.CreateContainer, f.spec.Hooks.StartContainer = hook("container", f.sharedHost), hook("start", "/shared")
			want = strings.Replace(want, "poststart", "container created\nstart created\npoststart", 1)
		}
		f.script("true")
		f.succeeds(f.oci("run", "c"))
		f.equal(f.read("shared/hooks"), want)

		f.spec.Hooks.CreateRuntime = []specs.Hook{{Path: "/bin/sh", Args: []string{"sh", "-c", "echo because; exit 1"}}}
		f.script("touch /shared/ran")
		f.refuses(f.oci("run", "c"), "createRuntime hook /bin/sh failed: exit status 1: because")
		f.equal(f.read("shared/hooks"), want+"poststop stopped\n")
		f.spec.Hooks.CreateRuntime = []specs.Hook{{Path: "/bin/sleep", Args: []string{"sleep", "50"}, Timeout: new(1)}}
		f.script("touch /shared/ran")
		f.refuses(f.oci("run", "c"), "timeout")
		if _, err := os.Stat(f.path("shared/ran")); err == nil {
			f.Error("the program ran after a hook failed")
		}
		f.nothingLeft()
	})
}

func (f *fixture) features() (doc features.Features) {
	f.must(json.Unmarshal([]byte(f.succeeds(f.oci("features"))), &doc))
	return doc
}

func TestRefusesByName(t *testing.T) {
	eachTier(t, func(f *fixture) {
		mount := func(kind string, options ...string) func(*specs.Spec) {
			return func(s *specs.Spec) {
				s.Mounts = append(s.Mounts, specs.Mount{Destination: "/m", Type: kind, Source: "/usr", Options: options})
			}
		}
		f.script("true")
		sound := f.read("config.json")
		for phrase, change := range map[string]func(*specs.Spec){
			"process.apparmorProfile": func(s *specs.Spec) { s.Process.ApparmorProfile = "p" },
			"linux.resources.blockIO.weight": func(s *specs.Spec) {
				s.Linux.Resources = &specs.LinuxResources{BlockIO: &specs.LinuxBlockIO{Weight: new(uint16(10))}}
			},
			"linux.resources.devices": func(s *specs.Spec) {
				s.Linux.Resources = &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: true}}}
			},
			"linux.sysctl":                    func(s *specs.Spec) { s.Linux.Sysctl = map[string]string{"vm.no_such_setting": "1"} },
			"linux.namespaces (without pid)":  func(s *specs.Spec) { s.Linux.Namespaces = s.Linux.Namespaces[1:] },
			"SCMP_ACT_NOTIFY":                 func(s *specs.Spec) { s.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActNotify} },
			`mounts.type ("overlay" at /m)`:   mount("overlay"),
			"mounts.options (readonly at /m)": mount("bind", "readonly"),
			"mounts.options (dev at /m)":      mount("tmpfs", "dev"),
			"/absent":                         func(s *specs.Spec) { s.Process.Args = []string{"/absent"} },
		} {
			spec := &specs.Spec{}
			f.must(json.Unmarshal([]byte(sound), spec))
			change(spec)
			data, err := json.Marshal(spec)
			f.must(err)
			f.must(os.WriteFile(f.path("config.json"), data, 0o644))
			f.refuses(f.oci("run", "c"), phrase)
			f.nothingLeft()
		}
	})
}

func TestEveryListedMountFlagIsTaken(t *testing.T) {
	eachTier(t, func(f *fixture) {
		for _, option := range f.features().MountOptions {
			m := specs.Mount{Destination: "/m/" + option, Type: "tmpfs", Source: "tmpfs", Options: []string{option}}
			if slices.Contains(strings.Split(f.features().Annotations["ai.oz0.mount.bind"], ","), option) {
				m.Type, m.Source = "bind", "shared"
			}
			f.spec.Mounts = append(f.spec.Mounts, m)
		}
		f.script("touch /m/rw/file /m/bind/file && ! touch /m/ro/file && ! touch /m/rro/file")
		f.succeeds(f.oci("run", "c"))
	})
}

func TestRunPassesSignalsOn(t *testing.T) {
	eachTier(t, func(f *fixture) {
		f.script(`trap 'exit 3' TERM; echo >/shared/up; for i in $(seq 600); do sleep 0.1; done`)
		for _, c := range []struct {
			end  func(*os.Process)
			code int
		}{
			{func(p *os.Process) { f.must(p.Signal(syscall.SIGTERM)) }, 3},
			{func(*os.Process) { f.succeeds(f.oci("kill", "c", "9")) }, 137},
		} {
			cmd := f.ociCommand("run", "c")
			f.must(cmd.Start())
			f.eventually("the trap", func() bool { return os.Remove(f.path("shared/up")) == nil })
			c.end(cmd.Process)
			_ = cmd.Wait()
			f.equal(fmt.Sprint(cmd.ProcessState.ExitCode()), fmt.Sprint(c.code))
			f.nothingLeft()
		}
	})
}

func TestLimitsOutliveCreate(t *testing.T) {
	eachTier(t, func(f *fixture) {
		f.spec.Linux.Resources = &specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: new(int64(128 << 20)), Swap: new(int64(128 << 20))}}
		fill := "dd if=/dev/zero of=/dev/null count=1 bs=%dM"
		f.script(fmt.Sprintf(fill, 8))
		out := f.oci("run", "c")
		if os.Getuid() != 0 && out.Code == 125 { // this user has no cgroup to delegate
			f.refuses(out, "the limits cannot be enforced")
			return
		}
		f.succeeds(out)
		f.script(fmt.Sprintf(fill, 512))
		if out := f.oci("run", "c"); out.Code != 137 {
			f.Errorf("got %+v, want a kill", out)
		}
		f.nothingLeft()
	})
}
