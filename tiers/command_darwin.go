package tiers

import (
	"os"
	"syscall"
)

func (c *Command) attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

type cgroup struct{}

func (c *Command) startLimited() (*os.Process, *cgroup, error) {
	return nil, nil, &Problem{Cause: "macOS cannot limit a session's memory, processes or CPU", Fix: "remove the limits, or use a Linux node"}
}

func (*cgroup) hit() LimitsHit { return LimitsHit{} }

func (*cgroup) remove() error { return nil }

// SweepCgroups has nothing to do on macOS.
func SweepCgroups(string) error { return nil }
