package cli

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"oz0/runtime/guest"
	"oz0/runtime/session"
)

// KeeperCommand is the first argument of a program that should call KeepTerminal.
const KeeperCommand = "keep-terminal"

// console is our standard streams as a command should get them.
type console struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	terminal       *session.Terminal // set when standard input is a terminal that is ours to use
	stopped        chan struct{}     // the user has stopped the command

	mu          sync.Mutex
	screen      *os.File
	saved, raw  guest.Modes
	isRaw       bool
	keeper      *exec.Cmd
	suspendedAt atomic.Int64 // when the suspend key was last typed
}

func isTerminal(fd int) bool {
	_, err := guest.ReadModes(fd)
	return err == nil
}

func newConsole() (*console, error) {
	c := &console{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, stopped: make(chan struct{}, 1)}
	saved, err := guest.ReadModes(0)
	if err != nil {
		return c, nil
	}
	// Touching the terminal from the background would stop us.
	if c.stdin = nil; inBackground() {
		return c, nil
	}
	c.saved, c.raw, c.screen = *saved, *saved, os.Stdin
	c.raw.Iflag &^= unix.IGNBRK | unix.BRKINT | unix.PARMRK | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	c.raw.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	c.raw.Cc[unix.VMIN], c.raw.Cc[unix.VTIME] = 1, 0
	if isTerminal(2) {
		c.stderr, c.screen = nil, os.Stderr
	}
	// Otherwise the next program of a pipeline prints on this terminal, and needs its line ends.
	if isTerminal(1) {
		c.stdout, c.screen = nil, os.Stdout
		c.raw.Oflag &^= unix.OPOST
	}
	c.terminal = &session.Terminal{
		Size: c.size(), Modes: saved, Keyboard: os.Stdin, Screen: c.screen, OnStop: c.onStop,
		OnKeys: func(keys []byte) {
			if bytes.IndexByte(keys, c.saved.Cc[unix.VSUSP]) >= 0 {
				c.suspendedAt.Store(time.Now().UnixNano())
			}
		},
	}
	return c, nil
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
		select {
		case c.stopped <- struct{}{}:
		default:
		}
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

func (c *console) setRaw(raw bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.terminal == nil || c.isRaw == raw {
		return nil
	}
	if c.isRaw = raw; raw {
		return guest.WriteModes(0, &c.raw)
	}
	return guest.WriteModes(0, &c.saved)
}

// takeTerminal puts the terminal in raw mode, with a keeper that restores it should we be killed.
func (c *console) takeTerminal() error {
	if c.terminal == nil {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	c.keeper = exec.Command(self, KeeperCommand)
	c.keeper.Stdout, c.keeper.SysProcAttr = c.screen, &syscall.SysProcAttr{Setsid: true}
	modes, err := c.keeper.StdinPipe()
	if err == nil {
		err = c.keeper.Start()
	}
	if err == nil {
		err = binary.Write(modes, binary.NativeEndian, [2]guest.Modes{c.saved, c.raw})
	}
	if err != nil {
		return err
	}
	return c.setRaw(true)
}

// tidy undoes what a full-screen program that was killed leaves set: the other screen, a hidden
// cursor, colours, mouse reports and bracketed paste. The cursor stays where it is.
const tidy = "\x1b7\x1b[?1047l\x1b8\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l"

func (c *console) releaseTerminal(killed bool) {
	if c.terminal == nil {
		return
	}
	if killed {
		_, _ = c.screen.WriteString(tidy)
	}
	_ = c.setRaw(false)
	_ = c.keeper.Process.Kill()
	_ = c.keeper.Wait()
}

// suspend stops this process as Ctrl-Z would, and returns when the shell continues it.
func (c *console) suspend() {
	_ = c.setRaw(false)
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	// Unlike SIGSTOP, this is dropped when there is no shell to continue us. Unlike SIGTSTP, we do not catch it.
	target := os.Getpid()
	if c.terminal != nil {
		target = 0 // the rest of the pipeline did not see the key
	}
	_ = syscall.Kill(target, syscall.SIGTTIN)
	select {
	case <-continued:
	case <-time.After(200 * time.Millisecond):
	}
	_ = c.setRaw(true)
}

// KeepTerminal restores the terminal on standard output once the process that started it is gone,
// unless the shell has set its modes by then.
func KeepTerminal() {
	var modes [2]guest.Modes
	if binary.Read(os.Stdin, binary.NativeEndian, &modes) != nil {
		return
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	if now, err := guest.ReadModes(1); err == nil && now.Lflag == modes[1].Lflag && now.Iflag == modes[1].Iflag {
		_ = guest.WriteModes(1, &modes[0])
	}
	_, _ = os.Stdout.WriteString(tidy)
}
