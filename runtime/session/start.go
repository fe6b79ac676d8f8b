package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"oz0/runtime/guest"
	"oz0/runtime/job"
	"oz0/runtime/protect"
	"oz0/tiers"
	"oz0/tiers/disk"
	"oz0/tiers/sock"
)

const (
	bootTime = time.Minute
	// The host may replace a protected file just as it is being mounted.
	launchAttempts = 20
)

// undo is a stack of what to release, last first.
type undo []func() error

func (u *undo) push(f func() error) { *u = append(*u, f) }

func (u *undo) run() error {
	var errs []error
	for _, f := range slices.Backward(*u) {
		errs = append(errs, f())
	}
	*u = nil
	return errors.Join(errs...)
}

// Start runs a command in a new session, and returns once it is running. ctx bounds only the start.
// When Start fails, nothing has run and nothing is left.
func (n *Node) Start(ctx context.Context, cfg Config) (*Session, error) {
	p, err := n.plan(cfg)
	if err == nil {
		err = n.prove(ctx, p)
	}
	if err != nil {
		return nil, err
	}
	s := &Session{
		plan: p, id: cmp.Or(p.JobID, job.NewID()), record: p.Record, started: time.Now(),
		events: make(chan Event, 256), done: make(chan struct{}),
	}
	n.log.Debug("starting", "job", s.id, "tier", p.tier.Name(), "workdir", p.view.workdir)
	if err := s.start(ctx); err != nil {
		outcome := job.Outcome{Code: job.OwnFailure, Reason: job.Refused}
		if failed, ok := errors.AsType[*CommandError](err); ok {
			outcome = job.Outcome{Code: failed.ExitStatus()}
		}
		return nil, errors.Join(err, s.sandbox.run(), s.host.run(), s.endRecord(outcome))
	}
	s.step("command started")
	s.emit(Started, string(p.tier.Name()))
	go s.supervise()
	return s, nil
}

func (s *Session) start(ctx context.Context) error {
	p, n := s.plan, s.plan.node
	l := layout{id: s.id, dir: filepath.Join(n.runDir(s.id), bundleName)}
	if p.JobID != "" || p.Agent != nil || p.KeepOutput {
		record, err := s.needRecord()
		if err != nil {
			return err
		}
		if p.JobID != "" || p.KeepOutput {
			l.home = record.Home()
		}
	}
	runDir, err := n.claimRunDir(s.id)
	if err != nil {
		return err
	}
	s.host.push(func() error { return errors.Join(disk.RemoveTree(runDir.Name()), runDir.Close()) })
	if err := s.keepOutput(); err != nil {
		return err
	}
	if os.Getuid() == 0 && p.has(tiers.Mounts) {
		etc, err := publicEtc(n.dataDir)
		if err != nil {
			return err
		}
		s.host.push(etc.Close)
		l.etc = etc.Name()
	}
	if s.net, err = p.newNetwork(s.refused); err != nil {
		return err
	}
	s.host.push(func() error { s.net.close(); return nil })
	l.net = s.net
	startPublished, err := s.net.publish(p.Publish, p.tier.Name())
	if err != nil {
		return err
	}

	var booted *booted
	for attempt := 1; ; attempt++ {
		booted, err = s.launch(ctx, l)
		if _, again := errors.AsType[*protect.LostError](err); !again || attempt == launchAttempts {
			break
		}
		if err := errors.Join(s.sandbox.run(), disk.RemoveTree(l.dir)); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	handle, err := s.net.serve(s.control, booted.listeners)
	if err != nil {
		return err
	}
	go s.readControl(handle)
	startPublished(s.control)
	listener, err := sock.Listen(runDir.Name(), socketName)
	if err != nil {
		return fmt.Errorf("the session's control socket: %w", err)
	}
	s.sandbox.push(listener.Close)
	if !p.has(tiers.Confinement) {
		s.notice(Unconfined, "this session runs in tier 0, with no sandbox; `oz0-node sandbox check` shows what else this node has")
	}
	s.command = booted.command
	s.main, err = s.spawn(ctx, Command{Args: s.command, Stdin: p.Stdin, Stdout: p.Stdout, Stderr: p.Stderr, Terminal: p.Terminal}, true)
	if err == nil {
		go acceptAll(listener, s.serveControl)
	}
	return err
}

func (s *Session) keepOutput() error {
	if !s.plan.KeepOutput {
		return nil
	}
	for name, stream := range map[string]*io.Writer{"stdout": &s.plan.Stdout, "stderr": &s.plan.Stderr} {
		f, err := os.OpenFile(filepath.Join(s.record.Dir(), name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		s.host.push(f.Close)
		*stream = f
	}
	return nil
}

type booted struct {
	command   []string
	listeners []*os.File
}

// launch brings the sandbox up, protected and watched, with nothing but our init in it.
func (s *Session) launch(ctx context.Context, l layout) (_ *booted, err error) {
	p := s.plan
	if err := os.Mkdir(l.dir, 0o700); err != nil {
		return nil, err
	}
	if l.protected, s.guard = p.protection.Entries, nil; p.has(tiers.Mounts) {
		if s.guard, err = p.protection.Hold(filepath.Join(filepath.Dir(l.dir), journalName)); err != nil {
			return nil, err
		}
		s.sandbox.push(s.guard.Release)
		l.protected = s.guard.Entries
	}
	bundle, command, err := p.assemble(l)
	if err == nil {
		err = bundle.Write()
	}
	if err != nil {
		return nil, err
	}
	conn, initEnd, err := sock.Pair()
	if err != nil {
		return nil, err
	}
	control := &guest.Channel{UnixConn: conn}
	s.control = control
	s.sandbox.push(func() error { control.Close(); return nil })
	logEnd, err := s.captureLog()
	if err == nil {
		boot := s.net.boot(p.has(tiers.HostKernel))
		boot.Limited = p.Limits.Pids > 0
		err = control.Send(boot)
	}
	var runtime tiers.Process
	if err == nil {
		runtime, err = p.tier.Start(tiers.Launch{Host: p.host, Program: p.runtimePath, Bundle: bundle, Files: []*os.File{nil, logEnd, logEnd, initEnd}})
	}
	guest.CloseAll([]*os.File{logEnd, initEnd})
	if err != nil {
		return nil, err
	}
	s.runtime = runtime
	s.step("launched")
	s.sandbox.push(func() error { _ = s.shutDown(); return nil })

	listeners, err := s.awaitReady(ctx)
	if err == nil {
		s.step("ready")
		err = runtime.Started()
	}
	if s.guard != nil && err == nil {
		err = s.watch()
	} else if s.guard != nil && ctx.Err() == nil {
		err = cmp.Or(s.guard.Check(), err)
	}
	if err != nil {
		guest.CloseAll(listeners)
		return nil, err
	}
	return &booted{command, listeners}, nil
}

func (s *Session) awaitReady(ctx context.Context) ([]*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, bootTime)
	defer cancel()
	runtime, control := s.runtime, s.control
	defer context.AfterFunc(ctx, func() { runtime.Kill(); control.Close() })()
	go func() { // a helper that outlives its runtime may hold the other end
		<-runtime.Done()
		control.Close()
	}()
	m, files, err := control.Receive()
	switch {
	case err == nil && m.Kind == guest.Ready:
		return files, nil
	case ctx.Err() != nil:
		return files, fmt.Errorf("starting tier %s: %w", s.Tier(), ctx.Err())
	}
	exit := s.shutDown()
	output := cmp.Or(s.runtimeLog(), fmt.Sprintf("it ended before the session was ready (%v)", cmp.Or(exit, err)))
	problem := tiers.Diagnose(os.DirFS("/proc"), s.Tier(), s.plan.runtimePath, output)
	if hit := s.LimitsHit(); hit.Memory > 0 {
		problem = s.plan.tooSmall("memory", "")
	} else if hit.Pids > 0 {
		problem = s.plan.tooSmall("pids", "")
	}
	if _, err := s.plan.tier.Version(ctx, s.plan.runtimePath); err != nil {
		errors.As(err, &problem)
	}
	return files, fmt.Errorf("tier %s did not start: %w", s.Tier(), problem)
}

func (s *Session) watch() error {
	var restore func(string) error
	if r, ok := s.runtime.(tiers.Reprotector); ok {
		restore = func(path string) error {
			// A sandbox on its way out can mount nothing, and has nothing left that would write.
			if err := r.Reprotect(path); !s.leaving.Load() {
				return err
			}
			return nil
		}
	}
	runtime := s.runtime
	return s.guard.Watch(restore, func(path string) {
		s.notice(Restored, "the host replaced "+path+", which is protected again; check it if you did not change it yourself")
	}, func(loss *protect.LostError) {
		runtime.Kill()
		s.protectionLost(loss)
	})
}
