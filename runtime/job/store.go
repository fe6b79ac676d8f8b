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

	"oz0/tiers/disk"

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

// acquire locks a job's directory. Whoever changes or removes a job takes unix.LOCK_EX;
// whoever only asks whether it runs takes unix.LOCK_SH, for a moment.
func acquire(dir string, how int) (disk.Held, error) {
	try := func(how int) (disk.Held, error) {
		return disk.Lock(dir, unix.O_DIRECTORY|unix.O_NOFOLLOW, how|unix.LOCK_NB)
	}
	for range 2000 {
		if held, err := try(how); !errors.Is(err, unix.EWOULDBLOCK) {
			return held, err
		}
		// If the lock can be shared, only readers hold it, and they are worth waiting for.
		shared, err := try(unix.LOCK_SH)
		if errors.Is(err, unix.EWOULDBLOCK) {
			break
		} else if err == nil {
			shared.Close()
		}
		time.Sleep(time.Millisecond)
	}
	return disk.Held{}, ErrRunning
}
