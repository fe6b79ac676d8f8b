package tiers

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

func (c *Command) attributes() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setsid: true}
	if c.DieWithParent {
		attr.Pdeathsig = syscall.SIGKILL
	}
	return attr
}

// startLimited starts a shell that becomes the runtime once it is in its cgroup. Cloning straight
// into one would serve neither cgroup v1 nor a scope that only systemd may move a process to.
func (c *Command) startLimited() (*os.Process, *cgroup, error) {
	gate, opener, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer opener.Close()
	fd := c.Donate(gate)
	script := fmt.Sprintf(`read -r _ </proc/self/fd/%s && exec "$@"`, fd)
	if len(fd) == 1 { // sh cannot name a higher one
		script += " " + fd + "<&-"
	}
	process, err := c.startProcess(append([]string{"/bin/sh", "-c", script, "oz0"}, c.Args...))
	if err != nil {
		return nil, nil, err
	}
	group, err := newCgroup(c.dataDir, c.resources, process.Pid)
	if err == nil {
		_, err = opener.WriteString("\n")
	}
	if err != nil {
		_ = process.Kill()
		_, _ = process.Wait()
		return nil, nil, errors.Join(err, group.remove())
	}
	return process, group, nil
}
