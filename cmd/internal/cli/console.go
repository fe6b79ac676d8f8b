package cli

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"oz0/runtime/guest"
	"oz0/runtime/session"
)

// console is our standard streams as a command should get them.
type console struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	terminal       *session.Terminal // set when standard input is a terminal
	stopped        chan struct{}     // the user has stopped the command
	resized        chan struct{}     // the size may have changed while we were not told
	screen         *os.File
	keys           *io.PipeWriter
	suspendedAt    atomic.Int64 // when the suspend key was last typed

	mu                  sync.Mutex
	saved               *guest.Modes // the user's, once we have first claimed the terminal
	isRaw               bool
	suspended, released atomic.Bool
	keeper              *exec.Cmd
}

func isTerminal(fd int) bool {
	_, err := guest.ReadModes(fd)
	return err == nil
}

func newConsole() *console {
	c := &console{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, stopped: make(chan struct{}, 1), resized: make(chan struct{}, 1)}
	modes, err := guest.ReadModes(0)
	if err != nil {
		return c
	}
	c.stdin, c.screen = nil, os.Stdin
	if isTerminal(2) {
		c.stderr, c.screen = nil, os.Stderr
	}
	if isTerminal(1) {
		c.stdout, c.screen = nil, os.Stdout
	}
	c.terminal = &session.Terminal{Size: c.size(), Screen: c.screen, OnStop: c.onStop}
	c.terminal.Keyboard, c.keys = io.Pipe()
	if modes.Lflag&unix.ICANON != 0 { // or else they are a pager's, or those of the shell's prompt
		c.terminal.Modes = modes
	}
	return c
}

func inBackground() bool {
	group, err := unix.IoctlGetInt(0, unix.TIOCGPGRP)
	return err == nil && int32(group) != int32(syscall.Getpgrp())
}

func (c *console) size() session.Size {
	size, err := unix.IoctlGetWinsize(0, unix.TIOCGWINSZ)
	if err != nil {
		return session.Size{}
	}
	return session.Size{Rows: size.Row, Cols: size.Col}
}

// onStop believes a session only just after the user's Ctrl-Z. It could otherwise suspend the very
// process that watches it.
func (c *console) onStop() {
	if time.Since(time.Unix(0, c.suspendedAt.Swap(0))) < 2*time.Second {
		nudge(c.stopped)
	}
}

func nudge(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// Write prints a line of our own while the command may have the terminal.
func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	line := p
	if c.isRaw && c.stderr == nil {
		line = bytes.ReplaceAll(p, []byte("\n"), []byte("\r\n"))
	}
	_, err := os.Stderr.Write(line)
	return len(p), err
}
