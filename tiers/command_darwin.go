package tiers

import "syscall"

func (c *Command) attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
