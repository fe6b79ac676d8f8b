package session

import (
	"context"
	"errors"
	"sync"
	"syscall"

	"oz0/runtime/guest"
	"oz0/runtime/job"
)

// Process is a command running in a session.
type Process struct {
	channel *guest.Channel
	streams *streams
	done    chan struct{}
	result  Result
	err     error
}

// umask can only be read by setting it, so for that instant it errs on the private side.
var umask = sync.OnceValue(func() int {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return mask
})

// startProcess runs c on a channel that leads to a session's init. It takes over the channel.
// v is as much as is known of what the session sees.
func startProcess(ctx context.Context, channel *guest.Channel, c Command, main bool, v *view) (_ *Process, err error) {
	p := &Process{channel: channel, streams: &streams{}, done: make(chan struct{})}
	defer func() {
		if err != nil {
			channel.Close()
			_ = p.streams.finish(0)
		}
	}()
	if len(c.Args) == 0 {
		return nil, errors.New("no command is given; put it after --")
	}
	env, err := expandEnv(c.Env)
	if err != nil {
		return nil, err
	}
	spawn := guest.Message{Kind: guest.Spawn, Command: &guest.Command{Args: guest.Bytes(c.Args), Env: guest.Bytes(env), Main: main, Umask: umask()}}
	if err := p.streams.connect(c, &spawn); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { channel.Close() })()
	var reply guest.Message
	err = channel.Send(spawn, p.streams.passed...)
	if p.streams.sent(); errors.Is(err, syscall.E2BIG) {
		return nil, &CommandError{Name: c.Args[0], Err: syscall.E2BIG}
	} else if err == nil {
		reply, err = p.receive()
	}
	switch {
	case err != nil:
		return nil, errors.Join(ErrCrashed, ctx.Err())
	case reply.Kind != guest.Running:
		return nil, &CommandError{Name: c.Args[0], Err: reply.Errno, Hint: hiddenHint(c.Args[0], reply.Errno, v)}
	}
	go p.follow(c.Terminal)
	return p, nil
}

func (p *Process) receive() (guest.Message, error) {
	m, files, err := p.channel.Receive()
	guest.CloseAll(files)
	return m, err
}

func (p *Process) follow(terminal *Terminal) {
	defer close(p.done)
	m, err := p.receive()
	for ; err == nil && m.Kind == guest.Stopped; m, err = p.receive() {
		if terminal != nil && terminal.OnStop != nil {
			terminal.OnStop()
		}
	}
	p.channel.Close()
	p.result, p.err = Result{Code: m.Code & 0xff, Signal: m.Signal & 0x7f}, p.streams.finish(m.Offset)
	if err != nil || m.Kind != guest.Exited {
		p.result, p.err = Result{Code: job.OwnFailure, Reason: Crashed}, ErrCrashed
	}
}

// abandon stops waiting for a sandbox that has been killed.
func (p *Process) abandon() { p.channel.Close() }

// Signal sends a signal to the command's process group; SIGUSR1 and SIGUSR2 go to the command alone.
func (p *Process) Signal(signal syscall.Signal) error {
	return p.channel.Send(guest.Message{Kind: guest.Signal, Signal: signal})
}

// Resize sets the size of the command's terminal.
func (p *Process) Resize(size Size) error {
	return p.channel.Send(guest.Message{Kind: guest.Resize, Size: &size})
}

// Wait returns once the command has ended and its output has been written. If ctx ends first, it runs on.
func (p *Process) Wait(ctx context.Context) (Result, error) {
	select {
	case <-p.done:
		return p.result, p.err
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
}
