package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"oz0/runtime/session"
)

// Open opens the node that the global flags name.
func (g *Globals) Open() (*session.Node, error) {
	g.swept = true
	return session.Open(session.Options{DataDir: g.DataDir, Program: g.Program, Log: g.Log})
}

// Foreground runs a session as if its command had been started directly: on our standard streams
// or terminal, and with our signals. It prints the session's notices and its refusals.
func Foreground(ctx context.Context, node *session.Node, cfg session.Config) (session.Result, error) {
	c := newConsole()
	cfg.Stdin, cfg.Stdout, cfg.Stderr, cfg.Terminal = c.stdin, c.stdout, c.stderr, c.terminal
	var s *session.Session
	var reported chan struct{}
	result, err := c.run(ctx, func(ctx context.Context) (*session.Process, waiter, error) {
		var err error
		if s, err = node.Start(ctx, cfg); err != nil {
			return nil, nil, err
		}
		reported = make(chan struct{})
		go func() {
			defer close(reported)
			s.PrintNotices(c)
		}()
		return s.Main(), func(context.Context) (session.Result, error) {
			if result, err := s.Wait(ctx); ctx.Err() == nil {
				return result, err
			}
			_ = s.Stop(context.Background())
			return s.Wait(context.Background())
		}, nil
	})
	if reported != nil {
		<-reported
		s.PrintRefusals(os.Stderr)
	}
	return result, err
}

// ForegroundExec is Foreground for a further command in a running session.
func ForegroundExec(ctx context.Context, remote *session.Remote, command session.Command) (session.Result, error) {
	c := newConsole()
	command.Stdin, command.Stdout, command.Stderr, command.Terminal = c.stdin, c.stdout, c.stderr, c.terminal
	if term := os.Getenv("TERM"); c.terminal != nil && term != "" {
		command.Env = append([]string{"TERM=" + term}, command.Env...)
	}
	return c.run(ctx, func(ctx context.Context) (*session.Process, waiter, error) {
		p, err := remote.Exec(ctx, command)
		if err != nil {
			return nil, nil, err
		}
		return p, p.Wait, nil
	})
}

// ExitWith turns how a command ended into what a RunE returns.
func ExitWith(result session.Result, err error) error {
	if err != nil || result.Code == 0 {
		return err
	}
	return Exit(result.Code)
}

type waiter func(context.Context) (session.Result, error)

// run starts a command and stands in for it until it ends. A signal during the start cancels that.
func (c *console) run(ctx context.Context, start func(context.Context) (*session.Process, waiter, error)) (session.Result, error) {
	signals := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if !signal.Ignored(sig) { // as under nohup
			signal.Notify(signals, sig)
		}
	}
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGWINCH)
	defer signal.Stop(signals)

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	started := make(chan *session.Process, 1)
	go c.forward(ctx, cancel, signals, started)
	if err := c.takeTerminal(ctx); err != nil {
		return session.Result{}, err
	}
	process, wait, err := start(ctx)
	if err != nil {
		c.releaseTerminal(false)
		if code, ok := context.Cause(ctx).(Exit); ok { //nolint:errorlint // set by forward, unwrapped
			err = code
		}
		return session.Result{}, err
	}
	started <- process
	result, err := wait(ctx)
	c.releaseTerminal(result.Signal != 0 || result.Reason != "")
	return result, err
}

func (c *console) forward(ctx context.Context, cancel context.CancelCauseFunc, signals <-chan os.Signal, started <-chan *session.Process) {
	var process *session.Process
	for {
		var sig syscall.Signal
		var resized <-chan struct{}
		if process != nil {
			resized = c.resized
		}
		select {
		case process = <-started:
			continue
		case <-resized:
			sig = syscall.SIGWINCH
		case received := <-signals:
			sig = received.(syscall.Signal)
		case <-c.stopped:
			sig = syscall.SIGTSTP
		case <-ctx.Done():
			return
		}
		// The command may be running already, and have prompted this signal itself.
		if process == nil {
			select {
			case process = <-started:
			case <-time.After(startGrace):
			}
		}
		switch {
		case sig == syscall.SIGWINCH || sig == syscall.SIGTSTP:
			if process == nil {
				continue
			}
			if sig == syscall.SIGTSTP {
				_ = process.Signal(syscall.SIGSTOP)
				c.suspend()
			}
			if c.terminal != nil {
				_ = process.Resize(c.size())
			}
			if sig == syscall.SIGTSTP {
				_ = process.Signal(syscall.SIGCONT)
			}
		case process == nil:
			cancel(Exit(128 + int(sig)))
		default:
			_ = process.Signal(sig)
		}
	}
}

// startGrace is how long a signal waits for a start to finish before it cancels it.
const startGrace = 200 * time.Millisecond
