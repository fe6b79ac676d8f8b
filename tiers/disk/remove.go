package disk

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
		err = new(removal).remove(int(parent.Fd()), filepath.Base(path), 0)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return nil
}

// removal moves what lies too deep up into the top directory, whose next pass finds it,
// so that descriptors and memory stay bounded.
type removal struct {
	top   int
	moved bool
}

// remove removes name from the directory parent.
func (r *removal) remove(parent int, name string, depth int) error {
	err := unix.Unlinkat(parent, name, 0)
	// Some file systems skip entries of a directory that shrinks while it is read.
	for passes := 0; err != nil && !errors.Is(err, fs.ErrNotExist); passes++ {
		found, emptyErr := r.empty(parent, name, depth)
		switch {
		case errors.Is(emptyErr, unix.ENOTDIR), errors.Is(emptyErr, unix.ELOOP):
			return err
		case errors.Is(emptyErr, fs.ErrNotExist): // another sweep is at work here
			return nil
		case emptyErr != nil, depth == maxOpenDepth:
			return emptyErr
		case depth == 0 && r.moved: // a failing rmdir costs as much as the tree is large
			r.moved = false
			continue
		}
		if err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR); !errors.Is(err, unix.ENOTEMPTY) || !found && passes > 2 {
			break
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// empty makes one pass over a directory, and reports whether it held anything.
func (r *removal) empty(parent int, name string, depth int) (found bool, err error) {
	dir, err := openWritable(parent, name)
	if err != nil {
		return false, err
	}
	defer dir.Close()
	fd := int(dir.Fd())
	switch depth {
	case 0:
		r.top = fd
	case maxOpenDepth:
		r.moved = true
		return true, unix.Renameat(parent, name, r.top, rand.Text())
	}
	for ; ; found = true {
		names, err := dir.Readdirnames(256)
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return found, err
		}
		for _, child := range names {
			if err := r.remove(fd, child, depth+1); err != nil {
				return found, err
			}
		}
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
