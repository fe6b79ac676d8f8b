package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/conformance/measure"
	"oz0/oci"
	"oz0/tiers"
	"oz0/tiers/gvisor"
)

// contender is a way to run a command, and a column of the tables.
type contender string

const (
	noSandbox   contender = "no sandbox"
	oursBwrap   contender = "oz0 bwrap"
	oursGVisor  contender = "oz0 gVisor"
	codex       contender = "codex sandbox"
	codexNative contender = "codex, native binary"
	srt         contender = "srt"
	bareBwrap   contender = "bare bwrap"
	bareRunsc   contender = "bare runsc"
)

func (c contender) tier() tiers.Name {
	return map[contender]tiers.Name{oursBwrap: tiers.Bwrap, oursGVisor: tiers.GVisor}[c]
}

// route is Tunnel for those that have a proxy.
func (c contender) route() measure.Route {
	if c.tier() != "" || c == srt {
		return measure.Tunnel
	}
	return measure.Direct
}

// setting is what a sandbox is started for.
type setting struct {
	dir     string
	network bool // a bare runtime has no proxy, so it gets the host's network
	job     bool // ours keeps HOME on disk, as the others do
}

// peerHome is a HOME that the others may write, and that holds none of their settings.
func (b *bench) peerHome() string { return b.dir + "/peer-home" }

func (b *bench) configurePeers() error {
	settings := fmt.Sprintf(`{"network": {"allowedDomains": [%q, %q], "deniedDomains": []},
		"filesystem": {"denyRead": [], "allowWrite": [".", %q], "denyWrite": []}}`, b.server.Addr(), b.registry, b.peerHome())
	return errors.Join(os.MkdirAll(b.peerHome(), 0o700), os.WriteFile(b.dir+"/srt.json", []byte(settings), 0o600))
}

func (b *bench) launcher(c contender, s setting) measure.Launcher {
	host, modules := b.host(s.dir), b.prefix+"/peers/node_modules/"
	codexArgs := []string{"sandbox", "--permission-profile", ":workspace", "--"}
	switch c {
	case oursBwrap, oursGVisor:
		if s.job {
			return b.node.Run(host, c.tier(), "--job", "home-"+string(c.tier()))
		}
		return b.node.Run(host, c.tier())
	case codex:
		return host.Under(modules + ".bin/codex").Under(codexArgs...)
	case codexNative:
		native, _ := filepath.Glob(modules + "@openai/codex-linux-*/vendor/*/bin/codex")
		return host.Under(append(native, "codex's native binary")[0]).Under(codexArgs...)
	case srt:
		return host.Under(modules+".bin/srt", "--settings", b.dir+"/srt.json", "--")
	case bareBwrap:
		bwrap := host.Under("bwrap", "--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")
		for _, m := range b.binds(s) {
			bwrap = bwrap.Under(map[string]string{"ro": "--ro-bind", "rw": "--bind"}[m.Options[1]], m.Source, m.Destination)
		}
		if s.network {
			bwrap = bwrap.Under("--share-net")
		}
		return bwrap.Under("--")
	case bareRunsc:
		return b.runscRun(s)
	}
	return host
}

// binds gives a bare runtime the directories that a session of ours has, with nothing protected.
func (b *bench) binds(s setting) []specs.Mount {
	var mounts []specs.Mount
	add := func(access, source, destination string) {
		if _, err := os.Stat(source); err == nil {
			mounts = append(mounts, specs.Mount{Type: "bind", Source: source, Destination: destination, Options: []string{"rbind", access}})
		}
	}
	for _, path := range []string{"/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", b.node.Program} {
		add("ro", path, path)
	}
	add("rw", b.peerHome(), os.Getenv("HOME"))
	add("rw", s.dir, s.dir)
	return mounts
}

// runsc is the node's own copy, with stock flags but for those without which an ordinary user cannot run it.
func (b *bench) runsc(s setting) measure.Launcher {
	network := "--network=none"
	if s.network {
		network = "--network=host"
	}
	return b.host(s.dir).Under(gvisor.Dir(b.node.DataDir)+"/runsc", "--root", b.dir+"/runsc/state", "--ignore-cgroups", network)
}

// container names bare runsc's sandbox. Only one runs at a time.
func container() string { return "bench-" + strconv.Itoa(os.Getpid()) }

func (b *bench) runscRun(s setting) measure.Launcher {
	return func(ctx context.Context, command ...string) *exec.Cmd {
		uid, gid := uint32(os.Getuid()), uint32(os.Getgid())
		bundle := oci.Bundle{Dir: b.dir + "/runsc/bundle", Spec: &specs.Spec{
			Version: specs.Version,
			Root:    &specs.Root{Path: "rootfs", Readonly: true},
			Process: &specs.Process{Args: command, Env: b.env, Cwd: s.dir, User: specs.User{UID: uid, GID: gid}},
			Mounts:  append([]specs.Mount{{Type: "proc", Destination: "/proc"}, {Type: "tmpfs", Destination: "/tmp"}}, b.binds(s)...),
			Linux: &specs.Linux{
				Namespaces:  []specs.LinuxNamespace{{Type: "user"}, {Type: "pid"}, {Type: "mount"}, {Type: "ipc"}, {Type: "uts"}},
				UIDMappings: []specs.LinuxIDMapping{{ContainerID: uid, HostID: uid, Size: 1}},
				GIDMappings: []specs.LinuxIDMapping{{ContainerID: gid, HostID: gid, Size: 1}},
			},
		}}
		cmd := b.runsc(s)(ctx, "run", "--bundle", bundle.Dir, container())
		cmd.Err = errors.Join(cmd.Err, os.RemoveAll(bundle.Dir), os.MkdirAll(bundle.Rootfs(), 0o755), bundle.Write())
		return cmd
	}
}
