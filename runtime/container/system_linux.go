package container

import (
	"os"

	"golang.org/x/sys/unix"

	"oz0/bwrap"
)

func dispatchTiers() { bwrap.Dispatch() }

func adoptOrphans() error {
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}
