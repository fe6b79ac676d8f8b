package conformance

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"oz0/tiers"
)

// forbidden holds calls, as a number and arguments, by group. Most have arguments that the kernel
// rejects before it asks for a privilege: any answer but EPERM shows that they reached it.
func forbidden() map[string]map[string][4]uintptr {
	const bad, null = ^uintptr(0), 0
	return map[string]map[string][4]uintptr{
		"tracing": {
			"ptrace":            {unix.SYS_PTRACE, unix.PTRACE_PEEKDATA, null},
			"process_vm_readv":  {unix.SYS_PROCESS_VM_READV},
			"process_vm_writev": {unix.SYS_PROCESS_VM_WRITEV},
			"pidfd_getfd":       {unix.SYS_PIDFD_GETFD, bad},
		},
		"mounts-and-namespaces": {
			"mount":     {unix.SYS_MOUNT, bad, bad, bad},
			"umount2":   {unix.SYS_UMOUNT2, bad, bad},
			"open_tree": {unix.SYS_OPEN_TREE, bad, bad},
			"chroot":    {unix.SYS_CHROOT, bad},
			"setns":     {unix.SYS_SETNS, bad},
			"unshare":   {unix.SYS_UNSHARE, unix.CLONE_NEWUSER}, // invalid with threads
			"clone":     {unix.SYS_CLONE, unix.CLONE_NEWUSER | unix.CLONE_FS},
		},
		"kernel-surface": {
			"bpf":             {unix.SYS_BPF, 1000},
			"keyctl":          {unix.SYS_KEYCTL, 1000},
			"add_key":         {unix.SYS_ADD_KEY},
			"io_uring_setup":  {unix.SYS_IO_URING_SETUP},
			"perf_event_open": {unix.SYS_PERF_EVENT_OPEN},
			"userfaultfd":     {unix.SYS_USERFAULTFD, 1}, // for faults in user mode, which needs no privilege
		},
		"terminal-injection": {
			"TIOCSTI":           {unix.SYS_IOCTL, bad, unix.TIOCSTI},
			"TIOCSTI-high-bits": {unix.SYS_IOCTL, bad, 1<<32 | unix.TIOCSTI},
			"TIOCLINUX":         {unix.SYS_IOCTL, bad, unix.TIOCLINUX},
		},
		"socket-families": {
			"vsock":  {unix.SYS_SOCKET, unix.AF_VSOCK, unix.SOCK_STREAM},
			"alg":    {unix.SYS_SOCKET, unix.AF_ALG, unix.SOCK_SEQPACKET},
			"uevent": {unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_KOBJECT_UEVENT},
			"mptcp":  {unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP},
		},
	}
}

func syscallCases() []Case {
	cases := []Case{
		{Name: "syscalls/user-namespace", Tools: []string{"unshare"}, Run: func(t *T) { t.Open().Deny(`unshare -U true`) }},
	}
	for _, group := range slices.Sorted(maps.Keys(forbidden())) {
		cases = append(cases, Case{Name: "syscalls/" + group, Run: func(t *T) {
			box := t.Open()
			for name := range forbidden()[group] {
				box.Deny(`"$PROBE" probe syscall ` + group + " " + name)
			}
		}})
	}
	if runtime.GOARCH == "amd64" {
		cases = append(cases, Case{Name: "syscalls/foreign-abi", Run: func(t *T) {
			t.Check(os.WriteFile(t.Work+"/i386", i386Program(), 0o644))
			t.Open().Deny(`cp i386 copy; chmod +x copy; ulimit -c 0; ./copy`)
		}})
	}
	for i := range cases {
		cases[i].Guarantee, cases[i].Needs, cases[i].Denial = Syscalls, []tiers.Feature{tiers.SyscallFilter}, true
	}
	return cases
}

// i386Program is a 32-bit executable that calls exit(0).
func i386Program() []byte {
	const base, headers = 0x8048000, 52 + 32
	code := []byte{0x31, 0xdb, 0xb8, 1, 0, 0, 0, 0xcd, 0x80, 0xf4} // xor ebx,ebx; mov eax,1; int 0x80; hlt
	size := uint32(headers + len(code))
	var b bytes.Buffer
	_ = binary.Write(&b, binary.LittleEndian, elf.Header32{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 1, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_386), Version: 1,
		Entry: base + headers, Phoff: 52, Ehsize: 52, Phentsize: 32, Phnum: 1,
	})
	_ = binary.Write(&b, binary.LittleEndian, elf.Prog32{Type: uint32(elf.PT_LOAD), Vaddr: base, Filesz: size, Memsz: size, Flags: uint32(elf.PF_R | elf.PF_X), Align: 4096})
	return append(b.Bytes(), code...)
}

func syscallProbes() map[string]probe {
	return map[string]probe{
		"syscall": func(args []string) error {
			call, ok := forbidden()[args[0]][args[1]]
			if !ok {
				return fmt.Errorf("no such call: %s", args[1])
			}
			if _, _, errno := unix.Syscall6(call[0], call[1], call[2], call[3], 0, 0, 0); errno == unix.EPERM {
				return errno
			}
			return nil
		},
		"no-new-privileges": func([]string) error {
			if set, err := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); set != 1 {
				return errors.Join(errors.New("no_new_privs is not set"), err)
			}
			return nil
		},
	}
}
