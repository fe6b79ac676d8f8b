package guest

import (
	"os"
	"unsafe"

	"oz0/tiers/proc"

	"golang.org/x/sys/unix"
)

// becomeInit puts our memory and descriptors out of the session's reach, and has orphans come to us.
func becomeInit() error {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	// Whatever the node's caller left open is none of the session's business.
	if err := unix.CloseRange(controlFD, ^uint(0)>>32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return os.NewSyscallError("close_range (needs Linux 5.11)", err)
	}
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

// dropSignals relies on the kernel where it can, which spares two threads: process 1 gets no signal
// that it has no handler for.
func dropSignals() {
	if os.Getpid() != 1 {
		catchSignals()
		return
	}
	var byDefault [4]uint64 // a struct sigaction
	for _, sig := range fatal {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig.(unix.Signal)), uintptr(unsafe.Pointer(&byDefault)), 0, 8, 0, 0)
	}
}

func killDescendants(map[int]*child) {
	if os.Getpid() == 1 {
		_ = unix.Kill(-1, unix.SIGKILL)
		return
	}
	for _, pid := range proc.Children()[os.Getpid()] {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
}
