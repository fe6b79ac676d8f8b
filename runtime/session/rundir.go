package session

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"oz0/runtime/protect"
	"oz0/tiers"
	"oz0/tiers/disk"
)

// A session keeps all that ends with it in run/JOB, which it holds locked. The lock dies with its
// process, so an unlocked directory is one to clean up.
const (
	journalName = "stand-ins"
	bundleName  = "bundle"
	socketName  = "control"
)

func (n *Node) runDir(id string) string { return filepath.Join(n.dataDir, "run", id) }

func (n *Node) claimRunDir(id string) (disk.Held, error) {
	path := n.runDir(id)
	// Another command's sweep may hold the lock for a while, or take the new directory away.
	for deadline := time.Now().Add(bootTime); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		mkdirErr := os.Mkdir(path, 0o700)
		if mkdirErr != nil && !errors.Is(mkdirErr, fs.ErrExist) {
			return disk.Held{}, mkdirErr
		}
		dir, err := disk.LockDir(path, syscall.LOCK_EX|syscall.LOCK_NB)
		switch {
		case err == nil && mkdirErr == nil:
			return dir, nil
		case err == nil:
			err = removeRunDir(dir)
		case errors.Is(err, syscall.EWOULDBLOCK) && n.answers(id):
			deadline = time.Time{}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EWOULDBLOCK) {
			return disk.Held{}, err
		}
	}
	return disk.Held{}, fmt.Errorf("job %s is %w", id, ErrRunning)
}

// answers reports whether a job's session is listening, which a sweep is not.
func (n *Node) answers(id string) bool {
	channel, err := (&Remote{n, id}).call(request{Op: opStatus})
	if err == nil {
		channel.Close()
	}
	return err == nil
}

// removeRunDir clears up after a session that did not, and releases the lock.
func removeRunDir(dir disk.Held) error {
	defer dir.Close()
	// First, as a process that still ran would find its paths unprotected.
	if bundle := filepath.Join(dir.Name(), bundleName); exists(bundle) {
		if err := tiers.EndStrays(bundle); err != nil {
			return err
		}
	}
	if err := protect.Recover(filepath.Join(dir.Name(), journalName)); err != nil {
		return err
	}
	return disk.RemoveTree(dir.Name())
}

// Sweep cleans up after the sessions whose process died. Open does that too.
func Sweep(dataDir string, log hclog.Logger) error {
	// A runtime knows its bundle by a path without links.
	if resolved, err := canonical(dataDir); err == nil {
		dataDir = resolved
	}
	return sweep(dataDir, log)
}

func sweep(dataDir string, log hclog.Logger) error {
	runs, err := os.ReadDir(filepath.Join(dataDir, "run"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := tiers.SweepCgroups(dataDir); err != nil {
		log.Warn("cannot remove the cgroup of a session that died", "error", err)
	}
	for _, run := range runs {
		if dir, err := disk.LockDir(filepath.Join(dataDir, "run", run.Name()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			log.Debug("cleaning up after a session that died", "job", run.Name())
			if err := removeRunDir(dir); err != nil {
				log.Warn("cannot clean up after a session that died", "job", run.Name(), "error", err)
			}
		}
	}
	return nil
}
