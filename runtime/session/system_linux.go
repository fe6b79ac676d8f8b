package session

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"oz0/bwrap"
	"oz0/tiers"
	"oz0/tiers/gvisor"
	"oz0/tiers/none"
)

// Tiers returns this system's tiers, the strongest first.
func Tiers() []tiers.Tier { return []tiers.Tier{gvisor.Tier{}, bwrap.Tier{}, none.Tier{}} }

// systemDirs are readable in every session, where they exist.
var systemDirs = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc",
	"/nix/store", "/run/current-system", "/gnu/store", "/var/lib/ca-certificates",
}

// ptraceProblem says why a session on tier could trace more than its own descendants.
func ptraceProblem(tier tiers.Tier) *tiers.Problem {
	if tier.Features().Has(tiers.OwnKernel) {
		return nil // gVisor's own ptrace_scope is 1
	}
	const orGVisor = ", or use the gvisor tier"
	data, err := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	if err != nil {
		return &tiers.Problem{Cause: "this kernel has no Yama, so kernel.yama.ptrace_scope counts as 0", Fix: "boot a kernel with Yama" + orGVisor}
	}
	if scope, _ := strconv.Atoi(strings.TrimSpace(string(data))); scope < 1 {
		return &tiers.Problem{Cause: "kernel.yama.ptrace_scope is 0", Fix: "run: sudo sysctl -w kernel.yama.ptrace_scope=1" + orGVisor}
	}
	return nil
}

// atSocket goes through the open directory, as a socket's address holds only 107 bytes.
func atSocket(dir *os.File, name string, use func(path string) error) error {
	return use("/proc/self/fd/" + strconv.Itoa(int(dir.Fd())) + "/" + name)
}

// memoryOf is the proportional set size, in bytes, of a process and all below it.
func memoryOf(pid int) (total int64) {
	children := map[string][]string{}
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		data, _ := os.ReadFile(path)
		if fields := strings.Fields(string(data[strings.LastIndexByte(string(data), ')')+1:])); len(fields) > 1 {
			children[fields[1]] = append(children[fields[1]], filepath.Base(filepath.Dir(path)))
		}
	}
	for queue := []string{strconv.Itoa(pid)}; len(queue) > 0; queue = queue[1:] {
		data, _ := os.ReadFile("/proc/" + queue[0] + "/smaps_rollup")
		if _, rest, ok := strings.Cut(string(data), "\nPss:"); ok {
			kib, _ := strconv.ParseInt(strings.Fields(rest)[0], 10, 64)
			total += kib << 10
		}
		queue = append(queue, children[queue[0]]...)
		delete(children, queue[0])
	}
	return total
}

// flush puts a tree's files on disk, so that a power cut leaves none empty.
func flush(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}

func scratchFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("stdin", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), "stdin"), nil
}
