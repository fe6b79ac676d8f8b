package bwrap

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"oz0/oci"
	"oz0/tiers"
)

var namespaces = [...]struct {
	kind   specs.LinuxNamespaceType
	option string
	flag   uintptr
}{
	{specs.UserNamespace, "--unshare-user", unix.CLONE_NEWUSER},
	{specs.PIDNamespace, "--unshare-pid", unix.CLONE_NEWPID},
	{specs.NetworkNamespace, "--unshare-net", unix.CLONE_NEWNET},
	{specs.IPCNamespace, "--unshare-ipc", unix.CLONE_NEWIPC},
	{specs.UTSNamespace, "--unshare-uts", unix.CLONE_NEWUTS},
	{specs.CgroupNamespace, "--unshare-cgroup", unix.CLONE_NEWCGROUP},
}

// Caller is what Lower needs to know of the host.
type Caller struct {
	UID, GID uint32
	// Root is the host's file system.
	Root fs.FS
	// StageDir is an empty directory in which a stage may prepare mounts. Without one there is no
	// stage, and Lower refuses whatever bubblewrap's options cannot express.
	StageDir string
}

// Plan is a spec in bubblewrap's terms.
type Plan struct {
	Options []string
	Command []string // without a stage
	Stage   *Stage
}

// Stage is the part of a container that bubblewrap has no option for. The stage is the container's
// first process: it is born in the namespaces, has bubblewrap build the file system, moves into
// that and becomes the program. So the program does not descend from bubblewrap, which would force
// no_new_privs, a single ID and one set of capabilities on it.
type Stage struct {
	Dir string
	// Unshare holds the clone flags of the new namespaces.
	Unshare uintptr
	// Join maps a namespace's clone flag to its path.
	Join map[uintptr]string
	// Mounts are made in Dir, and Options bind them into place.
	Mounts []Prepared
	// Propagation is set once all is in place.
	Propagation []Propagation
}

type lowering struct {
	Plan
	bundle   *oci.Bundle
	spec     *specs.Spec
	caller   Caller
	readOnly []string // remounted last, once all mount points exist
	refused  []string
}

// Lower turns a bundle into a plan. It changes nothing, and leaves the seccomp profile to Compile.
func Lower(bundle *oci.Bundle, caller Caller) (*Plan, error) {
	staged := caller.StageDir != ""
	if err := tiers.Unsupported(tiers.Bwrap, support(staged).Refused(bundle.Spec)); err != nil {
		return nil, err
	}
	l := &lowering{bundle: bundle, spec: bundle.Spec, caller: caller}
	l.add("--cap-drop", "ALL")
	if staged {
		l.stage()
	} else {
		l.namespaces()
		l.process()
	}
	l.root()
	if err := l.mounts(); err != nil {
		return nil, err
	}
	if !staged {
		l.masks()
	}
	if l.spec.Root.Readonly {
		l.readOnly = append(l.readOnly, "/")
	}
	for _, path := range l.readOnly {
		l.add("--remount-ro", path)
	}
	if slices.ContainsFunc(l.Options, func(o string) bool { return strings.ContainsRune(o, 0) }) {
		l.refuse("a NUL byte in a path or variable")
	}
	if err := tiers.Unsupported(tiers.Bwrap, l.refused); err != nil {
		return nil, err
	}
	return &l.Plan, nil
}

func (l *lowering) add(args ...string) { l.Options = append(l.Options, args...) }

func (l *lowering) refuse(what string) { l.refused = append(l.refused, what) }

// hostPath names an absolute path in Caller.Root.
func hostPath(name string) string { return cmp.Or(path.Clean(name)[1:], ".") }

func (l *lowering) namespaces() {
	for _, ns := range namespaces {
		if oci.Unshares(l.spec, ns.kind) {
			l.add(ns.option)
		}
	}
	if oci.Unshares(l.spec, specs.PIDNamespace) {
		l.add("--as-pid-1")
	}
	if l.spec.Hostname != "" {
		l.add("--hostname", l.spec.Hostname)
	}
	user := l.spec.Process.User
	l.ownIDsOnly()
	l.add("--uid", strconv.FormatUint(uint64(user.UID), 10), "--gid", strconv.FormatUint(uint64(user.GID), 10))
}

// ownIDsOnly accepts the one mapping that takes no privilege: the caller's IDs to the process's.
func (l *lowering) ownIDsOnly() {
	check := func(kind string, mappings []specs.LinuxIDMapping, inside, outside uint32) {
		if !slices.Equal(mappings, []specs.LinuxIDMapping{{ContainerID: inside, HostID: outside, Size: 1}}) {
			l.refuse(fmt.Sprintf("linux.%sMappings (other than the caller's own ID, %d, alone)", kind, outside))
		}
	}
	check("uid", l.spec.Linux.UIDMappings, l.spec.Process.User.UID, l.caller.UID)
	check("gid", l.spec.Linux.GIDMappings, l.spec.Process.User.GID, l.caller.GID)
}

func (l *lowering) process() {
	p := l.spec.Process
	if !p.NoNewPrivileges {
		l.refuse("process.noNewPrivileges (false)")
	}
	l.add("--chdir", p.Cwd, "--clearenv")
	for _, entry := range p.Env {
		name, value, _ := strings.Cut(entry, "=")
		l.add("--setenv", name, value)
	}
	l.Command = p.Args
}

func (l *lowering) stage() {
	l.Stage = &Stage{Dir: l.caller.StageDir, Unshare: unix.CLONE_NEWNS, Join: map[uintptr]string{}}
	for _, ns := range l.spec.Linux.Namespaces {
		var flag uintptr
		for _, known := range namespaces {
			if known.kind == ns.Type {
				flag = known.flag
			}
		}
		switch {
		case ns.Path == "":
			l.Stage.Unshare |= flag
		case flag&(unix.CLONE_NEWNET|unix.CLONE_NEWIPC|unix.CLONE_NEWUTS) != 0 && l.caller.UID == 0:
			l.Stage.Join[flag] = ns.Path
		default:
			l.refuse(fmt.Sprintf("linux.namespaces.path (%s; root can join network, ipc and uts)", ns.Type))
		}
	}
	p := l.spec.Process
	switch {
	case l.caller.UID == 0:
	case !oci.Unshares(l.spec, specs.UserNamespace):
		l.refuse("linux.namespaces (without user, unless run as root)")
	case len(p.User.AdditionalGids) > 0:
		l.refuse("process.user.additionalGids (unless run as root)")
	default:
		l.ownIDsOnly()
	}
	if c := p.Capabilities; c != nil {
		// Until the program runs, the stage's other threads still see the host's files.
		if len(oci.StartContainer.Of(l.spec.Hooks)) > 0 && slices.Contains(slices.Concat(c.Bounding, c.Inheritable), "CAP_SYS_PTRACE") {
			l.refuse("hooks.startContainer (with CAP_SYS_PTRACE)")
		}
		// Root gets its capabilities at exec without the ambient set.
		if p.User.UID != 0 && mask(c.Ambient)&^(mask(c.Inheritable)&mask(c.Permitted)) != 0 {
			l.refuse("process.capabilities.ambient (beyond inheritable and permitted)")
		}
	}
	if linux := l.spec.Linux; strings.Contains(linux.CgroupsPath, ":") {
		l.refuse("linux.cgroupsPath (a systemd unit)")
	} else if r := linux.Resources; linux.CgroupsPath == "" && r != nil && r.CPU != nil && (r.CPU.Shares != nil || r.CPU.Cpus+r.CPU.Mems != "") {
		l.refuse("linux.resources.cpu (shares, cpus or mems without linux.cgroupsPath)")
	}
	for key := range l.spec.Linux.Sysctl {
		if !oci.Unshares(l.spec, sysctlNamespace(key)) {
			l.refuse(fmt.Sprintf("linux.sysctl (%s, which no new namespace holds)", key))
		}
	}
}

// sysctlNamespace is the kind of namespace that has its own copy of a setting, or "".
func sysctlNamespace(key string) specs.LinuxNamespaceType {
	switch {
	case strings.HasPrefix(key, "net."):
		return specs.NetworkNamespace
	case strings.HasPrefix(key, "fs.mqueue."), strings.HasPrefix(key, "kernel.msg"), strings.HasPrefix(key, "kernel.shm"), key == "kernel.sem":
		return specs.IPCNamespace
	case key == "kernel.domainname":
		return specs.UTSNamespace
	}
	return ""
}

// maxSkeleton bounds the root filesystem that is copied instead of bound.
const maxSkeleton = 64

// root binds the root filesystem. One that is read-only and holds only a few links is remade in
// bubblewrap's own tmpfs instead, which saves making mount points on disk, and deleting them.
func (l *lowering) root() {
	rootfs := hostPath(l.bundle.Rootfs())
	var skeleton []string
	entries := 0
	copyEntry := func(name string, entry fs.DirEntry, err error) error {
		inside := strings.TrimPrefix(name, rootfs)
		switch entries++; {
		case err != nil || name == rootfs:
			return err
		case entries > maxSkeleton:
		case entry.IsDir():
			info, err := entry.Info()
			if err == nil {
				skeleton = append(skeleton, "--perms", fmt.Sprintf("%o", info.Mode().Perm()), "--dir", inside)
			}
			return err
		case entry.Type() == fs.ModeSymlink:
			target, err := fs.ReadLink(l.caller.Root, name)
			skeleton = append(skeleton, "--symlink", target, inside)
			return err
		}
		return fs.ErrInvalid
	}
	if l.Stage == nil && l.spec.Root.Readonly && fs.WalkDir(l.caller.Root, rootfs, copyEntry) == nil {
		l.add(skeleton...)
	} else {
		l.add("--bind", l.bundle.Rootfs(), "/")
	}
}

// masks covers the masked paths in /proc, which has the same entries inside as on the host.
func (l *lowering) masks() {
	for _, path := range l.spec.Linux.MaskedPaths {
		if !oci.Within(path, "/proc") {
			l.refuse(fmt.Sprintf("linux.maskedPaths (%s)", path))
			continue
		}
		switch info, err := fs.Stat(l.caller.Root, hostPath(path)); {
		case err != nil:
		case info.IsDir():
			l.add("--tmpfs", path, "--remount-ro", path)
		default:
			l.add("--ro-bind", "/dev/null", path)
		}
	}
}
