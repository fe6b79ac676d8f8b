package bwrap

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"oz0/tiers/proc"

	"golang.org/x/sys/unix"
)

// remountReadOnly covers each path in the mount namespace of pid with a read-only mount of itself.
//
// That takes the capabilities that we have, as its owner, in the user namespace of those mounts.
// Only a process with one thread may join a user namespace, so a forked child does the work.
func remountReadOnly(pid int, paths []string) error {
	mounts, err := os.Open(proc.Path(pid, "ns/mnt"))
	if err != nil {
		return err
	}
	defer mounts.Close()
	user, err := unix.IoctlRetInt(int(mounts.Fd()), unix.NS_GET_USERNS)
	if err != nil {
		return os.NewSyscallError("NS_GET_USERNS", err)
	}
	defer unix.Close(user)
	job := &remountJob{
		user: uintptr(user), mounts: mounts.Fd(),
		how:  unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS},
		attr: unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY},
	}
	for _, path := range paths {
		p, err := syscall.BytePtrFromString(path)
		if err != nil {
			return err
		}
		job.paths = append(job.paths, p)
	}

	// The child has no Go runtime, so no signal handler may run in it.
	runtime.LockOSThread()
	all, saved := unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, unix.Sigset_t{}
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &saved)
	child, errno := job.fork()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &saved, nil)
	runtime.UnlockOSThread()
	if errno != 0 {
		return os.NewSyscallError("clone", errno)
	}
	process, _ := os.FindProcess(int(child))
	state, err := process.Wait()
	if err == nil && !state.Success() {
		err = fmt.Errorf("remounting %s read-only (needs Linux 5.12): %w", paths[0], syscall.Errno(state.ExitCode()))
	}
	return err
}

type remountJob struct {
	user, mounts uintptr
	paths        []*byte
	how          unix.OpenHow
	attr         unix.MountAttr
	empty        byte
}

// fork starts a child that makes raw system calls only, and exits with the first errno.
//
//go:nosplit
//go:norace
func (j *remountJob) fork() (uintptr, syscall.Errno) {
	child, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if child != 0 || errno != 0 {
		return child, errno
	}
	errno = j.run()
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, uintptr(errno), 0, 0, 0, 0, 0)
	}
}

//go:nosplit
//go:norace
func (j *remountJob) run() (errno syscall.Errno) {
	if _, _, errno = syscall.RawSyscall6(unix.SYS_SETNS, j.user, unix.CLONE_NEWUSER, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	if _, _, errno = syscall.RawSyscall6(unix.SYS_SETNS, j.mounts, unix.CLONE_NEWNS, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	empty := uintptr(unsafe.Pointer(&j.empty))
	for _, path := range j.paths {
		var target, tree uintptr
		// The path is absolute, so the directory descriptor is not looked at.
		if target, _, errno = syscall.RawSyscall6(unix.SYS_OPENAT2, 0, uintptr(unsafe.Pointer(path)), uintptr(unsafe.Pointer(&j.how)), unsafe.Sizeof(j.how), 0, 0); errno != 0 {
			return errno
		}
		if tree, _, errno = syscall.RawSyscall6(unix.SYS_OPEN_TREE, target, empty, unix.OPEN_TREE_CLONE|unix.AT_EMPTY_PATH, 0, 0, 0); errno != 0 {
			return errno
		}
		if _, _, errno = syscall.RawSyscall6(unix.SYS_MOUNT_SETATTR, tree, empty, unix.AT_EMPTY_PATH, uintptr(unsafe.Pointer(&j.attr)), unsafe.Sizeof(j.attr), 0); errno != 0 {
			return errno
		}
		if _, _, errno = syscall.RawSyscall6(unix.SYS_MOVE_MOUNT, tree, empty, target, empty, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH, 0); errno != 0 {
			return errno
		}
	}
	return 0
}
