package bwrap

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"oz0/oci"
)

// prepareMounts makes what bubblewrap will bind, on a tmpfs that only the stage sees.
func (o *orders) prepareMounts() error {
	stage := o.Plan.Stage
	if err := unix.Mount("tmpfs", stage.Dir, "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mounting %s: %w; the container's root user must be able to reach --root", stage.Dir, err)
	}
	for _, p := range stage.Mounts {
		var err error
		switch {
		case p.Node != nil:
			if err := makeNode(p.Path, p.Node); err != nil {
				return fmt.Errorf("linux.devices: %s: %w; a device takes root, and no user namespace", p.Destination, err)
			}
		case p.Flags&unix.MS_BIND != 0:
			err = prepareBind(p)
		case p.Type == "cgroup":
			err = prepareCgroups(p)
		default:
			if err = os.Mkdir(p.Path, 0o755); err == nil {
				err = unix.Mount(p.Source, p.Path, p.Type, uintptr(p.Flags), p.Data)
			}
		}
		if err != nil {
			hint := map[string]string{"sysfs": "; in a user namespace it takes a new network namespace", "mqueue": "; in a user namespace it takes a new ipc namespace"}[p.Type]
			return fmt.Errorf("mounts: %s at %s with data %q: %w%s", p.Type, p.Destination, p.Data, err, hint)
		}
	}
	return nil
}

func makeNode(path string, d *specs.LinuxDevice) error {
	kind := map[string]uint32{"c": unix.S_IFCHR, "u": unix.S_IFCHR, "b": unix.S_IFBLK, "p": unix.S_IFIFO}[d.Type]
	if err := unix.Mknod(path, kind, int(unix.Mkdev(uint32(d.Major), uint32(d.Minor)))); err != nil {
		return err
	}
	return errors.Join(
		os.Chown(path, int(*cmp.Or(d.UID, new(uint32(os.Getuid())))), int(*cmp.Or(d.GID, new(uint32(os.Getgid()))))),
		os.Chmod(path, cmp.Or(d.FileMode, new(fs.FileMode(0o666))).Perm()),
	)
}

// prepareBind adds the spec's restrictions to those of the source.
func prepareBind(p Prepared) error {
	info, err := os.Stat(p.Source)
	if err == nil && info.IsDir() {
		err = os.Mkdir(p.Path, 0o755)
	} else if err == nil {
		err = os.WriteFile(p.Path, nil, 0o644)
	}
	if err == nil {
		err = unix.Mount(p.Source, p.Path, "", uintptr(p.Flags&(unix.MS_BIND|unix.MS_REC)), "")
	}
	if err == nil && p.Recursive != nil {
		err = unix.MountSetattr(unix.AT_FDCWD, p.Path, unix.AT_RECURSIVE, p.Recursive)
	}
	if err != nil {
		return err
	}
	var attr unix.MountAttr
	for flag, bit := range map[int]uint64{
		unix.MS_NOEXEC: unix.MOUNT_ATTR_NOEXEC, unix.MS_NODIRATIME: unix.MOUNT_ATTR_NODIRATIME, unix.MS_NOSYMFOLLOW: unix.MOUNT_ATTR_NOSYMFOLLOW,
		unix.MS_NOATIME: unix.MOUNT_ATTR_NOATIME, unix.MS_STRICTATIME: unix.MOUNT_ATTR_STRICTATIME,
	} {
		if p.Flags&flag != 0 {
			attr.Attr_set |= bit
		}
	}
	if p.Flags&(unix.MS_NOATIME|unix.MS_STRICTATIME|unix.MS_RELATIME) != 0 {
		attr.Attr_clr = unix.MOUNT_ATTR__ATIME
	}
	return unix.MountSetattr(unix.AT_FDCWD, p.Path, 0, &attr)
}

// prepareCgroups shows the container its own cgroups, laid out as on the host.
func prepareCgroups(p Prepared) error {
	const root = "/sys/fs/cgroup"
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	if err != nil {
		return err
	}
	bind := func(source, path string) error {
		return prepareBind(Prepared{Source: source, Path: path, Flags: unix.MS_BIND | p.Flags&unix.MS_NOEXEC})
	}
	if cgroups.IsCgroup2UnifiedMode() {
		return bind(filepath.Join(root, own[""]), p.Path)
	}
	if err := os.Mkdir(p.Path, 0o755); err != nil {
		return err
	}
	for controller, group := range own {
		name := cmp.Or(strings.TrimPrefix(controller, "name="), "unified")
		if err := bind(filepath.Join(root, name, group), filepath.Join(p.Path, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// finishMounts does what depends on the finished file system, from inside it.
func (o *orders) finishMounts() error {
	readOnly := func(path string) error {
		return unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	// These are the host's own nodes, whose modes root could change. Devices stay usable on a read-only mount.
	for _, d := range oci.DefaultDevices() {
		if err := readOnly(d.Path); err != nil {
			return fmt.Errorf("%s: %w; mount a tmpfs at /dev, and nothing over it", d.Path, err)
		}
	}
	if o.AllowSetuid {
		if err := unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_NOSUID}); err != nil {
			return fmt.Errorf("process.noNewPrivileges: %w", err)
		}
	}
	absent := func(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }
	for _, path := range o.Spec.Linux.ReadonlyPaths {
		err := unix.Mount(path, path, "", unix.MS_BIND|unix.MS_REC, "")
		if err == nil {
			err = readOnly(path)
		}
		if err != nil && !absent(err) {
			return fmt.Errorf("linux.readonlyPaths: %s: %w", path, err)
		}
	}
	for _, path := range o.Spec.Linux.MaskedPaths {
		info, err := os.Stat(path)
		if err == nil && info.IsDir() {
			err = unix.Mount("tmpfs", path, "tmpfs", unix.MS_RDONLY, "")
		} else if err == nil {
			err = unix.Mount("/dev/null", path, "", unix.MS_BIND, "")
		}
		if err != nil && !absent(err) {
			return fmt.Errorf("linux.maskedPaths: %s: %w", path, err)
		}
	}
	for _, p := range o.Plan.Stage.Propagation {
		if err := unix.Mount("", p.Destination, "", uintptr(p.Flags), ""); err != nil {
			return fmt.Errorf("mounts: propagation at %s: %w", p.Destination, err)
		}
	}
	return nil
}
