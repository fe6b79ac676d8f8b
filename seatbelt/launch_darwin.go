package seatbelt

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"oz0/tiers"
)

const (
	sandboxExec = "/usr/bin/sandbox-exec"
	// wardenCommand makes oz0-node the process that sweeps when the node dies.
	wardenCommand = "seatbelt-warden"
	sweepTime     = 10 * time.Second
)

// Locate implements tiers.Tier.
func (Tier) Locate(tiers.Host) (string, error) {
	if _, err := os.Stat(sandboxExec); err != nil {
		return "", &tiers.Problem{Cause: "this macOS has no " + sandboxExec, Fix: "run the node in a Linux virtual machine", Missing: true}
	}
	if os.Geteuid() == 0 {
		return "", &tiers.Problem{Cause: "Seatbelt cannot take root's privileges away", Fix: "run the node as an ordinary user"}
	}
	return sandboxExec, nil
}

// Version implements tiers.Tier. Seatbelt is part of the system, and changes with its build.
func (Tier) Version(context.Context, string) (string, error) {
	release, releaseErr := unix.Sysctl("kern.osproductversion")
	build, err := unix.Sysctl("kern.osversion")
	return fmt.Sprintf("macOS %s (%s)", release, build), errors.Join(releaseErr, err)
}

// Start implements tiers.Tier.
func (Tier) Start(launch tiers.Launch) (tiers.Process, error) {
	p := &process{mark: Mark(rand.Text()), done: make(chan struct{})}
	plan, err := Lower(launch.Bundle, Caller{
		UID: uint32(os.Getuid()), GID: uint32(os.Getgid()), Mark: p.mark, Respell: tiers.Respell,
		Empty: func(dir string) bool {
			entries, err := os.ReadDir(dir)
			return err == nil && len(entries) == 0
		},
	})
	if err != nil {
		return nil, err
	}
	dismiss, err := startWarden(launch.Node, p.mark)
	if err != nil {
		return nil, fmt.Errorf("starting the session's warden: %w", err)
	}
	if p.Child, err = start(launch, plan); err != nil {
		dismiss()
		return nil, err
	}
	go func() {
		p.err = errors.Join(p.Child.Wait(), p.mark.sweepHost())
		dismiss()
		close(p.done)
	}()
	return p, nil
}

// start runs sandbox-exec, which becomes the bundle's process.
func start(launch tiers.Launch, plan *Plan) (*tiers.Child, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	go func() {
		defer w.Close()
		_, _ = io.WriteString(w, plan.Profile) // a part of it does not parse
	}()
	cmd, process := tiers.NewCommand(launch), launch.Bundle.Spec.Process
	cmd.Args = append(cmd.Args, "-f", "/dev/fd/"+cmd.Donate(r))
	for _, param := range plan.Params {
		cmd.Args = append(cmd.Args, "-D"+param)
	}
	cmd.Args = append(append(cmd.Args, "--"), process.Args...)
	cmd.Env, cmd.Dir = append(cmd.Env, process.Env...), process.Cwd
	return cmd.Start()
}

// startWarden starts an unconfined process, which no session can signal, on a pipe that closes when we die.
func startWarden(program string, mark Mark) (dismiss func(), err error) {
	r, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	cmd := tiers.NewCommand(tiers.Launch{Program: program, Files: []*os.File{r}})
	cmd.Args = append(cmd.Args, wardenCommand, string(mark))
	warden, err := cmd.Start()
	if err != nil {
		lifeline.Close()
		return nil, err
	}
	return func() {
		warden.Kill()
		<-warden.Done()
		lifeline.Close()
	}, nil
}

// Dispatch takes over the process if it was started as a session's warden.
func Dispatch() {
	if len(os.Args) != 3 || os.Args[1] != wardenCommand {
		return
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	if Mark(os.Args[2]).sweepHost() != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

func (m Mark) sweepHost() error {
	ctx, cancel := context.WithTimeout(context.Background(), sweepTime)
	defer cancel()
	return m.sweep(ctx, xnu{})
}

// process is done only after the sweep, which follows however the bundle's process ends.
type process struct {
	*tiers.Child
	mark Mark
	done chan struct{}
	err  error
}

// Started implements tiers.Process. Nothing may run that a sweep could not find.
func (p *process) Started() error {
	inside, insideErr := p.mark.on(xnu{}, p.Pid())
	outside, err := p.mark.on(xnu{}, os.Getpid())
	if err = errors.Join(insideErr, err); err == nil && (!inside || outside) {
		err = errors.New("sandbox_check does not tell them from others")
	}
	if err != nil {
		return &tiers.Problem{Cause: "this macOS cannot find a session's processes: " + err.Error(), Fix: "run the node in a Linux virtual machine"}
	}
	return nil
}

// Done implements tiers.Process.
func (p *process) Done() <-chan struct{} { return p.done }

// Wait implements tiers.Process.
func (p *process) Wait() error {
	<-p.done
	return p.err
}
