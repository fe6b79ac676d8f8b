package job

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"

	"oz0/tiers/disk"
)

const scratchPrefix = "oz0-job-"

// NewScratch makes a private directory for files that a session has to see, and that therefore
// cannot be in the data directory.
func NewScratch() (string, error) {
	parent, err := filepath.Abs(os.TempDir())
	if err == nil {
		parent, err = filepath.EvalSymlinks(parent)
	}
	if err != nil {
		return "", err
	}
	dir := filepath.Join(parent, scratchPrefix+rand.Text())
	return dir, os.Mkdir(dir, 0o700)
}

func (r *Run) removeScratch() error {
	if !strings.HasPrefix(filepath.Base(r.Scratch), scratchPrefix) {
		return nil
	}
	return disk.RemoveTree(r.Scratch)
}
