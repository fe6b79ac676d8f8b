package measure

import (
	"context"
	"fmt"
	"os"
	"slices"

	"oz0/tiers/proc"
)

// Memory is a trial of the proportional set size of the sandbox's processes on the host. Given
// programs, it counts only the processes that run one of them.
func (i *Idle) Memory(only ...string) Trial {
	return func(context.Context) (float64, error) {
		total := proc.Memory(slices.DeleteFunc(proc.Tree(i.cmd.Process.Pid), func(pid int) bool {
			program, _ := os.Stat(proc.Path(pid, "exe"))
			runs := func(path string) bool { wanted, _ := os.Stat(path); return os.SameFile(program, wanted) }
			return len(only) > 0 && !slices.ContainsFunc(only, runs)
		}))
		if total == 0 {
			return 0, fmt.Errorf("this system does not tell a process's memory in /proc/%d/smaps_rollup", i.cmd.Process.Pid)
		}
		return float64(total), nil
	}
}
