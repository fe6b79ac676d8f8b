package disk

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// chmodDirAt goes through a descriptor, because fchmodat follows links before Linux 6.6.
func chmodDirAt(parent int, name string) error {
	fd, err := unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), 0o700)
}
