package job

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxOpenDepth is how many nested directories a removal holds open.
const maxOpenDepth = 32

// RemoveTree removes whatever a session left at path, unreadable directories and trees of any
// depth included. It follows no link at or below path. A path that is absent is no error.
func RemoveTree(path string) error {
	path = filepath.Clean(path)
	parent, err := os.Open(filepath.Dir(path))
	if err == nil {
		defer parent.Close()
		err = removeAt(int(parent.Fd()), filepath.Base(path), -1, 0)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return nil
}

// removeAt removes name from the directory parent. What lies too deep is moved up into top,
// whose next pass finds it, so descriptors and memory stay bounded.
func removeAt(parent int, name string, top, depth int) error {
	if err := unix.Unlinkat(parent, name, 0); err == nil || errors.Is(err, unix.ENOENT) {
		return nil
	}
	// A session that moves things about can make a pass fruitless, but it cannot for ever.
	for idle := 0; ; {
		err := unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
		if err == nil || errors.Is(err, unix.ENOENT) {
			return nil
		}
		if !errors.Is(err, unix.ENOTEMPTY) && !errors.Is(err, unix.EEXIST) || idle == 3 {
			return err
		}
		removed, err := emptyAt(parent, name, top, depth)
		if removed == 0 {
			idle++
		}
		if errors.Is(err, fs.ErrNotExist) {
			continue // another sweep is at work here
		} else if err != nil || depth == maxOpenDepth {
			return err
		}
	}
}

// emptyAt makes one pass over a directory and returns how many entries it dealt with.
func emptyAt(parent int, name string, top, depth int) (removed int, err error) {
	dir, err := openWritable(parent, name)
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	if depth == maxOpenDepth {
		return 0, unix.Renameat(parent, name, top, rand.Text())
	}
	fd := int(dir.Fd())
	if depth == 0 {
		top = fd
	}
	for {
		names, err := dir.Readdirnames(256)
		if errors.Is(err, io.EOF) {
			return removed, nil
		} else if err != nil {
			return removed, err
		}
		for _, child := range names {
			if err := removeAt(fd, child, top, depth+1); err != nil {
				return removed, err
			}
		}
		removed += len(names)
	}
}

// openWritable opens a directory and gives its owner back every right to it.
func openWritable(parent int, name string) (*os.File, error) {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat(parent, name, flags, 0)
	if errors.Is(err, unix.EACCES) {
		if err = chmodDirAt(parent, name); err == nil {
			fd, err = unix.Openat(parent, name, flags, 0)
		}
	}
	if err != nil {
		return nil, err
	}
	// If the directory is someone else's, the removal of its entries reports that.
	_ = unix.Fchmod(fd, 0o700)
	return os.NewFile(uintptr(fd), name), nil
}
