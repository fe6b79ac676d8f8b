package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"oz0/oci/head"
	"oz0/runtime/guest"
	"oz0/runtime/job"
	"oz0/runtime/protect"
	"oz0/tiers"
)

const (
	// StopGrace is how long a command has between SIGTERM and SIGKILL, unless the caller says otherwise.
	StopGrace = 10 * time.Second
	// timeoutGrace is the same after a timeout.
	timeoutGrace = 2 * time.Second
	// exitTime is how long an empty sandbox may take to go away by itself.
	exitTime = 10 * time.Second
)

// Session is one running sandbox. Its methods may be called from several goroutines.
type Session struct {
	plan    *plan
	id      string
	started time.Time
	command []string

	host, sandbox undo // what the node holds, and what one launch holds
	net           *network
	guard         *protect.Guard
	runtime       tiers.Process
	runtimeLog    func() string
	control       *guest.Channel
	main          *Process
	leaving       atomic.Bool // the main command has ended

	mu       sync.Mutex
	record   *job.Job // begun only when there is something to keep
	recorded bool     // too late to begin one
	reason   string
	events   chan Event
	over     bool // events is closed

	done   chan struct{}
	result Result
	err    error
}

// ID is the job's ID.
func (s *Session) ID() string { return s.id }

// Tier is the tier that the session runs in.
func (s *Session) Tier() tiers.Name { return s.plan.tier.Name() }

// Published returns the published ports, with the host's filled in.
func (s *Session) Published() []Port { return s.net.published }

// Main is the command that the session was started with.
func (s *Session) Main() *Process { return s.main }

// Events returns the session's events, and is closed after Ended. A reader who falls far behind loses some.
func (s *Session) Events() <-chan Event { return s.events }

// Wait returns once the command has ended and nothing of the session is left. If ctx ends first,
// the session runs on.
func (s *Session) Wait(ctx context.Context) (Result, error) {
	select {
	case <-s.done:
	case <-ctx.Done():
	}
	select {
	case <-s.done: // even if ctx has ended too
		return s.result, s.err
	default:
		return Result{}, ctx.Err()
	}
}

// Stop sends the command SIGTERM and waits for the session to end. After StopGrace, or when ctx
// ends, it kills what is left.
func (s *Session) Stop(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, StopGrace)
	defer cancel()
	s.stop(ctx, Stopped, "")
	return s.err
}

func (s *Session) stop(ctx context.Context, reason, why string) {
	s.cutShort(reason, why)
	go func() {
		// A stopped process would not see SIGTERM.
		_ = errors.Join(s.main.Signal(syscall.SIGTERM), s.main.Signal(syscall.SIGCONT))
		select {
		case <-ctx.Done():
			_ = s.main.Signal(syscall.SIGKILL)
		case <-s.done:
		}
	}()
	select {
	case <-s.done:
		return
	case <-ctx.Done():
	}
	// The init has a moment to do it, and is not relied on.
	defer time.AfterFunc(time.Second, func() { s.runtime.Kill(); s.main.abandon() }).Stop()
	<-s.done
}

// Exec starts another command in the session. It ends with the session, at the latest.
func (s *Session) Exec(ctx context.Context, c Command) (*Process, error) {
	s.emit(Executed, "")
	return s.spawn(ctx, c, false)
}

func (s *Session) spawn(ctx context.Context, c Command, main bool) (*Process, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	conn, err := openStream(s.control, guest.Attach, 0)
	if err != nil {
		return nil, fmt.Errorf("job %s: %w", s.id, ErrNotRunning)
	}
	return startProcess(ctx, &guest.Channel{UnixConn: conn}, c, main, s.plan.view)
}

func (s *Session) readControl(handle func(guest.Message)) {
	for {
		m, files, err := s.control.Receive()
		if err != nil {
			s.control.Close()
			return
		}
		guest.CloseAll(files)
		handle(m)
	}
}

// supervise waits for the command, and takes the session down.
func (s *Session) supervise() {
	p := s.plan
	if p.Timeout > 0 {
		defer time.AfterFunc(p.Timeout, func() {
			ctx, cancel := context.WithTimeout(context.Background(), timeoutGrace)
			defer cancel()
			s.stop(ctx, Timeout, fmt.Sprintf("timed out after %v", p.Timeout))
		}).Stop()
	}
	select {
	case <-s.main.done:
	case <-s.runtime.Done():
		s.control.Close() // an init that has outlived its runtime takes this as the end
		<-s.main.done
	}
	result, err := s.main.result, s.main.err
	s.step("command ended")
	s.leaving.Store(true)
	exit := s.shutDown()
	s.step("runtime ended")
	if s.guard != nil {
		if loss, ok := errors.AsType[*protect.LostError](s.guard.Check()); ok {
			s.protectionLost(loss)
		}
	}
	if crashed := errors.Is(err, ErrCrashed); s.blameLimits(result, crashed) || crashed {
		result, err = Result{Code: killedCode, Signal: syscall.SIGKILL}, nil
		s.cutShort(Crashed, strings.TrimSpace(fmt.Sprintf("%v (%v) %s", ErrCrashed, cmp.Or(exit, errors.New("no error")), s.runtimeLog())))
	}
	if problem, ok := errors.AsType[*tiers.Problem](exit); ok { // the tier could not clear up
		err = errors.Join(err, problem)
	}
	s.net.close()
	result.Refusals = s.net.proxy.Refused()
	if changed := p.protection.Unreviewed(s.started); len(changed) > 0 {
		s.notice(Unreviewed, "git will obey these files, which the session wrote; read them before you run git here: "+strings.Join(changed, ", "))
	}
	s.explainGit(result)
	err = errors.Join(err, s.sandbox.run(), s.host.run())

	s.mu.Lock()
	result.Reason = s.reason
	s.mu.Unlock()
	switch result.Reason {
	case Timeout:
		result.Code = timeoutCode
	case ProtectionLost, Crashed:
		result.Code = job.OwnFailure
	}
	s.result, s.err = result, errors.Join(err, s.endRecord(job.Outcome{Code: result.Code, Signal: result.Signal, Reason: result.Reason}))
	s.step("cleared up")
	s.emit(Ended, result.Reason)
	close(s.done)
}

// shutDown has the init leave, and returns how the runtime ended.
func (s *Session) shutDown() error {
	s.control.Close()
	defer time.AfterFunc(exitTime, s.runtime.Kill).Stop()
	exit := s.runtime.Wait()
	if exit != nil {
		exit = errors.Join(exit, tiers.EndStrays(filepath.Join(s.plan.node.runDir(s.id), bundleName)))
	}
	return exit
}

// cutShort gives the first reason for which the node ends the session.
func (s *Session) cutShort(reason, why string) {
	s.mu.Lock()
	first := s.reason == "" || reason == ProtectionLost && s.reason != reason
	if first {
		s.reason = reason
	}
	s.mu.Unlock()
	if first && why != "" {
		s.notice(CutShort, why)
	}
}

func (s *Session) protectionLost(loss *protect.LostError) {
	s.cutShort(ProtectionLost, fmt.Sprintf("%v, so the session was ended; check that path, and start again", loss))
}

// captureLog returns a pipe for the runtime's own output, of which runtimeLog gives the start.
func (s *Session) captureLog() (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	var said head.Writer
	drain := sync.OnceValue(guest.Pump(&said, r))
	s.runtimeLog = func() string {
		_ = drain()
		return said.String()
	}
	s.sandbox.push(drain)
	return w, nil
}
