package protect

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// parents holds the directories of the protected paths open. Sessions, of any data directory, agree
// on who uses a stand-in through read locks on them, the only kind that a directory takes: each name
// has a byte for "in use" and one for "being removed". Each side sets its own byte and then looks at
// the other's, so they cannot miss each other.
type parents map[string]int

func (ps parents) open(dir string) (int, error) {
	if fd, ok := ps[dir]; ok {
		return fd, nil
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	ps[dir] = fd
	return fd, nil
}

func (ps parents) close() {
	for _, fd := range ps {
		// A child that is just being forked shares the descriptor, and would keep its locks.
		_ = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
		unix.Close(fd)
	}
	clear(ps)
}

const inUse, beingRemoved = 0, 1

func lockByte(name string, which int64, kind int16) *unix.Flock_t {
	h := fnv.New64a()
	_, _ = io.WriteString(h, name)
	return &unix.Flock_t{Type: kind, Start: int64(h.Sum64()>>3<<1) + which, Len: 1}
}

func setByte(dir int, name string, which int64, kind int16) error {
	return os.NewSyscallError("fcntl", unix.FcntlFlock(uintptr(dir), unix.F_OFD_SETLK, lockByte(name, which, kind)))
}

func setByOthers(dir int, name string, which int64) bool {
	lock := lockByte(name, which, unix.F_WRLCK)
	return unix.FcntlFlock(uintptr(dir), unix.F_OFD_GETLK, lock) != nil || lock.Type != unix.F_UNLCK
}

func claim(dir int, name string) error {
	if err := setByte(dir, name, inUse, unix.F_RDLCK); err != nil {
		return err
	}
	for deadline := time.Now().Add(10 * time.Second); setByOthers(dir, name, beingRemoved); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			return errors.New("another process keeps its directory locked; find it with lslocks and end it")
		}
	}
	return nil
}

// sweep removes the unused stand-ins among paths, children first.
func (ps parents) sweep(paths []string) error {
	var errs []error
	for _, path := range slices.Backward(paths) {
		dir, err := ps.open(filepath.Dir(path))
		if err != nil {
			continue // gone, and the stand-in with it
		}
		name := filepath.Base(path)
		if errors.Join(setByte(dir, name, beingRemoved, unix.F_RDLCK), setByte(dir, name, inUse, unix.F_UNLCK)) == nil && !setByOthers(dir, name, inUse) {
			if err := remove(dir, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
				errs = append(errs, fmt.Errorf("removing the stand-in %s: %w", path, err))
			}
		}
		_ = setByte(dir, name, beingRemoved, unix.F_UNLCK)
	}
	return errors.Join(errs...)
}
