package container

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/containerd/console"
)

// Run creates and starts a container, passes signals on to it, and deletes it once it has ended,
// unless keep is set. It returns the exit code, or 128 and the signal.
func (s *Store) Run(o Options, keep bool) (code int, err error) {
	// The container's process may be the child of a runtime that has exited.
	if err := adoptOrphans(); err != nil {
		return 0, err
	}
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH)
	defer signal.Stop(signals)
	r, master, err := s.create(o, true)
	if err != nil {
		return 0, err
	}
	defer func() {
		if !keep || err != nil {
			err = errors.Join(err, s.Delete(o.ID, true))
		}
	}()
	resize := func() {}
	if master != nil {
		var detach func()
		if resize, detach, err = attach(master, o.Stdio); err != nil {
			return 0, err
		}
		defer detach()
	}
	if err := s.Start(o.ID); err != nil {
		return 0, err
	}
	var state *os.ProcessState
	ended := make(chan error)
	go func() {
		process, err := os.FindProcess(r.Process.Pid)
		if err == nil {
			state, err = process.Wait()
		}
		ended <- err
	}()
	for {
		select {
		case sig := <-signals:
			if sig == syscall.SIGWINCH {
				resize()
			} else if err := s.Kill(o.ID, sig.(syscall.Signal)); err != nil {
				s.Log.Debug("passing on a signal", "error", err) // the container has just ended
			}
		case err := <-ended:
			if err != nil {
				return 0, errors.Join(err, r.Process.kill())
			}
			if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
				return 128 + int(status.Signal()), nil
			}
			return state.ExitCode(), nil
		}
	}
}

// attach joins the container's terminal to our streams. detach returns once its output is written.
func attach(master *os.File, stdio [3]*os.File) (resize, detach func(), err error) {
	theirs, err := console.ConsoleFromFile(master)
	if err != nil {
		return nil, nil, err
	}
	resize, restore := func() {}, func() error { return nil }
	ours, notTerminal := console.ConsoleFromFile(stdio[0])
	if notTerminal == nil {
		if err := ours.SetRaw(); err != nil {
			return nil, nil, err
		}
		resize, restore = func() { _ = theirs.ResizeFrom(ours) }, ours.Reset
		resize()
	}
	go func() {
		_, _ = io.Copy(master, stdio[0])
		const endOfFile = 4 // Ctrl-D
		_, _ = master.Write([]byte{endOfFile})
	}()
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		_, _ = io.Copy(stdio[1], master) // it ends with EIO, when the last process has
	}()
	return resize, func() { <-drained; _ = restore() }, nil
}
