package sock

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// shorten gives use a name relative to dir, as an address holds only 103 bytes. It changes
// the directory of one thread, which then ends.
func shorten(dir *os.File, name string, use func(path string) error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := os.NewSyscallError("pthread_fchdir_np", unix.PthreadFchdir(int(dir.Fd())))
		if err == nil {
			err = use(name)
			_ = unix.PthreadFchdir(-1) // Go parks the main thread instead of ending it
		}
		done <- err
	}()
	return <-done
}
