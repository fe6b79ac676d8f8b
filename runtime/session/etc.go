package session

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"oz0/tiers/disk"

	"golang.org/x/sys/unix"
)

// publicEtc returns a copy of what everyone may read in /etc. Root's sessions get it in place of the
// real one: root owns /etc/shadow and its like, and needs no capability to read them. Masking them
// would not hold, as a mask goes when the host replaces the file.
//
// A copy is shared until /etc changes. The returned lock keeps it from being removed.
func publicEtc(dataDir string) (disk.Held, error) {
	var entries []publicEntry
	digest := sha256.New()
	var walk func(dir string) error
	walk = func(dir string) error {
		f, err := os.Open(dir)
		if err != nil {
			return err
		}
		defer f.Close()
		children, err := f.ReadDir(-1)
		for _, child := range children {
			e := publicEntry{path: dir + "/" + child.Name(), kind: child.Type()}
			var stat unix.Stat_t
			// A link cannot change without its directory changing.
			if e.kind != fs.ModeSymlink {
				if unix.Fstatat(int(f.Fd()), child.Name(), &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || e.path == dataDir ||
					stat.Mode&0o004 == 0 || !e.kind.IsRegular() && (!e.kind.IsDir() || stat.Mode&0o001 == 0) {
					continue
				}
				e.perm = fs.FileMode(stat.Mode).Perm()
				fmt.Fprintln(digest, e.path, stat.Ino, stat.Size, stat.Ctim.Nano())
			}
			if entries = append(entries, e); e.kind.IsDir() {
				err = errors.Join(err, walk(e.path))
			}
		}
		return err
	}
	info, err := os.Stat("/etc")
	if err == nil {
		fmt.Fprintln(digest, info.ModTime().UnixNano())
		err = walk("/etc")
	}
	if err != nil {
		return disk.Held{}, err
	}
	store := filepath.Join(dataDir, "cache", "etc")
	dir := filepath.Join(store, fmt.Sprintf("%x", digest.Sum(nil)[:12]))
	if lock, err := disk.LockDir(dir, syscall.LOCK_SH); err == nil {
		return lock, nil
	}
	return copyEtc(store, dir, entries)
}

type publicEntry struct {
	path       string
	kind, perm fs.FileMode
}

func copyEtc(store, dir string, entries []publicEntry) (disk.Held, error) {
	if err := os.MkdirAll(store, 0o700); err != nil {
		return disk.Held{}, err
	}
	turn, err := disk.LockDir(store, syscall.LOCK_EX)
	if err != nil {
		return disk.Held{}, err
	}
	defer turn.Close()
	if lock, err := disk.LockDir(dir, syscall.LOCK_SH); err == nil {
		return lock, nil
	}
	partial := filepath.Join(store, "partial")
	older, _ := filepath.Glob(filepath.Join(store, "*"))
	for _, path := range append([]string{partial}, older...) {
		if lock, err := disk.LockDir(path, syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			// Renamed first, so that half a copy never has a copy's name.
			if path == partial || os.Rename(path, partial) == nil {
				_ = disk.RemoveTree(partial)
			}
			lock.Close()
		}
	}
	if err := os.Mkdir(partial, 0o755); err != nil {
		return disk.Held{}, err
	}
	for _, e := range entries {
		if err := e.copyTo(partial + e.path[len("/etc"):]); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return disk.Held{}, fmt.Errorf("copying the public part of /etc: %w", err)
		}
	}
	if err := flush(partial); err != nil {
		return disk.Held{}, err
	}
	if err := os.Rename(partial, dir); err != nil {
		return disk.Held{}, err
	}
	return disk.LockDir(dir, syscall.LOCK_SH)
}

func (e publicEntry) copyTo(path string) error {
	switch {
	case e.kind.IsDir():
		return os.Mkdir(path, e.perm|0o700)
	case e.kind == fs.ModeSymlink:
		target, err := os.Readlink(e.path)
		if err != nil {
			return err
		}
		return os.Symlink(target, path)
	}
	data, err := os.ReadFile(e.path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, e.perm|0o400)
}
