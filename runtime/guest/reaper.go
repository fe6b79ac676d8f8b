package guest

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// reaper starts commands and collects every process that ends, orphans included.
type reaper struct {
	mu       sync.Mutex
	changed  sync.Cond
	waiting  map[int]*child
	starts   int
	barren   bool // there is no child at all
	stopping bool
}

type child struct {
	pid   int
	ended chan syscall.WaitStatus
}

func newReaper() *reaper {
	r := &reaper{waiting: map[int]*child{}, barren: true}
	r.changed.L = &r.mu
	go r.reap()
	return r
}

func (r *reaper) reap() {
	r.mu.Lock()
	for {
		for r.barren {
			r.changed.Wait()
		}
		starts := r.starts
		r.mu.Unlock()
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		r.mu.Lock()
		if c, ok := r.waiting[pid]; ok && !status.Stopped() { // a child may ask us to trace it
			delete(r.waiting, pid)
			c.ended <- status
		}
		if errors.Is(err, syscall.ECHILD) && starts == r.starts {
			r.barren = true
			r.changed.Broadcast()
		}
	}
}

func (r *reaper) start(path string, args []string, attr *syscall.ProcAttr) (*child, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopping {
		return nil, syscall.ESRCH
	}
	pid, err := forkExec(path, args, attr)
	if err != nil {
		return nil, err
	}
	c := &child{pid: pid, ended: make(chan syscall.WaitStatus, 1)}
	r.waiting[pid] = c
	r.starts++
	r.barren = false
	r.changed.Broadcast()
	return c, nil
}

// killAll returns once no process of the session is left but this one.
func (r *reaper) killAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopping = true
	// Without a PID namespace each round finds the orphans of the one before.
	for deadline := time.Now().Add(5 * time.Second); !r.barren && time.Now().Before(deadline); {
		killDescendants(r.waiting)
		retry := time.AfterFunc(5*time.Millisecond, r.changed.Broadcast)
		r.changed.Wait()
		retry.Stop()
	}
}

// forkExec runs a file with no #! line as a shell would.
func forkExec(path string, args []string, attr *syscall.ProcAttr) (int, error) {
	pid, err := syscall.ForkExec(path, args, attr)
	if errors.Is(err, syscall.ENOEXEC) && !isBinary(path) {
		return syscall.ForkExec("/bin/sh", append([]string{"sh", path}, args[1:]...), attr)
	}
	return pid, err
}

func isBinary(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return true
	}
	defer f.Close()
	head := make([]byte, 128)
	n, _ := f.Read(head)
	return slices.Contains(head[:n], 0)
}

// lookPath searches the PATH of env, not ours, and tells "not found" from "not executable".
func lookPath(name string, env []string) (string, error) {
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		candidates = nil
		for _, entry := range env {
			if dirs, ok := strings.CutPrefix(entry, "PATH="); ok && name != "" {
				for _, dir := range filepath.SplitList(dirs) {
					candidates = append(candidates, filepath.Join(dir, ".")+"/"+name)
				}
			}
		}
	}
	failure := syscall.ENOENT
	for _, path := range candidates {
		if info, err := os.Stat(path); err == nil {
			if info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
				return path, nil
			}
			if path == name || !info.IsDir() {
				failure = syscall.EACCES
			}
		}
	}
	return "", failure
}

// StartFailure is the shell's exit code for a command that could not be started.
func StartFailure(why syscall.Errno) int {
	if why == syscall.ENOENT {
		return 127
	}
	return 126
}

func errno(err error) syscall.Errno {
	if e, ok := errors.AsType[syscall.Errno](err); ok {
		return e
	}
	return syscall.EINVAL
}

func exited(status syscall.WaitStatus) Message {
	if status.Signaled() {
		return Message{Kind: Exited, Code: 128 + int(status.Signal()), Signal: status.Signal()}
	}
	return Message{Kind: Exited, Code: status.ExitStatus()}
}
