package protect

import (
	"errors"

	"golang.org/x/sys/unix"
)

// linkFree has the kernel walk the whole path in one call. Most paths hold no link.
func linkFree(path string) bool {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err == nil {
		unix.Close(fd)
	}
	return err == nil || errors.Is(err, unix.ENOENT)
}
