package session

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"oz0/runtime/guest"
	"oz0/tiers/disk"
	"oz0/tiers/sock"
)

// maxCopiedInput is the largest file on standard input that a command gets as a file. A larger one
// comes through a pipe.
const maxCopiedInput = 64 << 20

// streams joins a command's standard streams to the caller's. A session never holds the caller's
// file, socket or terminal: it could reopen the first for writing through /proc, point the second
// elsewhere and type into the third. runsc would also write a file from its start.
type streams struct {
	passed []*os.File // for the init
	lent   *os.File   // the one among them that is not ours to close
	undo   undo
	read   int64 // how much of a copied file the command read
}

func (s *streams) connect(c Command, spawn *guest.Message) error {
	if t := c.Terminal; t != nil {
		conn, theirs, err := sock.Pair()
		if err != nil {
			return err
		}
		s.passed, spawn.Size, spawn.Modes = append(s.passed, theirs), &t.Size, t.Modes
		shown := make(chan struct{})
		go func() {
			defer close(shown)
			_, _ = io.Copy(struct{ io.Writer }{t.Screen}, struct{ io.Reader }{conn})
			conn.Close()
		}()
		stop, err := feed(conn, t.Keyboard, func() {})
		s.undo.push(func() error {
			_ = conn.CloseRead() // what is waiting can still be read
			<-shown
			stop()
			return nil
		})
		if err != nil {
			return err
		}
	} else if c.Stdin != nil {
		if err := s.input(c.Stdin); err != nil {
			return fmt.Errorf("standard input: %w", err)
		}
		spawn.Command.Passed[0] = len(s.passed) > 0
	}
	for i, w := range []io.Writer{c.Stdout, c.Stderr} {
		if w == nil {
			continue
		}
		spawn.Command.Passed[i+1] = true
		// One pipe for both keeps their order.
		if i == 1 && sameWriter(c.Stdout, w) {
			s.passed = append(s.passed, s.passed[len(s.passed)-1])
			continue
		}
		ours, theirs, err := os.Pipe()
		if err != nil {
			return err
		}
		s.passed = append(s.passed, theirs)
		drain := guest.Pump(unsignalled(w), ours)
		s.undo.push(func() error {
			if err := drain(); err != nil && !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.ECONNRESET) {
				return fmt.Errorf("the command's output was lost: %w", err)
			}
			return nil
		})
	}
	return nil
}

func sameWriter(a, b io.Writer) bool {
	if fileA, ok := a.(*os.File); ok {
		if fileB, ok := b.(*os.File); ok {
			infoA, _ := fileA.Stat()
			infoB, _ := fileB.Stat()
			return os.SameFile(infoA, infoB)
		}
	}
	return a != nil && reflect.ValueOf(a).Comparable() && a == b
}

// unsignalled keeps a closed pipe on our own standard output from ending this process, as Go would have it.
func unsignalled(w io.Writer) io.Writer {
	if f, ok := w.(*os.File); ok && (f == os.Stdout || f == os.Stderr) {
		return descriptor(f.Fd())
	}
	return w
}

type descriptor int

func (d descriptor) Write(p []byte) (written int, err error) {
	for written < len(p) {
		n, err := unix.Write(int(d), p[written:])
		switch {
		case errors.Is(err, unix.EAGAIN):
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(d), Events: unix.POLLOUT}}, -1)
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return written, err
		default:
			written += n
		}
	}
	return written, nil
}

// input leaves what the command does not read for the caller's next reader, as a shell loop expects.
func (s *streams) input(r io.Reader) error {
	f, _ := r.(*os.File)
	info, err := f.Stat()
	switch {
	case err != nil:
	case info.Mode().Type() == fs.ModeNamedPipe:
		// gVisor makes the pipe non-blocking, for everyone who shares it.
		fd := f.Fd()
		flags, err := unix.FcntlInt(fd, unix.F_GETFL, 0)
		s.passed, s.lent = append(s.passed, f), f
		s.undo.push(func() error { _, _ = unix.FcntlInt(f.Fd(), unix.F_SETFL, flags); return nil })
		return err
	case info.Mode().IsRegular() && info.Size() <= maxCopiedInput:
		return s.copyInput(f)
	case isNull(info):
		return nil
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	s.passed, s.lent = append(s.passed, theirs), theirs
	stop, err := feed(ours, r, func() { ours.Close() })
	s.undo.push(func() error {
		_ = ours.SetWriteDeadline(time.Unix(1, 0))
		unsent := stop()
		if info != nil && info.Mode().IsRegular() {
			unread, _ := io.Copy(io.Discard, theirs)
			_, _ = f.Seek(-unread-unsent, io.SeekCurrent)
		}
		ours.Close()
		return theirs.Close()
	})
	return err
}

func isNull(info fs.FileInfo) bool {
	null, err := os.Stat(os.DevNull)
	return err == nil && os.SameFile(info, null)
}

func (s *streams) copyInput(f *os.File) error {
	start, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	duplicate, err := disk.Nameless()
	if err != nil {
		return err
	}
	s.passed = append(s.passed, duplicate)
	size, err := io.Copy(duplicate, f)
	s.undo.push(func() error { _, _ = f.Seek(start+min(max(s.read, 0), size), io.SeekStart); return nil })
	if errors.Is(err, syscall.EBADF) {
		return nil // opened for writing only, as nohup does
	}
	_, seekErr := duplicate.Seek(0, io.SeekStart)
	return errors.Join(err, seekErr)
}

// feed copies src to dst in the background and then calls done. Stopping it takes no further byte from
// a file, and returns how many were read but not written. Another kind of reader may stay blocked.
func feed(dst io.Writer, src io.Reader, done func()) (stop func() int64, err error) {
	f, ok := src.(*os.File)
	if !ok {
		go func() {
			if src != nil {
				_, _ = io.Copy(dst, src)
			}
			done()
		}()
		return func() int64 { return 0 }, nil
	}
	stopped, stopper, err := os.Pipe()
	if err != nil {
		done()
		return func() int64 { return 0 }, err
	}
	unsent := make(chan int64, 1)
	go func() {
		defer stopped.Close()
		buf, n, written := make([]byte, 32<<10), 0, 0
		for err := error(nil); err == nil && awaitInput(int(f.Fd()), int(stopped.Fd())); {
			if n, err = f.Read(buf); n == 0 {
				written = 0
			} else {
				written, err = dst.Write(buf[:n])
			}
		}
		done()
		unsent <- int64(n - written)
	}()
	return func() int64 { stopper.Close(); return <-unsent }, nil
}

// awaitInput reports whether fd became readable before stop did.
func awaitInput(fd, stop int) bool {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}, {Fd: int32(stop), Events: unix.POLLIN}}
	for {
		if _, err := unix.Poll(fds, -1); !errors.Is(err, unix.EINTR) {
			return err == nil && fds[1].Revents == 0
		}
	}
}

// sent closes our copies of what the init now has.
func (s *streams) sent() {
	for _, f := range s.passed {
		if f != s.lent {
			f.Close()
		}
	}
	s.passed = nil
}

// finish ends the relays, once all output is written.
func (s *streams) finish(read int64) error {
	s.sent()
	s.read = read
	return s.undo.run()
}
