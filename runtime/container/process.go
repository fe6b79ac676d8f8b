package container

import (
	"fmt"
	"os"
	"strings"
	"time"

	"oz0/tiers/proc"
)

// killTime is how long a killed container may take to go.
const killTime = 10 * time.Second

// process names one process for good, even once its ID is used again.
type process struct {
	Pid   int    `json:"pid"`
	Birth string `json:"birth"` // the boot, and the time since
}

func identify(pid int) process { return process{pid, birth(pid)} }

// birth is empty for a process that has ended.
func birth(pid int) string {
	started := proc.StatOf(pid).Started
	if started == "" {
		return ""
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(boot)) + "+" + started
}

func (p process) alive() bool { return p.Birth != "" && birth(p.Pid) == p.Birth }

// open returns a handle, or nil if the process has ended.
func (p process) open() *os.Process {
	handle, _ := os.FindProcess(p.Pid) // a pidfd, so the check that follows stays true of it
	if !p.alive() {
		return nil
	}
	return handle
}

func (p process) kill() error {
	if handle := p.open(); handle != nil {
		_ = handle.Kill() // await reports a failure
	}
	return p.await()
}

func (p process) await() error {
	for deadline := time.Now().Add(killTime); p.alive(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("process %d does not end", p.Pid)
		}
	}
	return nil
}
