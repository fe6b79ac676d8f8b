package tiers

import (
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
)

// Runtime is a tier that runs any bundle as a container: in steps, and outliving the caller.
type Runtime interface {
	Tier
	// Support is what Create enforces.
	Support() *oci.Support
	// Create makes the container, whose process waits for Release. The caller ends and reaps that process.
	Create(c Container, how Creation) error
	// Release lets the container's process run its program.
	Release(c Container) error
	// Signal signals the container's process.
	Signal(c Container, process *os.Process, signal syscall.Signal) error
	// Remove frees what Create left outside the container's directory.
	Remove(c Container) error
}

// Container identifies a container to its tier.
type Container struct {
	ID      string `json:"id"`
	Program string `json:"program"` // from Locate
	// Dir is the container's own directory. Its cgroup is recorded there, for SweepCgroups.
	Dir string `json:"-"`
}

// Creation is what a container is made from.
type Creation struct {
	Host
	Bundle *oci.Bundle
	// Stdio is the process's, unless it has a terminal: that one's master is sent to ConsoleSocket.
	Stdio         [3]*os.File
	ConsoleSocket string
	// Spawned is called with the container's process once its namespaces exist.
	Spawned func(pid int) error
	// RuntimeHooks runs the prestart and createRuntime hooks, and returns the state that they saw.
	// It is called once, before paths are masked or made read-only, and after Spawned where that allows it.
	RuntimeHooks func() (specs.State, error)
}

// Supporting completes a tier's table with the limits, which this package enforces for it.
func Supporting(s oci.Support) *oci.Support {
	s.Fields = slices.Concat(s.Fields, limitFields)
	return &s
}

// Unsupported is the error for what a tier refused, or nil if that is nothing.
func Unsupported(tier Name, refused []string) error {
	if len(refused) == 0 {
		return nil
	}
	return &UnsupportedError{Tier: tier, Fields: refused}
}

// Limit puts a container's process, which has not forked yet, under the spec's limits.
func (c Container) Limit(bundle *oci.Bundle, pid int) error {
	limits := NewCommand(Launch{Bundle: bundle}).resources
	if limits == nil {
		return nil
	}
	group, err := newCgroup(c.Dir, limits, pid)
	return errors.Join(err, group.disown())
}

// RunDetaching runs the command to its end, and leaves what it started alive and under the limits.
// The launch's data directory is the container's Dir.
func (c *Command) RunDetaching() error {
	defer c.Close()
	var process *os.Process
	var group *cgroup
	var err error
	if c.resources == nil {
		process, err = c.startProcess(c.Args)
	} else {
		process, group, err = c.startLimited()
	}
	if err != nil {
		return err
	}
	state, err := process.Wait()
	if err == nil && !state.Success() {
		err = &ExitError{state}
	}
	return errors.Join(err, group.disown())
}
