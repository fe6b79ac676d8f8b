package tiers

import (
	"path/filepath"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Respell returns an absolute path as the kernel spells it: without links or /System/Volumes/Data,
// and in the case and Unicode form that the disk has. What does not exist yet stays as it is.
func Respell(path string) string {
	if spelt, ok := kernelPath(path); ok {
		return spelt
	}
	if dir := filepath.Dir(path); dir != path {
		return filepath.Join(Respell(dir), filepath.Base(path))
	}
	return path
}

func kernelPath(path string) (string, bool) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return "", false
	}
	// Opening anything else may have an effect, and a file with several names may answer with another.
	if kind := stat.Mode & unix.S_IFMT; kind != unix.S_IFDIR && (kind != unix.S_IFREG || stat.Nlink != 1) {
		return "", false
	}
	fd, err := unix.Open(path, unix.O_EVTONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", false
	}
	defer unix.Close(fd)
	var pins runtime.Pinner
	defer pins.Unpin()
	buffer := new([unix.PathMax]byte)
	pins.Pin(buffer)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_GETPATH, int(uintptr(unsafe.Pointer(buffer))))
	return unix.ByteSliceToString(buffer[:]), err == nil
}
