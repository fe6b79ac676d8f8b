// Package tiers says what a way to run a bundle is, what each declares it can do, and which to use.
package tiers

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"oz0/oci"
)

// Name identifies a tier.
type Name string

// The tiers. Auto, like the empty name, leaves the choice to the node.
const (
	Auto     Name = "auto"
	GVisor   Name = "gvisor"
	Bwrap    Name = "bwrap"
	Seatbelt Name = "seatbelt"
	None     Name = "none"
)

// Level is the tier's number: 2 has a kernel of its own, 1 confines on the host's, 0 does not confine.
func (n Name) Level() int {
	switch n {
	case GVisor:
		return 2
	case Bwrap, Seatbelt:
		return 1
	}
	return 0
}

// Feature is something that a tier can do. Sessions and conformance cases go by features, never by names.
type Feature string

// The features.
const (
	// Confinement keeps a session to its files and its proxy.
	Confinement Feature = "confinement"
	// Mounts gives a session its own view of the file system, with a private /tmp.
	Mounts Feature = "mounts"
	// PrivateNetwork gives a session its own loopback.
	PrivateNetwork Feature = "private-network"
	// PrivateProcesses hides the host's process IDs.
	PrivateProcesses Feature = "private-processes"
	// SyscallFilter applies the seccomp profile.
	SyscallFilter Feature = "syscall-filter"
	// ResourceLimits bounds memory, processes and CPU.
	ResourceLimits Feature = "resource-limits"
	// OwnKernel serves system calls without the host's kernel.
	OwnKernel Feature = "own-kernel"
	// HostKernel lets a session pass descriptors out, and share file events and locks with the host.
	HostKernel Feature = "host-kernel"
	// SocketIsolation keeps a host socket unreachable even inside a granted directory.
	SocketIsolation Feature = "socket-isolation"
)

// Features is what a tier declares.
type Features []Feature

// Has reports whether f is declared.
func (fs Features) Has(f Feature) bool { return slices.Contains(fs, f) }

// Host is what a tier needs to know of the node.
type Host struct {
	DataDir string
	// Writable holds the directories that the session can write. No runtime is taken from them.
	Writable []string
	// Node is the oz0-node program.
	Node string
}

// Tier is a way to run a bundle.
type Tier interface {
	Name() Name
	Features() Features
	// Locate finds the runtime without running anything. Its error is a *Problem.
	Locate(host Host) (program string, err error)
	// Version asks the runtime for its version. One that is too old gives a *Problem.
	Version(ctx context.Context, program string) (string, error)
	// Start runs the bundle, or refuses and names the field that it cannot enforce.
	Start(launch Launch) (Process, error)
}

// Unproven is a Tier that runs nothing until its self-test has passed on this host, at this Version.
type Unproven interface{ Unproven() }

// Launch is one start of a bundle.
type Launch struct {
	Host
	Program string // from Locate
	Bundle  *oci.Bundle
	// Files become descriptors 0, 1, 2 and so on of the bundle's process. A nil among the first three is /dev/null.
	Files []*os.File
}

// Process is a running bundle.
type Process interface {
	// Pid is the runtime's process on the host; all the rest descend from it.
	Pid() int
	// Started completes the set-up. Call it once the bundle's process runs, before anything untrusted does.
	Started() error
	// Done is closed when the runtime has exited.
	Done() <-chan struct{}
	// Wait returns how the runtime ended, once nothing of it is left.
	Wait() error
	// Kill ends everything at once.
	Kill()
}

// Reprotector is a Process that can replace a mount which the host has undone. Without it the session ends.
type Reprotector interface {
	// Reprotect makes the file that is now at path read-only. It may show a copy, so it is called again when the host edits that file.
	Reprotect(path string) error
}

// Problem says why something cannot be done on this host, and what to do about it.
type Problem struct {
	Cause string `json:"cause"`
	Fix   string `json:"fix,omitempty"`
	// Missing is set when the runtime is not installed, as opposed to not working.
	Missing bool `json:"-"`
	// Routine is set when Fix is "run: " and a command that set-up, as root, may run unasked.
	Routine bool `json:"-"`
}

func (p *Problem) Error() string {
	if p.Fix == "" {
		return p.Cause
	}
	return p.Cause + "; " + p.Fix
}

// UnsupportedError names the parts of a spec that a tier cannot enforce.
type UnsupportedError struct {
	Tier   Name
	Fields []string
}

func (e *UnsupportedError) Error() string {
	return fmt.Sprintf("the %s tier cannot enforce %s; remove that from the spec, or use another tier", e.Tier, strings.Join(e.Fields, ", "))
}

// CheckFields refuses a bundle that sets a field outside the tier's table of those it enforces.
// The limits need no entry: Command enforces them, or refuses.
func CheckFields(tier Name, bundle *oci.Bundle, enforced []string) error {
	if fields := oci.Unlisted(bundle.Spec, slices.Concat(enforced, limitFields)); len(fields) > 0 {
		return &UnsupportedError{Tier: tier, Fields: fields}
	}
	return nil
}
