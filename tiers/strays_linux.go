package tiers

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"oz0/tiers/proc"

	"golang.org/x/sys/unix"
)

// markOf is the environment by which EndStrays knows a runtime. It does not reach the bundle's process.
func markOf(bundleDir string) []string { return []string{"OZ0_BUNDLE=" + bundleDir} }

// EndStrays ends what a runtime that was killed has left running for a bundle, which nothing else
// may be using. Helpers in sessions of their own are known by their arguments or their environment.
func EndStrays(bundleDir string) error {
	holds := func(pid int, file string, words ...string) bool {
		data := "\x00" + proc.Read(pid, file)
		return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(data, "\x00"+w+"\x00") })
	}
	marked := func(pid int) bool {
		return holds(pid, "cmdline", "--bundle="+bundleDir, "--bundle\x00"+bundleDir) || holds(pid, "environ", markOf(bundleDir)...)
	}
	return endProcesses(func(pid int) bool {
		group, err := syscall.Getpgid(pid)
		return err == nil && (marked(pid) || group != pid && marked(group))
	})
}

// endGroup kills a process group and waits for it.
func endGroup(group int) error {
	return endProcesses(func(pid int) bool {
		own, err := syscall.Getpgid(pid)
		return err == nil && own == group
	})
}

// endProcesses kills the processes that match, and returns when they and all in their PID namespaces are gone.
func endProcesses(match func(pid int) bool) error {
	deadline := time.Now().Add(killTime)
	for time.Now().Before(deadline) { // one may fork before it is killed
		found, err := living(match)
		if len(found) == 0 {
			return err
		}
		for _, fd := range found {
			_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
		}
		for _, fd := range found {
			exited(fd, time.Until(deadline))
			unix.Close(fd)
		}
	}
	return &Problem{Cause: "the session's processes do not die", Fix: "look for a file system that hangs"}
}

// living returns a descriptor for each process that matches, has not exited and is ours to kill.
func living(match func(pid int) bool) (found []int, err error) {
	pids, err := proc.All()
	for _, pid := range pids {
		if pid == os.Getpid() || !match(pid) {
			continue
		}
		fd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue
		}
		// Asked again, as the number may have passed to another process.
		if match(pid) && unix.PidfdSendSignal(fd, 0, nil, 0) == nil && !exited(fd, 0) {
			found = append(found, fd)
		} else {
			unix.Close(fd)
		}
	}
	return found, err
}

func exited(pidfd int, within time.Duration) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(max(0, within.Milliseconds())))
	return n > 0
}
