package guest

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"oz0/tiers/sock"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// Modes are a terminal's settings.
type Modes = unix.Termios

// ReadModes fails unless fd is a terminal.
func ReadModes(fd int) (*Modes, error) { return unix.IoctlGetTermios(fd, getTermios) }

// WriteModes takes effect at once, and keeps what was typed ahead.
func WriteModes(fd int, modes *Modes) error { return unix.IoctlSetTermios(fd, setTermios, modes) }

// terminal is a pty made inside the sandbox, whose bytes travel to the node on a socket.
type terminal struct {
	master *os.File
	stream *net.UnixConn
	drain  func() error
}

// openTerminal takes over socket, and returns the terminal with the command's side of it.
func openTerminal(socket *os.File, size Size, modes *Modes, mendKeys bool) (*terminal, *os.File, error) {
	stream, err := sock.Adopt(socket)
	if err != nil {
		return nil, nil, err
	}
	master, side, err := openPty()
	if err != nil {
		stream.Close()
		return nil, nil, err
	}
	t := &terminal{master: master, stream: stream, drain: Pump(stream, master)}
	t.resize(size)
	if modes != nil {
		_ = WriteModes(int(side.Fd()), modes) // a pty may turn down what only a serial line has
	}
	var keys io.Writer = master
	if mendKeys {
		keys = t.mendedKeys()
	}
	go func() { _, _ = io.Copy(struct{ io.Writer }{keys}, struct{ io.Reader }{stream}) }()
	return t, side, nil
}

func openPty() (master, side *os.File, err error) {
	opened, side, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer opened.Close()
	// A descriptor of our own, which unlike the library's takes deadlines.
	fd, err := unix.FcntlInt(opened.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		side.Close()
		return nil, nil, err
	}
	return os.NewFile(uintptr(fd), "pty"), side, nil
}

func (t *terminal) control(f func(master int)) {
	if raw, err := t.master.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

func (t *terminal) resize(size Size) {
	t.control(func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
}

func (t *terminal) close() {
	_ = t.drain()
	t.stream.Close()
}

// startLed starts a command below a leader that holds the terminal, as a shell would. A command
// that led its own session would be an orphaned group, which Ctrl-Z does not stop.
func startLed(children *reaper, path string, args []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	reports, reportEnd, err := os.Pipe()
	if err != nil {
		return 0, nil, err
	}
	attr.Files = append(attr.Files, reportEnd.Fd())
	attr.Sys.Setctty = true
	leader, err := children.start(os.Args[0], append([]string{os.Args[0], "lead", path}, args...), attr)
	reportEnd.Close()
	var pid int32
	if err == nil {
		err = binary.Read(reports, binary.NativeEndian, &pid)
	}
	if err == nil && pid <= 0 {
		err = syscall.Errno(-pid)
	}
	if err != nil {
		reports.Close()
		return 0, nil, err
	}
	statuses := make(chan syscall.WaitStatus, 1)
	go func() {
		defer reports.Close()
		for {
			var status syscall.WaitStatus
			if binary.Read(reports, binary.NativeEndian, &status) != nil {
				status = <-leader.ended
			}
			statuses <- status
			if !status.Stopped() {
				return
			}
		}
	}()
	return int(pid), statuses, nil
}

// lead runs a command in the terminal's foreground. It reports the command's ID, or minus an errno,
// and then each time that it stops or ends.
func lead(path string, args []string) error {
	const reportFD = 3
	syscall.CloseOnExec(reportFD)
	reports := os.NewFile(reportFD, "reports")
	pid, err := forkExec(path, args, &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Foreground: true},
	})
	if err != nil {
		return binary.Write(reports, binary.NativeEndian, -int32(errno(err)))
	}
	if err := binary.Write(reports, binary.NativeEndian, int32(pid)); err != nil {
		return err
	}
	for {
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(pid, &status, syscall.WUNTRACED, nil); errors.Is(err, syscall.EINTR) {
			continue
		} else if err != nil {
			return err
		}
		if err := binary.Write(reports, binary.NativeEndian, status); err != nil || !status.Stopped() {
			return err
		}
	}
}
