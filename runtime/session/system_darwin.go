package session

import (
	"os"
	"path/filepath"
	"syscall"

	"oz0/tiers"
	"oz0/tiers/none"
)

// Tiers returns this system's tiers, the strongest first.
func Tiers() []tiers.Tier { return []tiers.Tier{none.Tier{}} }

// systemDirs are readable in every session, where they exist.
var systemDirs = []string{"/usr", "/bin", "/sbin", "/etc"}

func ptraceProblem(tiers.Tier) *tiers.Problem { return nil }

func socketPath(dir *os.File, name string) string { return filepath.Join(dir.Name(), name) }

func memoryOf(int) int64 { return 0 }

func flush(string) error { return syscall.Sync() }

func scratchFile() (*os.File, error) {
	f, err := os.CreateTemp("", "oz0-stdin")
	if err != nil {
		return nil, err
	}
	return f, os.Remove(f.Name())
}
