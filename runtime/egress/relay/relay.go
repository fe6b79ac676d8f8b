// Package relay copies between two connections, both ways, without losing a byte.
package relay

import (
	"io"
	"net"
	"time"
)

// linger bounds how long a sender is drained once its receiver has gone.
const linger = 30 * time.Second

// Pipe copies a to b and b to a until both directions have ended, then closes both. The end of one direction
// is passed on as a half-close. Give it bare TCP or Unix connections: Linux then splices.
func Pipe(a, b net.Conn) {
	Join(a, b, func() error { return Copy(b, a) })
}

// Join is Pipe with the direction from a to b done by forward, which may inspect what it passes on.
func Join(a, b net.Conn, forward func() error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		finish(a, b, Copy(a, b))
	}()
	finish(b, a, forward())
	<-done
	a.Close()
	b.Close()
}

// Copy is one direction of Pipe.
func Copy(dst, src net.Conn) error {
	_, err := io.Copy(dst, src)
	return err
}

// finish ends the direction from src to dst. If dst stopped reading, src may still be sending, and closing a
// socket with unread input resets it and drops the reply that is on its way there: so src is drained first.
func finish(dst, src net.Conn, copyErr error) {
	CloseWrite(dst)
	if copyErr != nil {
		_ = src.SetReadDeadline(time.Now().Add(linger))
		_, _ = io.Copy(io.Discard, src)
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
