// Package relay copies between two connections, both ways, without losing a byte.
package relay

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"oz0/runtime/trim"
)

const (
	bufferSize = 64 << 10
	busyRead   = 16 << 10 // a read this large marks a stream as busy

	// A splice holds a 1 MiB pipe, even while idle, and past 64 MiB Linux shrinks every new pipe of that user.
	// So only a few busy streams splice at once, each for a short turn.
	maxSplices = 16
	spliceTurn = 500 * time.Millisecond

	drainTime  = time.Minute
	drainBytes = 4 << 20
)

var (
	buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}
	splices atomic.Int32
)

// Pipe copies a to b and b to a until both directions have ended, then closes both. The end of one direction
// is passed on as a half-close. Give it bare TCP or Unix connections: Linux then splices the busy ones.
func Pipe(a, b net.Conn) {
	Join(a, b, func() error { return Copy(b, a) })
}

// Join is Pipe with the direction from a to b done by forward, which may inspect what it passes on.
func Join(a, b net.Conn, forward func() error) {
	var back sync.WaitGroup
	back.Go(func() { finish(a, b, Copy(a, b)) })
	finish(b, a, forward())
	back.Wait()
	a.Close()
	b.Close()
	trim.Soon()
}

// Copy is one direction of Pipe.
func Copy(dst, src net.Conn) error { return copyInTurns(dst, src, func() {}) }

// copyInTurns calls moved after each read and each turn of splicing.
func copyInTurns(dst, src net.Conn, moved func()) error {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	for {
		n, err := src.Read(buf[:])
		if moved(); n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return err
			}
		}
		if n >= busyRead && err == nil {
			err = splice(dst, src)
			moved()
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// splice takes one turn, and returns io.EOF if src ended in it. Other kinds of connection get no turn.
func splice(dst, src net.Conn) error {
	defer splices.Add(-1)
	if splices.Add(1) > maxSplices || !isBare(dst) || !isBare(src) {
		return nil
	}
	_ = src.SetReadDeadline(time.Now().Add(spliceTurn))
	_, err := io.Copy(dst, src)
	_ = src.SetReadDeadline(time.Time{})
	switch {
	case err == nil:
		return io.EOF
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil
	}
	return err
}

func isBare(c net.Conn) bool {
	switch c.(type) {
	case *net.TCPConn, *net.UnixConn:
		return true
	}
	return false
}

// finish ends the direction from src to dst. If dst has gone, src may still be sending, and closing a socket
// with unread input resets it and drops dst's last words on their way there: so src is drained first.
func finish(dst, src net.Conn, copyErr error) {
	CloseWrite(dst)
	if copyErr == nil {
		return
	}
	_ = src.SetReadDeadline(time.Now().Add(drainTime))
	if n, _ := io.CopyN(io.Discard, src, drainBytes); n == drainBytes {
		time.AfterFunc(drainTime, func() { src.Close() }) // it may never stop to read
	}
}

// CloseWrite tells c's peer that nothing more will be sent.
func CloseWrite(c net.Conn) {
	if half, ok := c.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
		return
	}
	c.Close()
}
