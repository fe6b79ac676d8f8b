// Package proc reads what Linux's /proc says of processes. Of one that has gone, and on a system
// without /proc, it says nothing.
package proc

import (
	"os"
	"strconv"
	"strings"
)

// All lists the processes.
func All() (pids []int, err error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// Path names one of a process's files.
func Path(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// Read returns one of a process's files.
func Read(pid int, name string) string {
	data, _ := os.ReadFile(Path(pid, name))
	return string(data)
}

// Stat is the part of /proc/PID/stat that we use.
type Stat struct {
	Parent int
	// Started is in ticks since the boot, and empty once every thread has ended.
	Started string
}

// StatOf reads a process's Stat.
func StatOf(pid int) (s Stat) {
	const state, parent, threads, started = 0, 1, 17, 19 // after the name, which may hold anything
	line := Read(pid, "stat")
	fields := strings.Fields(line[strings.LastIndexByte(line, ')')+1:])
	if len(fields) <= started {
		return s
	}
	s.Parent, _ = strconv.Atoi(fields[parent])
	// The first thread is a zombie while the others are still ending.
	if count, _ := strconv.Atoi(fields[threads]); count > 1 || !strings.ContainsAny(fields[state], "ZX") {
		s.Started = fields[started]
	}
	return s
}

// Children lists the processes by their parent.
func Children() map[int][]int {
	children := map[int][]int{}
	pids, _ := All()
	for _, pid := range pids {
		parent := StatOf(pid).Parent
		children[parent] = append(children[parent], pid)
	}
	return children
}

// Tree lists a process and all below it.
func Tree(root int) []int {
	children, tree := Children(), []int{root}
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i]]...)
		delete(children, tree[i]) // an ID that was used again could make a loop
	}
	return tree
}

// Memory is the proportional set size of some processes, in bytes.
func Memory(pids []int) (total int64) {
	for _, pid := range pids {
		if _, rest, ok := strings.Cut(Read(pid, "smaps_rollup"), "\nPss:"); ok {
			kib, _ := strconv.ParseInt(strings.Fields(rest)[0], 10, 64)
			total += kib << 10
		}
	}
	return total
}
