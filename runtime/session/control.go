package session

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"oz0/runtime/guest"
	"oz0/runtime/job"
	"oz0/runtime/trim"
	"oz0/tiers"
	"oz0/tiers/sock"
)

// request is the one frame that a client sends on a session's socket. That lies in a directory which
// only the node's user can enter, and which no session sees.
type request struct {
	Op    string
	Grace time.Duration `json:",omitempty"`
}

const (
	opStatus = "status" // answered with a Status
	opStop   = "stop"   // the connection closes once the session has ended
	opExec   = "exec"   // the connection then leads to the init, as a command's channel
)

// Status describes a running session.
type Status struct {
	Job       string     `json:"job"`
	Tier      tiers.Name `json:"tier"`
	Started   time.Time  `json:"started"`
	Workdir   string     `json:"workdir"`
	Command   []string   `json:"command"`
	Pid       int        `json:"pid"`         // of the process that supervises it
	Runtime   int        `json:"runtime_pid"` // of the tier's runtime
	Memory    int64      `json:"memory"`      // proportional set size in bytes, with the runtime's
	Refusals  int        `json:"refusals"`
	Published []Port     `json:"published,omitempty"`
}

// Status describes the session now.
func (s *Session) Status() Status {
	status := Status{
		Job: s.id, Tier: s.Tier(), Started: s.started, Workdir: s.plan.view.workdir, Command: s.command,
		Pid: os.Getpid(), Runtime: s.runtime.Pid(), Memory: memoryOf(s.runtime.Pid()), Published: s.Published(),
	}
	for _, r := range s.net.proxy.Refused() {
		status.Refusals += r.Count
	}
	return status
}

func (s *Session) serveControl(conn net.Conn) {
	defer trim.Soon()
	defer conn.Close()
	channel := &guest.Channel{UnixConn: conn.(*net.UnixConn)}
	r, files, err := guest.Receive[request](channel)
	guest.CloseAll(files)
	if err != nil {
		return
	}
	switch r.Op {
	case opStatus:
		_ = guest.Send(channel, s.Status())
	case opStop:
		ctx, cancel := context.WithTimeout(context.Background(), r.Grace)
		defer cancel()
		s.stop(ctx, Stopped, "")
	case opExec:
		if f, err := channel.File(); err == nil {
			_ = s.control.Send(guest.Message{Kind: guest.Attach}, f)
			f.Close()
			s.emit(Executed, "")
		}
	}
}

// Remote is a session that another process supervises.
type Remote struct {
	node *Node
	id   string
}

// Attach returns the session of a job. Its methods fail with ErrNotRunning if there is none.
func (n *Node) Attach(id string) (*Remote, error) { return &Remote{n, id}, job.CheckID(id) }

func (r *Remote) call(req request) (*guest.Channel, error) {
	conn, err := sock.Dial(r.node.runDir(r.id), socketName)
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, r.notRunning()
	} else if err != nil {
		return nil, err
	}
	channel := &guest.Channel{UnixConn: conn}
	if err := guest.Send(channel, req); err != nil {
		conn.Close()
		return nil, r.notRunning()
	}
	return channel, nil
}

func (r *Remote) notRunning() error {
	return fmt.Errorf("%w for job %s; `oz0-node sandbox ls` lists those that are", ErrNotRunning, r.id)
}

// Exec is Session.Exec.
func (r *Remote) Exec(ctx context.Context, c Command) (*Process, error) {
	channel, err := r.call(request{Op: opExec})
	if err != nil {
		return nil, err
	}
	return startProcess(ctx, channel, c, false, &view{})
}

// Status is Session.Status.
func (r *Remote) Status(ctx context.Context) (Status, error) {
	channel, err := r.call(request{Op: opStatus})
	if err != nil {
		return Status{}, err
	}
	defer channel.Close()
	defer context.AfterFunc(ctx, func() { channel.Close() })()
	status, _, err := guest.Receive[Status](channel)
	if ctx.Err() != nil {
		return Status{}, ctx.Err()
	} else if err != nil {
		return Status{}, r.notRunning()
	}
	return status, nil
}

// Stop sends the command SIGTERM, kills what is left after grace, and returns when the session is gone.
func (r *Remote) Stop(ctx context.Context, grace time.Duration) error {
	channel, err := r.call(request{Op: opStop, Grace: grace})
	if err != nil {
		return err
	}
	defer channel.Close()
	defer context.AfterFunc(ctx, func() { channel.Close() })()
	_, _, _ = channel.Receive() // it closes when the session has ended
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return Sweep(r.node.dataDir, r.node.log) // in case its process died instead
}

// List returns the node's running sessions, oldest first. One whose process is suspended has only its Job set.
func (n *Node) List(ctx context.Context) ([]Status, error) {
	runs, err := os.ReadDir(filepath.Join(n.dataDir, "run"))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	statuses := make([]Status, len(runs))
	var asking sync.WaitGroup
	for i, run := range runs {
		asking.Go(func() {
			var err error
			if statuses[i], err = (&Remote{n, run.Name()}).Status(ctx); errors.Is(err, context.DeadlineExceeded) {
				statuses[i].Job = run.Name()
			}
		})
	}
	asking.Wait()
	statuses = slices.DeleteFunc(statuses, func(s Status) bool { return s.Job == "" })
	slices.SortFunc(statuses, func(a, b Status) int { return a.Started.Compare(b.Started) })
	return statuses, nil
}
