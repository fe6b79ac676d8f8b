package job

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"oz0/runtime/agent"
	"oz0/runtime/node"
	"oz0/tiers/disk"
)

// removedPrefix marks a directory that is no longer a job, and that any sweep may finish off.
const removedPrefix = ".removed-"

// KeepFor returns the period that holds for an agent: the tenant's override, or else its own.
func KeepFor(tenant *node.Tenant, name string, own agent.Period) agent.Period {
	return cmp.Or(tenant.Agents[name].KeepFor, own)
}

// keptUntil returns when a job may go. An erasure ends the tenant's retention, never the agent's period.
func keptUntil(r *Record, tenant *node.Tenant, erasing bool) time.Time {
	var period time.Duration
	if r.Agent != nil {
		period = KeepFor(tenant, r.Agent.Name, r.Agent.KeepFor).Duration()
	}
	if !erasing {
		period = max(period, tenant.Retention.Duration())
	}
	return r.Started.Add(period)
}

// Swept counts what a sweep did.
type Swept struct {
	Removed int `json:"removed"` // past their retention
	Erased  int `json:"erased"`  // deferred erasures that came due
	Kept    int `json:"kept"`
}

// Sweep removes every job that is neither running nor within its time, and closes lost ones.
// With dryRun it only counts. A job that cannot be read is kept, and named in the error.
func (s *Store) Sweep(tenant *node.Tenant, dryRun bool) (Swept, error) {
	if tenant.Retention == "" {
		return Swept{}, errors.New("the tenant has no retention, so nothing is swept")
	}
	var mu sync.Mutex
	var swept Swept
	err := s.scan(func(name string) error {
		dir := s.path(name)
		if strings.HasPrefix(name, removedPrefix) && !dryRun {
			return disk.RemoveTree(dir)
		} else if CheckID(name) != nil {
			return nil
		}
		r, err := readRecord(dir)
		if errors.Is(err, fs.ErrNotExist) && !dryRun {
			return s.removeUnstarted(dir)
		} else if err != nil {
			return err
		}
		erasing := erasurePending(dir)
		gone, err := s.removeIfDue(dir, r, tenant, erasing, dryRun)
		if err == nil && !gone && !dryRun {
			err = s.settle(dir, r)
		}
		mu.Lock()
		defer mu.Unlock()
		switch {
		case !gone:
			swept.Kept++
		case erasing:
			swept.Erased++
		default:
			swept.Removed++
		}
		return err
	})
	return swept, err
}

// removeIfDue decides again under the lock, since a rerun may have lengthened the job's period.
func (s *Store) removeIfDue(dir string, r *Record, tenant *node.Tenant, erasing, dryRun bool) (gone bool, err error) {
	due := func() bool {
		until := keptUntil(r, tenant, erasing)
		return until.Equal(r.Started) || !s.Now().Before(until)
	}
	if !due() {
		return false, nil
	}
	held, err := acquire(dir, unix.LOCK_EX)
	if errors.Is(err, ErrRunning) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer held.Close()
	subject := r.Subject
	if r, err = readRecord(dir); err != nil || !due() || r.Subject != subject {
		return false, err
	}
	if dryRun {
		return true, nil
	}
	if err = r.Last().removeScratch(); err == nil {
		err = s.discard(dir)
	}
	return err == nil, err
}

// discard takes a locked job out of the store in one step, so a crash leaves no half of one.
func (s *Store) discard(dir string) error {
	removed := s.path(removedPrefix + rand.Text())
	if err := unix.Rename(dir, removed); err != nil {
		return &fs.PathError{Op: "remove", Path: dir, Err: err}
	}
	return disk.RemoveTree(removed)
}

// removeUnstarted removes what a start left that died before it wrote its record.
func (s *Store) removeUnstarted(dir string) error {
	if info, err := os.Lstat(dir); err != nil || s.Now().Sub(info.ModTime()) < time.Hour {
		return err
	}
	held, err := acquire(dir, unix.LOCK_EX)
	if errors.Is(err, ErrRunning) {
		return nil
	} else if err != nil {
		return err
	}
	defer held.Close()
	names, err := held.Readdirnames(16)
	if slices.Contains(names, recordFile) {
		return nil
	}
	if slices.ContainsFunc(names, func(name string) bool { return !strings.HasPrefix(name, disk.TempPrefix) }) {
		return errors.New(filepath.Join(dir, recordFile) + " is missing: restore it, or remove the job's directory")
	}
	if len(names) == 0 && !errors.Is(err, io.EOF) {
		return err
	}
	return s.discard(dir)
}
