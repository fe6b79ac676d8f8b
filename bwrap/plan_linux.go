package bwrap

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runc/libcontainer/configs"
	"github.com/opencontainers/runc/libcontainer/specconv"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"oz0/oci"
	"oz0/tiers"
)

// enforced holds the spec's fields that Lower reads. It refuses those of their values that it cannot honour.
var enforced = []string{
	"ociVersion", "annotations", "hostname", "root",
	"mounts.destination", "mounts.type", "mounts.source", "mounts.options",
	"process.args", "process.env", "process.cwd", "process.user.uid", "process.user.gid", "process.noNewPrivileges",
	"linux.uidMappings", "linux.gidMappings", "linux.namespaces.type",
	"linux.seccomp.defaultAction", "linux.seccomp.defaultErrnoRet", "linux.seccomp.syscalls",
	"linux.maskedPaths",
}

var unshare = map[specs.LinuxNamespaceType]string{
	specs.UserNamespace: "--unshare-user", specs.PIDNamespace: "--unshare-pid", specs.NetworkNamespace: "--unshare-net",
	specs.IPCNamespace: "--unshare-ipc", specs.UTSNamespace: "--unshare-uts", specs.CgroupNamespace: "--unshare-cgroup",
}

// Caller is what Lower needs to know of the host.
type Caller struct {
	UID, GID uint32
	// Stat describes a path on the host.
	Stat func(path string) (fs.FileInfo, error)
}

// Plan is a spec in bubblewrap's terms.
type Plan struct {
	Options []string
	Command []string
}

type lowering struct {
	Plan
	bundle   *oci.Bundle
	caller   Caller
	readOnly []string // remounted last, once all mount points exist
	refused  []string
}

// Lower turns a bundle into a plan. It changes nothing, and leaves the seccomp profile to Compile.
func Lower(bundle *oci.Bundle, caller Caller) (*Plan, error) {
	if err := tiers.CheckFields(tiers.Bwrap, bundle, enforced); err != nil {
		return nil, err
	}
	// specconv resolves relative paths against our working directory, not the bundle.
	spec := *bundle.Spec
	spec.Mounts = slices.Clone(spec.Mounts)
	for i, m := range spec.Mounts {
		if slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind") {
			spec.Mounts[i].Source = bundle.Abs(m.Source)
		}
	}
	config, err := specconv.CreateLibcontainerConfig(&specconv.CreateOpts{Spec: &specs.Spec{Root: spec.Root, Mounts: spec.Mounts}})
	if err != nil {
		return nil, err
	}
	l := &lowering{bundle: bundle, caller: caller}
	l.namespaces()
	l.process()
	l.add("--bind", bundle.Rootfs(), "/")
	for _, m := range config.Mounts {
		l.mount(m)
	}
	l.masks()
	if spec.Root.Readonly {
		l.readOnly = append(l.readOnly, "/")
	}
	for _, path := range l.readOnly {
		l.add("--remount-ro", path)
	}
	if slices.ContainsFunc(l.Options, func(o string) bool { return strings.ContainsRune(o, 0) }) {
		l.refuse("a NUL byte in a path or variable")
	}
	if len(l.refused) > 0 {
		return nil, &tiers.UnsupportedError{Tier: tiers.Bwrap, Fields: l.refused}
	}
	return &l.Plan, nil
}

func (l *lowering) add(args ...string) { l.Options = append(l.Options, args...) }

func (l *lowering) refuse(what string) { l.refused = append(l.refused, what) }

func (l *lowering) namespaces() {
	spec := l.bundle.Spec
	has := map[specs.LinuxNamespaceType]bool{}
	for _, ns := range spec.Linux.Namespaces {
		has[ns.Type] = true
		if option, ok := unshare[ns.Type]; ok {
			l.add(option)
		} else if ns.Type != specs.MountNamespace {
			l.refuse(fmt.Sprintf("linux.namespaces (%s)", ns.Type))
		}
	}
	if !has[specs.MountNamespace] || !has[specs.UserNamespace] {
		l.refuse("linux.namespaces (without mount or user)")
	}
	if has[specs.PIDNamespace] {
		l.add("--as-pid-1")
	}
	if spec.Hostname != "" {
		l.add("--hostname", spec.Hostname)
	}
	l.mapID("uid", spec.Linux.UIDMappings, spec.Process.User.UID, l.caller.UID)
	l.mapID("gid", spec.Linux.GIDMappings, spec.Process.User.GID, l.caller.GID)
}

// mapID accepts the one mapping that bubblewrap makes: the caller's ID to the process's.
func (l *lowering) mapID(kind string, mappings []specs.LinuxIDMapping, inside, outside uint32) {
	if !slices.Equal(mappings, []specs.LinuxIDMapping{{ContainerID: inside, HostID: outside, Size: 1}}) {
		l.refuse("linux." + kind + "Mappings (other than the caller's own ID)")
	}
	l.add("--"+kind, strconv.FormatUint(uint64(inside), 10))
}

func (l *lowering) process() {
	p := l.bundle.Spec.Process
	if !p.NoNewPrivileges {
		l.refuse("process.noNewPrivileges (false)")
	}
	l.add("--cap-drop", "ALL", "--chdir", p.Cwd, "--clearenv")
	for _, entry := range p.Env {
		name, value, _ := strings.Cut(entry, "=")
		l.add("--setenv", name, value)
	}
	l.Command = p.Args
}

func (l *lowering) mount(m *configs.Mount) {
	flags := m.Flags &^ (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_RDONLY) // the first two are always set
	readOnly := m.Flags&unix.MS_RDONLY != 0
	data := m.Data
	switch {
	case m.IsBind():
		flags &^= unix.MS_BIND | unix.MS_REC
		option := "--bind"
		if readOnly {
			option, readOnly = "--ro-bind", false
		}
		l.add(option, m.Source, m.Destination)
	case m.Device == "proc":
		flags &^= unix.MS_NOEXEC
		l.add("--proc", m.Destination)
	case m.Device == "tmpfs" && m.Destination == "/dev" && data == "mode=755":
		data = ""
		l.add("--dev", "/dev")
	case m.Device == "devpts" && m.Destination == "/dev/pts" && slices.Contains(l.Options, "--dev"):
		return // part of --dev
	case m.Device == "tmpfs":
		user := l.bundle.Spec.Process.User
		data = strings.Join(slices.DeleteFunc(strings.Split(data, ","), func(option string) bool {
			mode, isMode := strings.CutPrefix(option, "mode=")
			if isMode {
				l.add("--perms", mode)
			}
			return isMode || option == fmt.Sprint("uid=", user.UID) || option == fmt.Sprint("gid=", user.GID) // the owner in any case
		}), ",")
		l.add("--tmpfs", m.Destination)
	default:
		l.refuse(fmt.Sprintf("mounts (type %q at %s)", m.Device, m.Destination))
		return
	}
	if flags != 0 || data != "" || len(m.PropagationFlags) > 0 || m.RecAttr != nil || m.Extensions != 0 {
		l.refuse(fmt.Sprintf("mounts (the options at %s)", m.Destination))
	}
	if readOnly {
		l.readOnly = append(l.readOnly, m.Destination)
	}
}

// masks covers the masked paths in /proc, which has the same entries inside as on the host.
func (l *lowering) masks() {
	for _, path := range l.bundle.Spec.Linux.MaskedPaths {
		switch info, err := l.caller.Stat(path); {
		case !oci.Within(path, "/proc"):
			l.refuse(fmt.Sprintf("linux.maskedPaths (%s)", path))
		case err != nil:
		case info.IsDir():
			l.add("--tmpfs", path, "--remount-ro", path)
		default:
			l.add("--ro-bind", "/dev/null", path)
		}
	}
}
