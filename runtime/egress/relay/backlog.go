package relay

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	stallTime = 2 * time.Second
	// A slow reader takes longer to make room in a splice's buffers, which hold megabytes.
	copyStallTime = 10 * time.Second
	flushTime     = time.Minute
)

// Backlog follows what clients have sent and a relay has yet to pass on. A kernel goes on sending for a
// program that has exited, and so must a relay.
type Backlog struct {
	open    atomic.Int32
	moves   atomic.Int64
	copying atomic.Int32
}

// Begin counts a client until end is first called.
func (b *Backlog) Begin() (end func()) {
	b.open.Add(1)
	return sync.OnceFunc(func() { b.open.Add(-1) })
}

// Copy is the package's Copy, from a client that is counted.
func (b *Backlog) Copy(dst, client net.Conn) error {
	b.copying.Add(1)
	defer b.copying.Add(-1)
	return copyInTurns(dst, client, func() { b.moves.Add(1) })
}

// Watch returns body, whose reads then count as progress.
func (b *Backlog) Watch(body io.ReadCloser) io.ReadCloser { return watchedBody{body, b} }

// Flush returns once no client is counted, or nothing moves any more.
func (b *Backlog) Flush() {
	began := time.Now()
	for moves, moved := b.moves.Load(), began; b.open.Load() > 0 && time.Since(moved) < b.patience() && time.Since(began) < flushTime; {
		time.Sleep(100*time.Microsecond + time.Since(began)/1000)
		if now := b.moves.Load(); now != moves {
			moves, moved = now, time.Now()
		}
	}
}

func (b *Backlog) patience() time.Duration {
	if b.copying.Load() > 0 {
		return copyStallTime
	}
	return stallTime
}

type watchedBody struct {
	io.ReadCloser
	backlog *Backlog
}

func (b watchedBody) Read(p []byte) (int, error) {
	defer b.backlog.moves.Add(1)
	return b.ReadCloser.Read(p)
}
