package seatbelt

import (
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

//go:cgo_import_dynamic libc_sandbox_check sandbox_check "/usr/lib/libSystem.B.dylib"
//go:cgo_import_dynamic libc_proc_pid_rusage proc_pid_rusage "/usr/lib/libSystem.B.dylib"

// The functions' addresses, set in kernel_darwin.s.
var sandboxCheck, procPidRusage uintptr

// callC is how golang.org/x/sys calls libSystem without cgo. What its arguments point to must be pinned.
//
//go:linkname callC syscall.syscall9
func callC(fn, a1, a2, a3, a4, a5, a6, a7, a8, a9 uintptr) (r1, r2 uintptr, err syscall.Errno)

func pinned[T any](pins *runtime.Pinner, p *T) uintptr {
	pins.Pin(p)
	return uintptr(unsafe.Pointer(p))
}

// xnu implements kernel.
type xnu struct{}

func ownProcesses() ([]unix.KinfoProc, error) {
	return unix.SysctlKinfoProcSlice("kern.proc.uid", os.Geteuid())
}

func (xnu) processes() ([]identity, error) {
	listed, err := ownProcesses()
	var all []identity
	for i := range listed {
		all = append(all, identity{int(listed[i].Proc.P_pid), listed[i].Proc.P_starttime.Nano()})
	}
	return all, err
}

func (xnu) lookup(pid int, name string) (bool, error) {
	const globalName, unlogged = 2, 0x40000000
	var pins runtime.Pinner
	defer pins.Unpin()
	operation, service := pinned(&pins, &[]byte("mach-lookup\x00")[0]), pinned(&pins, &[]byte(name + "\x00")[0])
	// The name is a variadic argument: amd64 reads it from the fourth register, and arm64 from the
	// stack, where the ninth argument goes.
	denied, _, errno := callC(sandboxCheck, uintptr(pid), operation, globalName|unlogged, service, 0, 0, 0, 0, service)
	if int32(denied) < 0 {
		return false, os.NewSyscallError("sandbox_check", errno)
	}
	return int32(denied) == 0, nil
}

func (xnu) kill(pid int) { _ = unix.Kill(pid, unix.SIGKILL) }

// Footprint is the memory, in bytes, that macOS charges to a process and all below it.
func Footprint(pid int) (total int64) {
	listed, _ := ownProcesses() // without the list, the process alone is counted
	children := map[int][]int{}
	for i := range listed {
		parent := int(listed[i].Eproc.Ppid)
		children[parent] = append(children[parent], int(listed[i].Proc.P_pid))
	}
	var pins runtime.Pinner
	defer pins.Unpin()
	var usage struct { // rusage_info_v0
		_         [9]uint64
		footprint int64
		_         [2]uint64
	}
	address := pinned(&pins, &usage)
	for queue := []int{pid}; len(queue) > 0; queue = queue[1:] {
		if _, _, errno := callC(procPidRusage, uintptr(queue[0]), 0, address, 0, 0, 0, 0, 0, 0); errno == 0 {
			total += usage.footprint
		}
		queue = append(queue, children[queue[0]]...)
		delete(children, queue[0])
	}
	return total
}
