package tiers

import (
	"errors"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// killTime is how long killed processes may take to go.
const killTime = 10 * time.Second

// Command is a runtime's command line with the descriptors that it inherits.
type Command struct {
	Args []string // Args[0] is the program's path
	Env  []string
	Dir  string
	// DieWithParent has the kernel kill the runtime when we die, where it can.
	DieWithParent bool

	files []*os.File
	owned []*os.File

	dataDir   string
	resources *specs.LinuxResources // nil for no limits
}

// NewCommand returns a command that inherits the launch's files under their own numbers,
// and runs within the bundle's limits.
func NewCommand(launch Launch) *Command {
	c := &Command{Args: []string{launch.Program}, Env: []string{}, Dir: "/", files: make([]*os.File, max(3, len(launch.Files)))}
	copy(c.files, launch.Files)
	if b := launch.Bundle; b != nil {
		c.Env = markOf(b.Dir)
		c.dataDir, c.resources = launch.DataDir, limitsOf(b.Spec)
	}
	return c
}

// Donate hands f to the runtime and returns its number there. Close or Start closes our copy.
func (c *Command) Donate(f *os.File) string {
	c.files = append(c.files, f)
	c.owned = append(c.owned, f)
	return strconv.Itoa(len(c.files) - 1)
}

// GrowTable has the runtime, and what it starts, begin with room for more than n descriptors. Linux
// halts a threaded process for about 10 ms each time that its table doubles, but a new process gets
// a table that holds the highest one it inherits. Call it after Donate.
func (c *Command) GrowTable(n int) {
	if gap := n - len(c.files); gap >= 0 {
		c.files = append(c.files, make([]*os.File, gap+1)...)
	}
}

// Close releases the donated files.
func (c *Command) Close() {
	for _, f := range c.owned {
		f.Close()
	}
	c.owned = nil
}

// Start runs the command in a session of its own, out of reach of the caller's terminal.
func (c *Command) Start() (*Child, error) {
	defer c.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	for i, f := range c.files {
		if f == nil && (i < 3 || i == len(c.files)-1) {
			c.files[i] = null
		}
	}
	child := &Child{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The parent-death signal follows the thread that forked, so that thread must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var err error
		if c.resources == nil {
			child.process, err = c.startProcess(c.Args)
		} else {
			child.process, child.cgroup, err = c.startLimited()
		}
		started <- err
		if err == nil {
			child.wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return child, nil
}

func (c *Command) startProcess(args []string) (*os.Process, error) {
	return os.StartProcess(args[0], args, &os.ProcAttr{Dir: c.Dir, Env: c.Env, Files: c.files, Sys: c.attributes()})
}

// Child is a started runtime. It implements Process and Limited.
type Child struct {
	process *os.Process
	done    chan struct{}
	mu      sync.Mutex
	err     error
	cgroup  *cgroup // nil without limits, and once it is removed
	hit     LimitsHit
}

// ExitError is how a runtime ended when that was not with status 0.
type ExitError struct{ *os.ProcessState }

func (e *ExitError) Error() string { return e.String() }

func (c *Child) wait() {
	state, err := c.process.Wait()
	if err == nil && !state.Success() {
		err = &ExitError{state}
		// A runtime that was killed half way may have left a child waiting for it.
		c.Kill()
		err = errors.Join(err, endGroup(c.process.Pid))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cgroup != nil {
		c.hit = c.cgroup.hit()
		if removeErr := c.cgroup.remove(); removeErr != nil {
			err = errors.Join(err, removeErr)
		}
	}
	c.cgroup, c.err = nil, err
	close(c.done)
}

// LimitsHit implements Limited.
func (c *Child) LimitsHit() LimitsHit {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cgroup != nil {
		return c.cgroup.hit()
	}
	return c.hit
}

// Pid implements Process.
func (c *Child) Pid() int { return c.process.Pid }

// Started implements Process.
func (c *Child) Started() error { return nil }

// Done implements Process.
func (c *Child) Done() <-chan struct{} { return c.done }

// Wait implements Process.
func (c *Child) Wait() error {
	<-c.done
	return c.err
}

// Kill implements Process.
func (c *Child) Kill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.done: // the ID may belong to another process by now
	default:
		_ = syscall.Kill(-c.process.Pid, syscall.SIGKILL)
	}
}
