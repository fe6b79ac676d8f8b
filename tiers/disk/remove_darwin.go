package disk

import "golang.org/x/sys/unix"

func chmodDirAt(parent int, name string) error {
	return unix.Fchmodat(parent, name, 0o700, unix.AT_SYMLINK_NOFOLLOW)
}
