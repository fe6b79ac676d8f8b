// Package sock makes the Unix sockets on which our processes and the runtimes talk.
package sock

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// Pair returns two connected sockets: one for this process and one to hand over.
func Pair() (*net.UnixConn, *os.File, error) {
	syscall.ForkLock.RLock() // macOS has no SOCK_CLOEXEC
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(fds[1]), "socket")
	ours, err := Adopt(os.NewFile(uintptr(fds[0]), "socket"))
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return ours, theirs, nil
}

// Adopt turns a Unix socket into a connection, and closes f.
func Adopt(f *os.File) (*net.UnixConn, error) {
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, errors.New("not a Unix socket")
	}
	return unixConn, nil
}

// Listen makes a socket in a directory, whose path may be too long for an address. Only this user
// can connect, and the socket stays until the directory is removed.
func Listen(dir, name string) (l *net.UnixListener, err error) {
	err = within(dir, name, func(path string) error {
		if l, err = net.ListenUnix("unix", &net.UnixAddr{Name: path}); err != nil {
			return err
		}
		l.SetUnlinkOnClose(false)
		if err = os.Chmod(path, 0o600); err != nil {
			l.Close()
		}
		return err
	})
	return l, err
}

// Dial connects to a socket in such a directory.
func Dial(dir, name string) (conn *net.UnixConn, err error) {
	err = within(dir, name, func(path string) error {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
		return err
	})
	return conn, err
}

// within gives use a short path to name.
func within(dir, name string, use func(path string) error) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return shorten(f, name, use)
}
