package tiers

import "syscall"

func (c *Command) attributes() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setsid: true}
	if c.DieWithParent {
		attr.Pdeathsig = syscall.SIGKILL
	}
	return attr
}
