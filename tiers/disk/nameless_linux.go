package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// Nameless returns an empty file that has no path. It is in memory, and can be sealed.
func Nameless() (*os.File, error) {
	fd, err := unix.MemfdCreate("oz0", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), "memfd"), nil
}
