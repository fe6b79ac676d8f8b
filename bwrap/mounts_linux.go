package bwrap

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runc/libcontainer/configs"
	"github.com/opencontainers/runc/libcontainer/specconv"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"oz0/oci"
)

// Prepared is a mount, or a device node, that the stage makes for bubblewrap to bind.
type Prepared struct {
	Path        string // in the stage's directory
	Destination string
	Source      string             `json:",omitempty"`
	Type        string             `json:",omitempty"`
	Data        string             `json:",omitempty"`
	Flags       int                `json:",omitempty"`
	Recursive   *unix.MountAttr    `json:",omitempty"`
	Node        *specs.LinuxDevice `json:",omitempty"`
}

// Propagation holds the flags for one mount.
type Propagation struct {
	Destination string
	Flags       int
}

func (l *lowering) mounts() error {
	mounts := slices.Clone(l.spec.Mounts)
	for i, m := range mounts {
		mounts[i].Destination = path.Clean(m.Destination)
		if oci.IsBind(m) {
			// specconv resolves relative paths against our working directory, not the bundle.
			mounts[i].Source, mounts[i].Options = l.bundle.Abs(m.Source), append([]string{"bind"}, m.Options...)
		}
	}
	if l.Stage != nil {
		if !slices.ContainsFunc(mounts, func(m specs.Mount) bool { return m.Destination == "/proc" && m.Type == "proc" }) {
			l.refuse("mounts (without proc at /proc)")
		}
		if !slices.ContainsFunc(mounts, func(m specs.Mount) bool { return m.Destination == "/dev" }) {
			mounts = slices.Insert(mounts, 0, specs.Mount{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"mode=755"}})
		}
		if option := l.spec.Linux.RootfsPropagation; option != "" {
			mounts = slices.Insert(mounts, 0, specs.Mount{Destination: "/", Type: rootPropagation, Options: []string{option}})
		}
	}
	config, err := specconv.CreateLibcontainerConfig(&specconv.CreateOpts{Spec: &specs.Spec{Root: l.spec.Root, Mounts: mounts}})
	if err != nil {
		return err
	}
	for _, m := range config.Mounts {
		l.propagation(m)
		switch {
		case m.Device == rootPropagation:
		case l.byOption(m):
		case l.Stage != nil:
			l.prepare(m)
		default:
			l.refuse(fmt.Sprintf("mounts (the type or options at %s)", m.Destination))
		}
	}
	for _, node := range l.spec.Linux.Devices {
		if !slices.ContainsFunc(oci.DefaultDevices(), func(d specs.LinuxDevice) bool {
			return d.Path == node.Path && d.Major == node.Major && d.Minor == node.Minor
		}) {
			l.add("--bind", l.stagePath(Prepared{Destination: node.Path, Node: &node}), node.Path)
		}
	}
	return nil
}

// rootPropagation is the type of a stand-in mount, through which specconv reads linux.rootfsPropagation.
const rootPropagation = "rootfsPropagation"

func (l *lowering) propagation(m *configs.Mount) {
	for _, flags := range m.PropagationFlags {
		switch {
		case l.Stage == nil:
			l.refuse(fmt.Sprintf("mounts.options (propagation at %s)", m.Destination))
		case flags&unix.MS_SHARED != 0 && m.IsBind() && strings.HasSuffix(l.spec.Linux.RootfsPropagation, "shared"):
			l.refuse(fmt.Sprintf("mounts.options (sharing mounts at %s with the host)", m.Destination))
		default:
			l.Stage.Propagation = append(l.Stage.Propagation, Propagation{m.Destination, flags})
		}
	}
}

// byOption lowers a mount to one of bubblewrap's own, if that is the same mount.
func (l *lowering) byOption(m *configs.Mount) bool {
	flags := m.Flags &^ (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_RDONLY) // the first two are always set
	readOnly := m.Flags&unix.MS_RDONLY != 0
	switch {
	case m.RecAttr != nil:
		return false
	case flags == unix.MS_BIND|unix.MS_REC:
		l.bind(m, m.Source, readOnly)
		return true
	case l.Stage != nil: // bubblewrap does not know of the stage's namespaces
		return false
	case m.Device == "proc" && flags&^unix.MS_NOEXEC == 0 && m.Data == "":
		l.add("--proc", m.Destination)
	case m.Device == "tmpfs" && m.Destination == "/dev" && flags == 0 && m.Data == "mode=755":
		l.add("--dev", "/dev")
	case m.Device == "devpts" && m.Destination == "/dev/pts" && m.Data == "newinstance,ptmxmode=0666,mode=0620":
		return slices.Contains(l.Options, "--dev") // which has made it
	case m.Device == "tmpfs" && flags == 0:
		user := l.spec.Process.User
		for option := range strings.SplitSeq(m.Data, ",") {
			if mode, ok := strings.CutPrefix(option, "mode="); ok {
				l.add("--perms", mode)
			} else if option != "" && option != fmt.Sprint("uid=", user.UID) && option != fmt.Sprint("gid=", user.GID) { // the owner in any case
				return false
			}
		}
		l.add("--tmpfs", m.Destination)
	default:
		return false
	}
	if readOnly {
		l.readOnly = append(l.readOnly, m.Destination)
	}
	return true
}

func (l *lowering) bind(m *configs.Mount, source string, readOnly bool) {
	switch {
	case m.Destination == "/dev" && l.Stage != nil:
		l.refuse("mounts (a bind at /dev)")
	case readOnly:
		l.add("--ro-bind", source, m.Destination)
	default:
		l.add("--bind", source, m.Destination)
	}
}

func (l *lowering) stagePath(p Prepared) string {
	p.Path = path.Join(l.Stage.Dir, strconv.Itoa(len(l.Stage.Mounts)))
	l.Stage.Mounts = append(l.Stage.Mounts, p)
	return p.Path
}

// prepare leaves a mount to the stage. A bind of it keeps its type, source and options.
func (l *lowering) prepare(m *configs.Mount) {
	p := Prepared{Destination: m.Destination, Source: m.Source, Type: m.Device, Data: m.Data, Flags: m.Flags, Recursive: m.RecAttr}
	readOnly := m.Flags&unix.MS_RDONLY != 0
	switch {
	case m.IsBind(), m.Device == "cgroup":
		if m.Device == "cgroup" && !readOnly {
			l.refuse(fmt.Sprintf("mounts (a writable cgroup at %s)", m.Destination))
		}
		l.bind(m, l.stagePath(p), readOnly)
	case m.Device == "devpts":
		l.add("--dev-bind", l.stagePath(p), m.Destination)
	case m.Device == "tmpfs":
		if p.Flags &^= unix.MS_RDONLY; readOnly {
			l.readOnly = append(l.readOnly, m.Destination)
		}
		l.add("--bind", l.stagePath(p), m.Destination)
		if m.Destination == "/dev" {
			l.devices()
		}
	default:
		l.add("--bind", l.stagePath(p), m.Destination)
	}
}

// devices fills a container's /dev.
func (l *lowering) devices() {
	for _, d := range oci.DefaultDevices() {
		l.add("--dev-bind", d.Path, d.Path)
	}
	if l.spec.Process.Terminal {
		l.add("--dev-bind", "/dev/null", "/dev/console") // the stage puts the terminal over it
	}
	l.add("--symlink", "pts/ptmx", "/dev/ptmx", "--symlink", "/proc/self/fd", "/dev/fd")
	for fd, name := range []string{"stdin", "stdout", "stderr"} {
		l.add("--symlink", fmt.Sprint("/proc/self/fd/", fd), "/dev/"+name)
	}
}
