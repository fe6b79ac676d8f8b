package tiers

import (
	"os"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func (c *Command) attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

type cgroup struct{}

func newCgroup(string, *specs.LinuxResources, int) (*cgroup, error) {
	return nil, &Problem{Cause: "macOS cannot limit a session's memory, processes or CPU", Fix: "remove the limits, or use a Linux node"}
}

func (c *Command) startLimited() (*os.Process, *cgroup, error) {
	group, err := newCgroup(c.dataDir, c.resources, 0)
	return nil, group, err
}

func (*cgroup) disown() error { return nil }

func (*cgroup) hit() LimitsHit { return LimitsHit{} }

func (*cgroup) remove() error { return nil }

// SweepCgroups has nothing to do on macOS.
func SweepCgroups(string) error { return nil }

// EndStrays has nothing to do on macOS, where a runtime has no helpers.
func EndStrays(string) error { return nil }

func markOf(string) []string { return []string{} }

func endGroup(int) error { return nil }
