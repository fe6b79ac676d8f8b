package guest

import (
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// becomeInit closes whatever the node's caller left open, as Seatbelt does not judge an open descriptor.
// Go's own are all marked close-on-exec.
func becomeInit() error {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	for _, name := range names {
		fd, _ := strconv.Atoi(name)
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > controlFD && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
	return err
}

func dropSignals() { catchSignals() }

// killDescendants reaches only the commands' own groups, as macOS hands orphans to launchd. The
// Seatbelt launcher finds the rest.
func killDescendants(commands map[int]*child) {
	for pid := range commands {
		_ = syscall.Kill(-pid, syscall.SIGKILL)
	}
}
