package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"oz0/runtime/guest"
)

// KeeperCommand is the first argument of a program that should call KeepTerminal.
const KeeperCommand = "keep-terminal"

// claimEvery is how often we look whether the keyboard has become ours. It is also a pager's head start.
const claimEvery = 200 * time.Millisecond

// takeTerminal passes the keyboard to the command whenever it is ours, until ctx ends.
func (c *console) takeTerminal(ctx context.Context) error {
	if c.terminal == nil {
		return nil
	}
	if c.stdout == nil {
		if err := c.claim(); err != nil {
			return err
		}
	}
	go func() {
		defer c.keys.Close()
		defer context.AfterFunc(ctx, func() { c.keys.Close() })()
		for buf := make([]byte, 32<<10); ctx.Err() == nil; {
			suspendKey, ours := c.holding()
			if !ours {
				if time.Sleep(claimEvery); c.claim() != nil {
					return
				}
				continue
			}
			ready, _ := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, int(claimEvery.Milliseconds()))
			if _, ours = c.holding(); !ours || ready < 1 {
				continue
			}
			n, err := os.Stdin.Read(buf)
			if err != nil {
				return
			}
			if bytes.IndexByte(buf[:n], suspendKey) >= 0 {
				c.suspendedAt.Store(time.Now().UnixNano())
			}
			_, _ = c.keys.Write(buf[:n])
		}
	}()
	return nil
}

func (c *console) holding() (suspendKey byte, ours bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isRaw {
		return 0, false
	}
	return c.saved.Cc[unix.VSUSP], true
}

// claim puts the terminal in raw mode, unless it is another program's: the shell's while we are in the
// background, or that of a pager further down our pipeline.
func (c *console) claim() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isRaw || c.suspended.Load() || c.released.Load() || inBackground() {
		return nil
	}
	modes, err := guest.ReadModes(0)
	if err != nil || c.stdout != nil && modes.Lflag&unix.ICANON == 0 {
		return err
	}
	raw := *cmp.Or(c.saved, modes)
	raw.Iflag &^= unix.IGNBRK | unix.BRKINT | unix.PARMRK | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	raw.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	raw.Cc[unix.VMIN], raw.Cc[unix.VTIME] = 1, 0
	if c.stdout == nil { // or else the next program of a pipeline prints here, and needs its line ends
		raw.Oflag &^= unix.OPOST
	}
	if c.saved == nil {
		if err := c.startKeeper(modes); err != nil {
			return err
		}
		c.saved = modes
	}
	c.isRaw = true
	nudge(c.resized)
	return guest.WriteModes(0, &raw)
}

// startKeeper starts the process that restores the terminal should we be killed.
func (c *console) startKeeper(saved *guest.Modes) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	keeper := exec.Command(self, KeeperCommand)
	keeper.Stdout, keeper.SysProcAttr = c.screen, &syscall.SysProcAttr{Setsid: true}
	modes, err := keeper.StdinPipe()
	if err == nil {
		err = keeper.Start()
	}
	if err != nil {
		return err
	}
	c.keeper = keeper
	return binary.Write(modes, binary.NativeEndian, saved)
}

// yield gives the terminal back as it was, and reports whether we had it.
func (c *console) yield() (had bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if had, c.isRaw = c.isRaw, false; had {
		restore(0, c.saved)
	}
	return had
}

// tidy undoes what a full-screen program that was killed leaves set: the other screen, a hidden
// cursor, colours, mouse reports and bracketed paste. The cursor stays where it is.
const tidy = "\x1b7\x1b[?1047l\x1b8\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l"

func (c *console) releaseTerminal(killed bool) {
	c.released.Store(true)
	if c.yield() && killed {
		_, _ = c.screen.WriteString(tidy)
	}
	if c.keeper != nil {
		_ = c.keeper.Process.Kill()
		_ = c.keeper.Wait()
	}
}

// suspend stops this process as Ctrl-Z would, and returns when the shell continues it.
func (c *console) suspend() {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	c.suspended.Store(true)
	target := os.Getpid()
	if c.yield() {
		target = 0 // the rest of the pipeline did not see the key
	}
	// Unlike SIGSTOP, this is dropped when there is no shell to continue us. Unlike SIGTSTP, we do not catch it.
	_ = syscall.Kill(target, syscall.SIGTTIN)
	select {
	case <-continued:
	case <-time.After(200 * time.Millisecond):
	}
	c.suspended.Store(false)
	if c.terminal != nil && c.stdout == nil {
		_ = c.claim()
	}
}

// restore leaves alone a terminal that is no longer raw. The shell has then set it, or another of our kind
// which had it before us, and whose raw modes we took for the user's.
func restore(fd int, saved *guest.Modes) {
	if now, err := guest.ReadModes(fd); err == nil && now.Lflag&(unix.ICANON|unix.ISIG) == 0 {
		_ = guest.WriteModes(fd, saved)
	}
}

// KeepTerminal restores the terminal on standard output once the process that started it is gone.
func KeepTerminal() {
	var saved guest.Modes
	if binary.Read(os.Stdin, binary.NativeEndian, &saved) != nil {
		return
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	restore(1, &saved)
	_, _ = os.Stdout.WriteString(tidy)
}
