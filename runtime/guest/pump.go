package guest

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Pump copies a command's output from src, a pipe or a pty, to dst, and closes src at the end. The
// returned function copies what is still waiting and stops: a process left in the background may
// hold the other end for ever. It returns dst's error, if any.
func Pump(dst io.Writer, src *os.File) (drain func() error) {
	done := make(chan error, 1)
	go func() {
		defer src.Close() // if dst has gone, so that the command learns of it
		done <- pump(dst, src)
	}()
	return func() error {
		_ = src.SetReadDeadline(time.Unix(1, 0))
		return <-done
	}
}

func pump(dst io.Writer, src *os.File) error {
	const mostWaiting = 1 << 20 // the largest pipe that an ordinary user can ask for
	buf := make([]byte, 64<<10)
	read := src.Read
	for left := -1; left != 0; {
		n, err := read(buf)
		switch {
		case n > 0:
			if _, err := dst.Write(buf[:n]); err != nil {
				return err
			}
			if left > 0 {
				left = max(0, left-n)
			}
		case errors.Is(err, os.ErrDeadlineExceeded):
			left, read = mostWaiting, func(p []byte) (int, error) { return readNow(src, p) }
		default:
			return nil
		}
	}
	return nil
}

func readNow(f *os.File, p []byte) (n int, err error) {
	raw, err := f.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) { n, err = unix.Read(int(fd), p) })
	return n, errors.Join(controlErr, err)
}
