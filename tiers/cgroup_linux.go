package tiers

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"oz0/tiers/disk"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fscommon"
	"github.com/opencontainers/runtime-spec/specs-go"
)

const cgroupPrefix = "oz0-"

// cgroup holds one runtime and all that it starts. Its record is written before it is made, and
// stays locked while its owner lives, so an unlocked record is one to clean up.
type cgroup struct {
	Version int `json:"version"`
	// Paths maps each controller to its directory. Cgroup v2 has one, under "".
	Paths map[string]string `json:"paths"`

	record  disk.Held
	release func() // lets a systemd scope end, or nil
}

func cgroupRecords(dataDir string) string { return filepath.Join(dataDir, "cgroups") }

// newCgroup puts a process under limits. What it returns is to be removed even after an error.
func newCgroup(dataDir string, limits *specs.LinuxResources, pid int) (*cgroup, error) {
	name := cgroupPrefix + strings.ToLower(rand.Text()[:12])
	record, err := claimRecord(filepath.Join(cgroupRecords(dataDir), name))
	if err != nil {
		return nil, err
	}
	g := &cgroup{Version: 1, record: record}
	r := resources(limits)
	err = g.enter(name, r, pid)
	if err == nil && r.MemorySwap > 0 && hostSwaps() && !g.has("memory", "memory.swap.max") && !g.has("memory", "memory.memsw.limit_in_bytes") {
		err = &Problem{Cause: "this kernel does not count a cgroup's swap", Fix: "boot it with swapaccount=1, or run: sudo swapoff -a"}
	}
	if err != nil {
		return g, fmt.Errorf("the limits cannot be enforced: %w", err)
	}
	return g, nil
}

func resources(limits *specs.LinuxResources) *cgroups.Resources {
	r := &cgroups.Resources{SkipDevices: true}
	if m := limits.Memory; m != nil {
		r.Memory, r.MemorySwap = value(m.Limit), value(m.Swap)
	}
	if limits.Pids != nil {
		r.PidsLimit = limits.Pids.Limit
	}
	if c := limits.CPU; c != nil {
		r.CpuQuota, r.CpuPeriod = value(c.Quota), value(c.Period)
	}
	return r
}

func value[T int64 | uint64](p *T) T { return *cmp.Or(p, new(T)) }

// controllers names those that r needs.
func controllers(r *cgroups.Resources) (names []string) {
	if r.CpuQuota != 0 || r.CpuPeriod != 0 {
		names = append(names, "cpu")
	}
	if r.Memory != 0 || r.MemorySwap != 0 {
		names = append(names, "memory")
	}
	if r.PidsLimit != nil {
		names = append(names, "pids")
	}
	return names
}

func hostSwaps() bool {
	var info syscall.Sysinfo_t
	return syscall.Sysinfo(&info) != nil || info.Totalswap > 0
}

func claimRecord(path string) (record disk.Held, err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return record, err
	}
	for range 100 { // a sweep may lock it first, and remove it
		if record, err = disk.Lock(path, os.O_WRONLY|os.O_CREATE, syscall.LOCK_EX); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return record, err
}

func (g *cgroup) note(paths map[string]string) error {
	g.Paths = paths
	return json.NewEncoder(g.record).Encode(g)
}

func (g *cgroup) dir(controller string) string { return cmp.Or(g.Paths[""], g.Paths[controller]) }

func (g *cgroup) has(controller, file string) bool {
	return cgroups.PathExists(filepath.Join(g.dir(controller), file))
}

func (g *cgroup) hit() LimitsHit {
	count := func(controller, file, key string) uint64 {
		n, _ := fscommon.GetValueByKey(g.dir(controller), file, key) // a controller that is not in use was not hit
		return n
	}
	return LimitsHit{
		Memory: count("memory", "memory.events", "oom_kill") + count("memory", "memory.oom_control", "oom_kill"),
		Pids:   count("pids", "pids.events", "max"),
		CPU:    count("cpu", "cpu.stat", "nr_throttled"),
	}
}

// remove kills what is in the cgroup, and removes it and its record.
func (g *cgroup) remove() error {
	if g == nil {
		return nil
	}
	defer g.record.Close()
	if g.release != nil {
		g.release()
	}
	for _, dir := range g.Paths {
		if err := emptyCgroup(dir); err != nil {
			return err
		}
		if err := cgroups.RemovePath(dir); err != nil {
			return err
		}
	}
	if err := os.Remove(g.record.Name()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func emptyCgroup(dir string) error {
	if !strings.HasPrefix(filepath.Base(dir), cgroupPrefix) {
		return fmt.Errorf("%s is not a session's cgroup", dir)
	}
	for deadline := time.Now().Add(killTime); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		pids, _ := cgroups.GetAllPids(dir) // if it cannot be read, removing it will say why
		if len(pids) == 0 {
			return nil
		}
		for _, pid := range pids {
			if pid > 0 { // 0 is one in another PID namespace
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	}
	return fmt.Errorf("the processes in %s do not die", dir)
}

// SweepCgroups ends and removes the cgroups whose owner died.
func SweepCgroups(dataDir string) error {
	records, _ := os.ReadDir(cgroupRecords(dataDir)) // absent until a session has had limits
	var errs []error
	for _, entry := range records {
		record, err := disk.Lock(filepath.Join(cgroupRecords(dataDir), entry.Name()), os.O_RDONLY, syscall.LOCK_EX|syscall.LOCK_NB)
		if err != nil {
			continue
		}
		g := &cgroup{record: record}
		// An owner that died before its record was whole had made nothing.
		if json.NewDecoder(record).Decode(g) == nil && g.Version != 1 {
			record.Close()
			continue
		}
		errs = append(errs, g.remove())
	}
	return errors.Join(errs...)
}

// disown leaves the cgroup to the next sweep of its directory.
func (g *cgroup) disown() error {
	if g == nil {
		return nil
	}
	if g.release != nil {
		g.release()
	}
	return g.record.Close()
}
