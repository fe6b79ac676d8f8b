package tiers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	sdbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fscommon"
	"github.com/opencontainers/cgroups/manager"
	"github.com/opencontainers/cgroups/systemd"
	"golang.org/x/sys/unix"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// callerLeaf takes the processes of a delegated cgroup, as v2 lets none stay beside limited children.
	callerLeaf = "oz0.node"

	delegateFix = "run the node in a systemd unit with Delegate=yes, or in a cgroup that its user owns"
)

// enter makes the cgroup wherever this host lets us, and moves pid into it.
func (g *cgroup) enter(name string, r *cgroups.Resources, pid int) error {
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	if err != nil || !cgroups.PathExists(cgroupRoot) {
		return &Problem{Cause: "this host has no cgroups at " + cgroupRoot, Fix: "mount cgroup2 there"}
	}
	if !cgroups.IsCgroup2UnifiedMode() {
		return g.enterV1(name, r, pid)
	}
	dir := filepath.Join(cgroupRoot, own[""])
	parent := strings.TrimSuffix(dir, "/"+callerLeaf)
	if systemd.IsRunningSystemd() && !delegated(parent) {
		return g.enterScope(name, inherit(dir, r), pid)
	}
	if err := enable(parent, controllers(r)); err != nil {
		return &Problem{Cause: err.Error(), Fix: delegateFix}
	}
	if parent != dir {
		r = inherit(dir, r)
	}
	return g.create(map[string]string{"": filepath.Join(parent, name)}, r, pid, delegateFix)
}

func (g *cgroup) enterV1(name string, r *cgroups.Resources, pid int) error {
	const fix = "boot with cgroup v2 (systemd.unified_cgroup_hierarchy=1), or start the node in cpu, memory and pids cgroups that its user owns"
	paths := map[string]string{}
	for _, controller := range controllers(r) {
		own, err := cgroups.GetOwnCgroupPath(controller)
		if err != nil {
			return &Problem{Cause: err.Error(), Fix: fix}
		}
		paths[controller] = filepath.Join(own, name)
	}
	if !cgroups.PathExists(filepath.Join(paths["memory"], "../memory.memsw.limit_in_bytes")) {
		r = new(*r)
		r.MemorySwap = 0 // newCgroup refuses if there is swap to use
	}
	return g.create(paths, r, pid, fix)
}

func (g *cgroup) create(paths map[string]string, r *cgroups.Resources, pid int, fix string) error {
	if err := g.note(paths); err != nil {
		return err
	}
	// Not the manager's Apply: on v2 it switches on every controller in every ancestor.
	for _, dir := range paths {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return &Problem{Cause: fmt.Sprintf("cannot make a cgroup in %s: %v", filepath.Dir(dir), errors.Unwrap(err)), Fix: fix}
		}
	}
	m, err := manager.NewWithPaths(&cgroups.Cgroup{Resources: r}, paths)
	if err != nil {
		return err
	}
	if err := m.Set(r); err != nil {
		return &Problem{Cause: err.Error(), Fix: "choose a limit that the kernel takes, within those of the node's own cgroup"}
	}
	if err := m.AddPid("", pid); err != nil {
		return &Problem{Cause: err.Error(), Fix: fix}
	}
	return nil
}

// delegated reports whether systemd has left a cgroup for us to manage.
func delegated(dir string) bool {
	return unix.Access(dir, unix.W_OK) == nil && slices.ContainsFunc([]string{"user.delegate", "trusted.delegate"}, func(mark string) bool {
		_, err := unix.Getxattr(dir, mark, nil)
		return err == nil
	})
}

func missingController(dir, file string, wanted []string) string {
	listed, _ := cgroups.ReadFile(dir, file) // then all are missing
	for _, name := range wanted {
		if !slices.Contains(strings.Fields(listed), name) {
			return name
		}
	}
	return ""
}

// enable hands controllers down to dir's children.
func enable(dir string, wanted []string) (err error) {
	if missingController(dir, "cgroup.subtree_control", wanted) == "" {
		return nil
	}
	if name := missingController(dir, "cgroup.controllers", wanted); name != "" {
		return fmt.Errorf("the cgroup %s has no %s controller", dir, name)
	}
	isRoot := !cgroups.PathExists(filepath.Join(dir, "cgroup.type")) // which alone may keep its processes
	// One that forks meanwhile leaves a child behind.
	for range 100 {
		if pids, _ := cgroups.GetPids(dir); !isRoot && len(pids) > 0 {
			leaf := filepath.Join(dir, callerLeaf)
			if err := os.MkdirAll(leaf, 0o755); err != nil {
				return fmt.Errorf("cannot make a cgroup in %s: %w", dir, errors.Unwrap(err))
			}
			for _, pid := range pids {
				err = cgroups.WriteCgroupProc(leaf, pid)
			}
		} else if err = cgroups.WriteFile(dir, "cgroup.subtree_control", "+"+strings.Join(wanted, " +")); !errors.Is(err, unix.EBUSY) {
			return err
		}
	}
	return errors.Join(fmt.Errorf("cannot move the processes of %s into a cgroup below it", dir), err)
}

// inherit tightens r by the limits on dir and above, for a cgroup that will not lie below dir.
func inherit(dir string, r *cgroups.Resources) *cgroups.Resources {
	r = new(*r)
	for ; strings.HasPrefix(dir, cgroupRoot); dir = filepath.Dir(dir) {
		if n, _ := fscommon.GetCgroupParamInt(dir, "memory.max"); isTighter(n, r.Memory) {
			r.Memory, r.MemorySwap = n, n
		}
		if n, _ := fscommon.GetCgroupParamInt(dir, "pids.max"); isTighter(n, value(r.PidsLimit)) {
			r.PidsLimit = &n
		}
		text, _ := cgroups.ReadFile(dir, "cpu.max")
		var quota, period int64
		if _, err := fmt.Sscan(text, &quota, &period); err == nil && (r.CpuQuota <= 0 || quota*int64(r.CpuPeriod) < r.CpuQuota*period) {
			r.CpuQuota, r.CpuPeriod = quota, uint64(period)
		}
	}
	return r
}

// isTighter compares limits, of which "max" reads as the largest number.
func isTighter(limit, than int64) bool {
	return limit > 0 && limit < 1<<62 && (than <= 0 || limit < than)
}

// enterScope asks systemd for a scope: the user's own systemd, unless we are root.
func (g *cgroup) enterScope(name string, r *cgroups.Resources, pid int) error {
	refuse := func(err error) error {
		return &Problem{
			Cause: "systemd gives no scope: " + err.Error(),
			Fix:   "log in as this user with dbus-user-session installed (sudo loginctl enable-linger " + strconv.Itoa(os.Getuid()) + " keeps its systemd running), or " + delegateFix,
		}
	}
	m, err := manager.New(&cgroups.Cgroup{
		Systemd: true, Rootless: os.Getuid() != 0, ScopePrefix: "oz0", Name: strings.TrimPrefix(name, cgroupPrefix), Resources: r,
		SystemdProps: []sdbus.Property{{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")}},
	})
	if err != nil {
		return refuse(err)
	}
	if err := g.note(m.GetPaths()); err != nil {
		return err
	}
	// systemd removes an empty scope, and its count of kills with it. This process keeps it until we have read that.
	keeper := exec.Command("/bin/sh", "-c", "read -r _")
	keeper.Dir, keeper.Env, keeper.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{Setsid: true}
	if _, err = keeper.StdinPipe(); err == nil {
		err = keeper.Start()
	}
	if err != nil {
		return err
	}
	g.release = func() { _ = errors.Join(keeper.Process.Kill(), keeper.Wait()) }
	if err := m.Apply(keeper.Process.Pid); err != nil {
		return refuse(err)
	}
	if name := missingController(g.dir(""), "cgroup.controllers", controllers(r)); name != "" {
		return &Problem{
			Cause: "systemd does not delegate the " + name + " controller to this user",
			Fix:   "run: sudo systemctl edit user@.service, set Delegate=cpu memory pids under [Service], and log in again",
		}
	}
	if err := errors.Join(m.Set(r), m.AddPid("", pid)); err != nil {
		return refuse(err)
	}
	return nil
}
