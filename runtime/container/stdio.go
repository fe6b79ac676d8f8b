package container

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"oz0/tiers/sock"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const relayCommand = "oci-relay"

// Dispatch runs this process as a part of a container, and exits, if it was started as one.
// A program that makes containers calls it first.
func Dispatch() {
	dispatchTiers()
	if len(os.Args) == 2 && os.Args[1] == relayCommand {
		if _, err := io.Copy(os.Stdout, struct{ io.Reader }{os.Stdin}); err != nil { // splice would not share the offset
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// relayFiles puts a pipe before each output that is a regular file, which gVisor would overwrite
// from its start. It returns the pipes, for the caller to close.
func (r *record) relayFiles(stdio *[3]*os.File) (pipes []*os.File, err error) {
	var previous os.FileInfo
	for fd := 1; fd <= 2; fd++ {
		info, err := stdio[fd].Stat()
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		if previous != nil && os.SameFile(info, previous) { // one pipe keeps their order
			stdio[fd] = stdio[1]
			continue
		}
		source, pipe, err := os.Pipe()
		if err != nil {
			return pipes, err
		}
		pipes = append(pipes, pipe)
		relay, err := os.StartProcess("/proc/self/exe", []string{"oz0-node", relayCommand}, &os.ProcAttr{
			Dir: "/", Env: []string{}, Files: []*os.File{source, stdio[fd]}, Sys: &syscall.SysProcAttr{Setsid: true},
		})
		source.Close()
		if err != nil {
			return pipes, err
		}
		r.Relays, stdio[fd], previous = append(r.Relays, identify(relay.Pid)), pipe, info
	}
	return pipes, nil
}

// consoleName is the socket to which a tier sends the master of a container's terminal.
const consoleName = "console"

// handOver sizes the terminal that arrives on t, and sends it to consoleSocket or, without one, returns it.
func handOver(t *net.UnixListener, size *specs.Box, consoleSocket string) (*os.File, error) {
	if err := t.SetDeadline(time.Now().Add(killTime)); err != nil {
		return nil, err
	}
	from, err := t.AcceptUnix()
	if err != nil {
		return nil, err
	}
	defer from.Close()
	master, err := sock.ReceiveFile(from)
	if err != nil {
		return nil, err
	}
	if size != nil {
		err = unix.IoctlSetWinsize(int(master.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.Height), Col: uint16(size.Width)})
	}
	if err == nil && consoleSocket == "" {
		return master, nil
	}
	defer master.Close()
	to, dialErr := net.DialUnix("unix", nil, &net.UnixAddr{Name: consoleSocket})
	if err := errors.Join(err, dialErr); err != nil {
		return nil, fmt.Errorf("--console-socket: %w; listen there first", err)
	}
	defer to.Close()
	return nil, sock.SendFile(to, master)
}
