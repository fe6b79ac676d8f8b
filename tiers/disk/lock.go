// Package disk holds the ways in which we lock, replace and remove files, so that a crash or
// another process never finds one half done.
package disk

import (
	"io/fs"
	"os"
	"syscall"
)

// Held is an open file or directory with a lock that dies with its process.
type Held struct{ *os.File }

// Lock opens path with flags, and locks it as flock(2) is told by how. It fails with
// fs.ErrNotExist if the lock's last holder removed or replaced the file.
func Lock(path string, flags, how int) (Held, error) {
	f, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return Held{}, err
	}
	if err = syscall.Flock(int(f.Fd()), how); err == nil {
		opened, _ := f.Stat()
		if named, _ := os.Stat(path); !os.SameFile(opened, named) {
			err = fs.ErrNotExist
		}
	}
	if err != nil {
		f.Close()
		return Held{}, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return Held{f}, nil
}

// LockDir is Lock for a directory.
func LockDir(path string, how int) (Held, error) { return Lock(path, syscall.O_DIRECTORY, how) }

// Close unlocks first, because a child between fork and exec shares the descriptor.
func (h Held) Close() error {
	_ = syscall.Flock(int(h.Fd()), syscall.LOCK_UN)
	return h.File.Close()
}
