package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"oz0/cmd/internal/cli"
	"oz0/runtime/session"
)

// detachedName is the name under which the program runs again, in the background.
const detachedName = "oz0-node-detached"

func isDetached() bool { return os.Args[0] == detachedName }

// startDetached runs this command line again in a session of its own, which prints the job's ID or an error.
func startDetached() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := &exec.Cmd{Path: self, Args: append([]string{detachedName}, os.Args[1:]...), Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	if n, err := io.Copy(os.Stdout, out); n > 0 || err != nil {
		return err
	}
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() <= 0 {
		return fmt.Errorf("the session's process ended before it was ready: %w", err)
	}
	return cli.Exit(cmd.ProcessState.ExitCode())
}

func runDetached(ctx context.Context, n *session.Node, cfg session.Config) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	cfg.KeepOutput = true
	s, err := n.Start(ctx, cfg)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = s.Stop(context.Background()) })()
	log, err := os.OpenFile(filepath.Join(n.DataDir(), "jobs", s.ID(), "stderr"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return errors.Join(err, s.Stop(ctx))
	}
	if s.Tier().Level() == 0 {
		fmt.Fprintln(os.Stderr, "oz0:", (<-s.Events()).Detail) // while the caller can still see it
	}
	fmt.Println(s.ID())
	// The caller waits until we let go of its streams.
	_ = errors.Join(unix.Dup2(int(log.Fd()), 2), unix.Dup2(int(log.Fd()), 1))
	s.PrintNotices(log)
	s.PrintRefusals(log)
	return cli.ExitWith(s.Wait(context.Background()))
}
