// Package job keeps one directory per job: its record, its HOME, its retention and its decisions.
//
// A job runs for as long as a process holds the lock on its directory, so nothing has to be
// repaired after a crash: a record without an end, in a directory without a lock, is a lost job.
package job

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Errors that callers tell apart with errors.Is.
var (
	ErrNotFound = errors.New("no such job")
	ErrRunning  = errors.New("already running")
)

const maxIDLength = 64

// NewID returns a random ID for a job.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

// CheckID refuses an ID that could not be a directory's name on every system.
func CheckID(id string) error {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if id == "" || len(id) > maxIDLength || !strings.Contains(alphanumeric, id[:1]) || strings.Trim(id, alphanumeric+"._-") != "" {
		return fmt.Errorf("job ID %.80q: use up to %d letters, digits and . _ -, starting with a letter or digit", id, maxIDLength)
	}
	return nil
}

// Store is the jobs of one node.
type Store struct {
	// Now is the clock for every time that the store records or compares.
	Now  func() time.Time
	root string
}

// NewStore returns the jobs under a data directory. It touches no file.
func NewStore(dataDir string) *Store {
	return &Store{Now: time.Now, root: filepath.Join(dataDir, "jobs")}
}

// Dir returns the directory of an existing job.
func (s *Store) Dir(id string) (string, error) {
	if err := CheckID(id); err != nil {
		return "", err
	}
	dir := s.path(id)
	info, err := os.Lstat(dir)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return "", fmt.Errorf("job %s: %w in %s; `oz0 job ls` lists them", id, ErrNotFound, s.root)
	}
	return dir, err
}

func (s *Store) path(id string) string { return filepath.Join(s.root, id) }

// lock is a hold on a job's directory that dies with its process.
type lock struct{ dir *os.File }

// acquire locks a job's directory. Whoever changes or removes a job takes unix.LOCK_EX;
// whoever only asks whether it runs takes unix.LOCK_SH, for a moment.
func acquire(dir string, how int) (lock, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return lock{}, err
	}
	if err = flock(int(f.Fd()), how); err == nil {
		err = stillAt(f, dir)
	}
	if err != nil {
		f.Close()
		return lock{}, err
	}
	return lock{f}, nil
}

func flock(fd, how int) error {
	for range 2000 {
		if err := unix.Flock(fd, how|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		// If the lock can be shared, only readers hold it, and they are worth waiting for.
		if how == unix.LOCK_SH || unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) != nil {
			break
		}
		if err := unix.Flock(fd, unix.LOCK_UN); err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
	return ErrRunning
}

// stillAt fails with fs.ErrNotExist if a sweep took the directory between its opening and its locking.
func stillAt(f *os.File, path string) error {
	opened, err := f.Stat()
	if err != nil {
		return err
	}
	current, err := os.Lstat(path)
	if err == nil && !os.SameFile(opened, current) {
		return fs.ErrNotExist
	}
	return err
}

// release unlocks before it closes, because a child between fork and exec shares the descriptor.
func (l lock) release() {
	_ = unix.Flock(int(l.dir.Fd()), unix.LOCK_UN)
	l.dir.Close()
}
