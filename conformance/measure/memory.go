package measure

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Memory is a trial of the proportional set size of the sandbox's processes on the host. Given
// programs, it counts only the processes that run one of them.
func (i *Idle) Memory(only ...string) Trial {
	return func(context.Context) (float64, error) {
		dirs, _ := filepath.Glob("/proc/[0-9]*")
		parents := map[int]int{}
		for _, dir := range dirs {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			parents[pid] = field(dir+"/status", "PPid")
		}
		total := 0
		for pid := range parents {
			ancestor := pid
			for depth := 0; depth < len(parents) && ancestor != 0 && ancestor != i.cmd.Process.Pid; depth++ {
				ancestor = parents[ancestor]
			}
			dir := "/proc/" + strconv.Itoa(pid)
			if ancestor != i.cmd.Process.Pid {
				continue
			}
			program, _ := os.Stat(dir + "/exe")
			runs := func(path string) bool { wanted, _ := os.Stat(path); return os.SameFile(program, wanted) }
			if len(only) == 0 || slices.ContainsFunc(only, runs) {
				total += field(dir+"/smaps_rollup", "Pss") << 10
			}
		}
		if total == 0 {
			return 0, fmt.Errorf("this system does not tell a process's memory in /proc/%d/smaps_rollup", i.cmd.Process.Pid)
		}
		return float64(total), nil
	}
}

// field reads a number from a file of "Name: value" lines. A process that has gone has only zeros.
func field(path, name string) (n int) {
	data, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(data), "\n"+name+":")
	_, _ = fmt.Sscan(rest, &n)
	return n
}
