package protect

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// create makes a stand-in in one step, so that no reader sees half of one.
func create(parent int, name string, f form) error {
	switch f {
	case socket:
		return unix.Mknodat(parent, name, unix.S_IFSOCK|unix.S_ISVTX|0o444, 0)
	case emptyFile:
		return unix.Mknodat(parent, name, unix.S_IFREG|unix.S_ISVTX|0o644, 0)
	case dotFile:
		return createFile(parent, name, dot)
	}
	if err := unix.Mkdirat(parent, name, unix.S_ISVTX|0o755); f == bareDir || err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	dir, err := unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return createFile(dir, markerName, marker)
}

func createFile(dir int, name, content string) error {
	const mode = unix.S_ISVTX | 0o444
	fd, err := unix.Openat(dir, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, mode)
	unnamed := err == nil
	if errors.Is(err, unix.EOPNOTSUPP) { // NFS and most of FUSE
		fd, err = unix.Openat(dir, name, unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY|unix.O_CLOEXEC, mode)
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, []byte(content)); err != nil || !unnamed {
		return err
	}
	return unix.Linkat(unix.AT_FDCWD, fdPath(fd, ""), dir, name, unix.AT_SYMLINK_FOLLOW)
}

func fdPath(fd int, name string) string { return filepath.Join(fmt.Sprint("/proc/self/fd/", fd), name) }

// remove takes away a stand-in, but nothing that has been put in or over it.
func remove(parent int, name string) error {
	info, err := os.Lstat(fdPath(parent, name))
	if err != nil || !isStandIn(info) {
		return err
	}
	if info.Size() > 0 && info.Mode().IsRegular() {
		if content, _ := readSmall(fdPath(parent, name)); string(content) != dot && string(content) != marker {
			return nil
		}
	}
	if !info.IsDir() {
		return unix.Unlinkat(parent, name, 0)
	}
	dir, err := unix.Openat(parent, name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if err := remove(dir, markerName); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := unix.Unlinkat(parent, name, unix.AT_REMOVEDIR); !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	return unix.Fchmod(dir, uint32(info.Mode().Perm())) // it is the user's now
}
