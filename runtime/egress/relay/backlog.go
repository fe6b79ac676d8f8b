package relay

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	stallTime = 10 * time.Second // a slow reader takes this long to make room in buffers of megabytes
	flushTime = time.Minute
)

// Backlog follows what clients have sent and a relay has yet to pass on. A kernel goes on sending for a
// program that has exited, and so must a relay.
type Backlog struct {
	open  atomic.Int32
	moves atomic.Int64
}

// Begin counts a client until end is first called.
func (b *Backlog) Begin() (end func()) {
	b.open.Add(1)
	return sync.OnceFunc(func() { b.open.Add(-1) })
}

// Copy is the package's Copy, from a client that is counted.
func (b *Backlog) Copy(dst, client net.Conn) error {
	return copyInTurns(dst, client, func() { b.moves.Add(1) })
}

// Watch returns body, whose reads then count as progress.
func (b *Backlog) Watch(body io.ReadCloser) io.ReadCloser { return watchedBody{body, b} }

// Flush returns once no client is counted, or nothing moves any more.
func (b *Backlog) Flush() {
	began := time.Now()
	for moves, moved := b.moves.Load(), began; b.open.Load() > 0 && time.Since(moved) < stallTime && time.Since(began) < flushTime; {
		time.Sleep(100*time.Microsecond + time.Since(began)/1000)
		if now := b.moves.Load(); now != moves {
			moves, moved = now, time.Now()
		}
	}
}

type watchedBody struct {
	io.ReadCloser
	backlog *Backlog
}

func (b watchedBody) Read(p []byte) (int, error) {
	defer b.backlog.moves.Add(1)
	return b.ReadCloser.Read(p)
}
