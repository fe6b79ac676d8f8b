// Package session runs commands in sandboxes. It is the Go API of the node, and all that its commands use.
//
// Open a Node, Start a Session on it, and Wait for the Result. A session lives no longer than the
// process that started it; other processes reach it with Node.Attach.
package session

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"syscall"
	"time"

	"oz0/oci"
	"oz0/runtime/agent"
	"oz0/runtime/egress"
	"oz0/runtime/guest"
	"oz0/runtime/job"
	"oz0/tiers"
)

// Config describes a session. Only a command is required.
type Config struct {
	// Command is what to run. When it is empty, the agent's own command runs, with Args appended.
	Command []string
	Args    []string
	// Agent supplies the sandbox fields, the allowlist and the harness.
	Agent *agent.Definition
	// OutsideEvent marks a job that a webhook or the like started, which needs tier 1.
	OutsideEvent bool
	Tier         tiers.Name
	Workdir      string // the current directory when empty

	// JobID names the job, whose HOME and record then outlive the session.
	JobID string
	// Record is a job that the caller has begun and will end. It replaces JobID.
	Record *job.Job

	Read, Write        []string // further paths
	Protect, Unprotect []string // relative to Workdir, besides the agent's
	Env                []string // NAME=VALUE, or NAME for our own value
	Egress             []string // allowlist entries, counted as the agent's
	Publish            []Port
	Services           []Service
	Limits             oci.Limits // may only tighten the node's
	Timeout            time.Duration

	// Stdin, Stdout and Stderr are the command's. A nil one is the Terminal, or else /dev/null.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Terminal       *Terminal
	// KeepOutput appends Stdout and Stderr to the files "stdout" and "stderr" of the job's directory.
	KeepOutput bool

	bare bool // leave out the node's and the tenant's files, to test a tier alone
}

// Command is a further command in a running session. Its fields are as in Config.
type Command struct {
	Args, Env      []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Terminal       *Terminal
}

// Size is a terminal's size.
type Size = guest.Size

// Terminal gives a command a pty of its own.
type Terminal struct {
	Size     Size
	Modes    *guest.Modes // nil for the defaults
	Keyboard io.Reader
	Screen   io.Writer
	// OnStop, if set, is called when the command says that it was stopped. Signal resumes it.
	OnStop func()
}

// Service is a loopback port in the session that is served from outside it. On a tier without
// tiers.PrivateNetwork any local process can reach that port, so a service must ask for a token.
type Service struct {
	Name string
	// Env returns the variables that tell the session about the service at addr.
	Env func(addr string) []string
	// MCPPath, if set, is where the service offers tools, which a harness is then told of.
	MCPPath string
	// Serve runs in a goroutine of its own. The listener is closed when the session ends.
	Serve func(net.Listener)
}

// Port joins a port on the host's loopback to one in the session. Host 0 picks a free one.
type Port struct {
	Host    uint16 `json:"host"`
	Session uint16 `json:"session"`
}

// ParsePort reads PORT or HOST_PORT:SESSION_PORT.
func ParsePort(text string) (Port, error) {
	outer, inner, two := strings.Cut(text, ":")
	if !two {
		inner = outer
	}
	host, hostErr := strconv.ParseUint(outer, 10, 16)
	session, err := strconv.ParseUint(inner, 10, 16)
	if hostErr != nil || err != nil || session == 0 {
		return Port{}, fmt.Errorf("cannot publish %q: write PORT or HOST_PORT:SESSION_PORT, from 1 to 65535", text)
	}
	return Port{uint16(host), uint16(session)}, nil
}

// Reasons for which the node, not the command, ends a session.
const (
	Timeout        = job.Timeout
	OutOfMemory    = job.OutOfMemory
	Stopped        = job.Stopped
	ProtectionLost = "protection lost"
	Crashed        = "crashed"
)

// Result is how a command ended.
type Result struct {
	// Code is the command's exit code, 128+n for signal n, 124 for a timeout or 125 for our own failure.
	Code   int
	Signal syscall.Signal
	Reason string // empty when the command ended by itself
	// Refusals holds the connections that the session's proxy refused.
	Refusals []egress.Refusal
}

const timeoutCode = 124

// EventKind says what an Event is about.
type EventKind string

// The kinds of event. Those from Hint on are notices, and all of them but hints are put in the job's record.
const (
	Started    EventKind = "started"
	Executed   EventKind = "exec"
	Refused    EventKind = "refused"
	Ended      EventKind = "ended"
	Hint       EventKind = "hint"
	Unconfined EventKind = "tier 0"
	Restored   EventKind = "protection restored"
	Unreviewed EventKind = "unreviewed"
	CutShort   EventKind = "cut short"
)

// Notice reports whether the user should be told of such an event.
func (k EventKind) Notice() bool {
	return k == Hint || k == Unconfined || k == Restored || k == Unreviewed || k == CutShort
}

// Event is something that happened in a session. Detail may hold text from the session.
type Event struct {
	Time   time.Time
	Kind   EventKind
	Detail string
}

// Errors to test for with errors.Is. A node that lacks a tier gives a *tiers.NotReadyError, a host
// that cannot do something a *tiers.Problem, and a path that cannot be protected a *protect.LayoutError.
var (
	ErrNotRunning = errors.New("no session is running")
	ErrRunning    = job.ErrRunning
	// ErrCrashed means that the sandbox went away before its command had ended.
	ErrCrashed = errors.New("the sandbox ended unexpectedly")
)

// CommandError says that a command could not be started.
type CommandError struct {
	Name string
	Err  syscall.Errno
	Hint string // what to grant, if the command is on the host but hidden
}

func (e *CommandError) Error() string {
	switch {
	case e.Hint != "":
		return fmt.Sprintf("%s: %s", e.Name, e.Hint)
	case e.Err == syscall.ENOENT:
		return e.Name + ": command not found"
	}
	return fmt.Sprintf("%s: %v", e.Name, e.Err)
}

func (e *CommandError) Unwrap() error { return e.Err }

// ExitStatus is 127 or 126, as in a shell.
func (e *CommandError) ExitStatus() int { return guest.StartFailure(e.Err) }
