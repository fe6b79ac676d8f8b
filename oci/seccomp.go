package oci

import (
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Linux's numbers, the same on amd64 and arm64. They stand here because the spec is also built on macOS.
const (
	enosys = 38

	afUnix, afInet, afInet6, afNetlink = 1, 2, 10, 16
	protoUDP, protoICMPv6              = 17, 58

	tiocsti, tioclinux = 0x5412, 0x541c

	cloneNewTime = 0x80       // for unshare; clone keeps the exit signal there
	cloneNewAny  = 0x7e020000 // mount, cgroup, UTS, IPC, user, PID and network namespaces
)

// allowed holds the calls that any session may make with any arguments. The rest fail with EPERM:
// among them mounts, setns, bpf, keyrings, io_uring, perf, userfaultfd, modules and file handles.
var allowed = [...]struct{ why, calls string }{
	{"files", `access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat
		faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync flock
		fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 lchown link linkat lseek lstat mkdir
		mkdirat mknod mknodat newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev
		pwritev2 read readahead readlink readlinkat readv rename renameat renameat2 rmdir sendfile splice stat
		statfs statx symlink symlinkat sync sync_file_range syncfs tee truncate umask unlink unlinkat utime
		utimensat utimes vmsplice write writev`},
	{"extended attributes, for cp -a and tar", `fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr
		listxattr llistxattr lremovexattr lsetxattr removexattr setxattr`},
	{"waiting and watching", `epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd
		eventfd2 inotify_add_watch inotify_init inotify_init1 inotify_rm_watch poll ppoll pselect6 select`},
	{"native AIO, for MySQL", `io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit`},
	{"memory", `brk madvise membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect mremap mseal
		msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect`},
	{"the JVM and BLAS ask about NUMA", `get_mempolicy`},
	{"processes and threads", `arch_prctl execve execveat exit exit_group fork futex futex_waitv
		get_robust_list getcpu getpgid getpgrp getpid getppid getpriority getrlimit getrusage getsid gettid
		ioprio_get ioprio_set pidfd_open prctl prlimit64 restart_syscall rseq sched_get_priority_max
		sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler
		sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield
		set_robust_list set_tid_address setpgid setpriority setrlimit setsid vfork wait4 waitid`},
	{"identity: with one mapped ID and no capability these change nothing", `capget capset getegid geteuid
		getgid getgroups getresgid getresuid getuid setfsgid setfsuid setgid setgroups setregid setresgid
		setresuid setreuid setuid`},
	{"a program may confine itself further", `landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp`},
	{"signals", `kill pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo
		rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd signalfd4 tgkill tkill`},
	{"time", `alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep setitimer time
		timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime
		timerfd_settime times`},
	{"sockets that exist already", `accept accept4 bind connect getpeername getsockname getsockopt listen
		recvfrom recvmmsg recvmsg sendmmsg sendmsg sendto setsockopt shutdown`},
	{"IPC in the session's own namespace, for PostgreSQL", `mq_getsetattr mq_notify mq_open mq_timedreceive
		mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget`},
	{"the machine", `getrandom sysinfo uname`},
}

// absent holds calls that fail as on an older kernel, which sends programs to their fallback.
// clone3 keeps its flags in memory, where a filter cannot see them.
const absent = `cachestat clone3 futex_requeue futex_wait futex_wake getxattrat listmount listxattrat
	map_shadow_stack removexattrat setxattrat statmount`

// Seccomp is the one profile of every session. ptrace adds the calls that tracers need.
func Seccomp(ptrace bool) *specs.LinuxSeccomp {
	var names []string
	for _, group := range allowed {
		names = append(names, strings.Fields(group.calls)...)
	}
	rules := []specs.LinuxSyscall{
		{Names: names, Action: specs.ActAllow},
		{Names: strings.Fields(absent), Action: specs.ActErrno, ErrnoRet: new(uint(enosys))},
		allow("clone", masked(0, cloneNewAny, 0)),
		allow("unshare", masked(0, cloneNewAny|cloneNewTime, 0)),
		// Debuggers and sanitizers switch address randomisation off; all ones only reads.
		allow("personality", masked(0, 0xffffffff&^0x60008, 0)),
		allow("personality", masked(0, 0xffffffff, 0xffffffff)),
		allow("socketpair", equal(0, afUnix)),
		allow("socket", equal(0, afUnix)),
		// Routing alone, which getifaddrs reads.
		allow("socket", equal(0, afNetlink), equal(2, 0)),
		allow("socket", equal(0, afInet6), equal(2, protoICMPv6)),
	}
	for _, family := range []uint64{afInet, afInet6} {
		// SCTP, DCCP, MPTCP and the like have higher numbers.
		rules = append(rules, allow("socket", equal(0, family), specs.LinuxSeccompArg{Index: 2, Value: protoUDP, Op: specs.OpLessEqual}))
	}
	// The kernel ignores a request's high bits, so these two do as well. On our tiers the first rule
	// that matches decides. runc drops them for repeating the default, and has only the ranges.
	for _, request := range []uint32{tiocsti, tioclinux} {
		rules = append(rules, specs.LinuxSyscall{Names: []string{"ioctl"}, Action: specs.ActErrno, Args: []specs.LinuxSeccompArg{masked(1, 0xffffffff, request)}})
	}
	rules = append(rules,
		allow("ioctl", specs.LinuxSeccompArg{Index: 1, Value: tiocsti, Op: specs.OpLessThan}),
		allow("ioctl", equal(1, tiocsti+1)),
		allow("ioctl", masked(1, 0xfffffffc, tiocsti+2)),
		allow("ioctl", masked(1, 0xfffffffc, tiocsti+6)),
		allow("ioctl", specs.LinuxSeccompArg{Index: 1, Value: tioclinux, Op: specs.OpGreaterThan}),
	)
	if ptrace {
		rules = append(rules, specs.LinuxSyscall{Names: []string{"ptrace", "process_vm_readv", "process_vm_writev"}, Action: specs.ActAllow})
	}
	// With no architectures listed, only the native ABI passes.
	return &specs.LinuxSeccomp{DefaultAction: specs.ActErrno, Syscalls: rules}
}

// AllowsPtrace reports whether a spec's profile has a rule that allows tracing.
func AllowsPtrace(spec *specs.Spec) bool {
	return spec.Linux != nil && spec.Linux.Seccomp != nil && slices.ContainsFunc(spec.Linux.Seccomp.Syscalls, func(rule specs.LinuxSyscall) bool {
		return rule.Action == specs.ActAllow && slices.Contains(rule.Names, "ptrace")
	})
}

func allow(name string, args ...specs.LinuxSeccompArg) specs.LinuxSyscall {
	return specs.LinuxSyscall{Names: []string{name}, Action: specs.ActAllow, Args: args}
}

func equal(index uint, value uint64) specs.LinuxSeccompArg {
	return specs.LinuxSeccompArg{Index: index, Value: value, Op: specs.OpEqualTo}
}

func masked(index uint, mask, value uint32) specs.LinuxSeccompArg {
	return specs.LinuxSeccompArg{Index: index, Value: uint64(mask), ValueTwo: uint64(value), Op: specs.OpMaskedEqual}
}
