package bwrap

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"syscall"
	"unsafe"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"oz0/oci"
)

// mask has a bit for each capability.
func mask(names []string) (bits uint64) {
	for number, name := range oci.Capabilities() {
		if slices.Contains(names, name) {
			bits |= 1 << number
		}
	}
	return bits
}

// lastCapability is the highest that this kernel knows.
func lastCapability() (number uintptr) {
	for unix.Prctl(unix.PR_CAPBSET_READ, number+1, 0, 0, 0) == nil {
		number++
	}
	return number
}

// becomeUser gives this thread the process's IDs and capabilities.
func becomeUser(p *specs.Process, filtered bool) error {
	c := cmp.Or(p.Capabilities, &specs.LinuxCapabilities{})
	bounding, effective, permitted, inheritable := mask(c.Bounding), mask(c.Effective), mask(c.Permitted), mask(c.Inheritable)
	for number, name := range oci.Capabilities() {
		if held, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, uintptr(number), 0, 0, 0); held != 1 && (bounding|permitted)&(1<<number) != 0 {
			return fmt.Errorf("process.capabilities: the caller itself lacks %s; remove it from the spec", name)
		}
	}
	if filtered && !p.NoNewPrivileges {
		// Loading the filter then takes this. The exec computes both sets anew, without it.
		effective, permitted = effective|1<<unix.CAP_SYS_ADMIN, permitted|1<<unix.CAP_SYS_ADMIN
	}
	for number := range lastCapability() + 1 {
		if bounding&(1<<number) == 0 {
			if err := unix.Prctl(unix.PR_CAPBSET_DROP, number, 0, 0, 0); err != nil {
				return os.NewSyscallError("dropping a capability", err)
			}
		}
	}
	if err := setIDs(p.User); err != nil {
		return fmt.Errorf("process.user: %w; map its IDs", err)
	}
	var data [2]unix.CapUserData
	for i := range data {
		data[i] = unix.CapUserData{Effective: uint32(effective >> (32 * i)), Permitted: uint32(permitted >> (32 * i)), Inheritable: uint32(inheritable >> (32 * i))}
	}
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0]); err != nil {
		return fmt.Errorf("process.capabilities: %w; keep effective within permitted, and inheritable within bounding", err)
	}
	ambient := mask(c.Ambient) & inheritable & mask(c.Permitted)
	for number := range uintptr(64) {
		if ambient&(1<<number) != 0 {
			if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, number, 0, 0); err != nil {
				return fmt.Errorf("process.capabilities.ambient: %w", err)
			}
		}
	}
	if p.NoNewPrivileges {
		return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	}
	return nil
}

// setIDs changes this thread alone, and keeps its permitted capabilities.
func setIDs(user specs.User) error {
	if err := unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0); err != nil {
		return err
	}
	// A user namespace that an ordinary user made cannot give up its groups.
	if policy, _ := os.ReadFile("/proc/self/setgroups"); string(policy) != "deny\n" {
		groups := user.AdditionalGids
		if _, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(unsafe.SliceData(groups))), 0); errno != 0 {
			return os.NewSyscallError("setgroups", errno)
		}
	}
	for _, call := range [][2]uintptr{{unix.SYS_SETRESGID, uintptr(user.GID)}, {unix.SYS_SETRESUID, uintptr(user.UID)}} {
		if call[1] == 1<<32-1 { // which would mean "as it is"
			return unix.EINVAL
		}
		if _, _, errno := unix.RawSyscall(call[0], call[1], call[1], call[1]); errno != 0 {
			return errno
		}
	}
	return nil
}

// execConfined sets the limits, loads the filter and runs the program. Nothing is allocated in
// between, as the Go runtime might not survive either.
func execConfined(program string, p *specs.Process, filter []byte) error {
	path, pathErr := syscall.BytePtrFromString(program)
	args, argsErr := syscall.SlicePtrFromStrings(p.Args)
	env, envErr := syscall.SlicePtrFromStrings(p.Env)
	if err := cmp.Or(pathErr, argsErr, envErr); err != nil {
		return err
	}
	names := oci.Rlimits()
	fprog := &unix.SockFprog{Len: uint16(len(filter) / unix.SizeofSockFilter), Filter: (*unix.SockFilter)(unsafe.Pointer(unsafe.SliceData(filter)))}
	for _, limit := range p.Rlimits {
		if err := unix.Prlimit(0, slices.Index(names, limit.Type), &unix.Rlimit{Cur: limit.Soft, Max: limit.Hard}, nil); err != nil {
			return fmt.Errorf("process.rlimits: %s: %w", limit.Type, err)
		}
	}
	if filter != nil {
		if _, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(fprog))); errno != 0 {
			return fmt.Errorf("linux.seccomp: loading the filter: %w", errno)
		}
	}
	_, _, errno := unix.RawSyscall(unix.SYS_EXECVE, uintptr(unsafe.Pointer(path)), uintptr(unsafe.Pointer(&args[0])), uintptr(unsafe.Pointer(&env[0])))
	return fmt.Errorf("process.args: running %s: %w", program, errno)
}
