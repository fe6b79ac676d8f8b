package session

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"oz0/bwrap"
	"oz0/tiers"
	"oz0/tiers/gvisor"
	"oz0/tiers/none"
	"oz0/tiers/proc"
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

// memoryOf is the proportional set size, in bytes, of a process and all below it.
func memoryOf(pid int) int64 { return proc.Memory(proc.Tree(pid)) }

// flush puts a tree's files on disk, so that a power cut leaves none empty.
func flush(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}
