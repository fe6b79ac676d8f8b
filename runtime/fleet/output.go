package fleet

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Temporal allows a payload 2 MB, and a history 50 MB and 10,000 signals.
const (
	maxChunk   = 256 << 10
	maxOutput  = 2 << 20 // of each stream in each attempt
	outputTail = 64 << 10
	maxPatch   = 16 << 20
	maxRetries = 3
)

// output sends what a job prints in batches. Past its limit, it keeps only the end.
type output struct {
	send func([]byte) error

	mu      sync.Mutex
	pending []byte
	written int
	tail    []byte
}

// Write never blocks on the network, and never fails the job.
func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	room := min(len(p), max(0, maxOutput-o.written))
	o.written += len(p)
	o.pending, o.tail = append(o.pending, p[:room]...), append(o.tail, p[room:]...)
	o.tail = o.tail[max(0, len(o.tail)-outputTail):]
	return len(p), nil
}

// flush sends what is pending. What it cannot send stays for the next time.
func (o *output) flush() error {
	o.mu.Lock()
	pending := o.pending
	o.mu.Unlock()
	for chunk := range slices.Chunk(pending, maxChunk) {
		if err := o.send(chunk); err != nil {
			return err
		}
		o.mu.Lock()
		o.pending = o.pending[len(chunk):]
		o.mu.Unlock()
	}
	return nil
}

// forward flushes until stop is closed, ever less often: a month of output takes about a thousand batches.
func (o *output) forward(stop context.Context) {
	for began := time.Now(); ; {
		select {
		case <-stop.Done():
			return
		case <-time.After(250*time.Millisecond + time.Since(began)/100):
			_ = o.flush()
		}
	}
}

// finish sends the rest, once forward has returned. whole says where all of the output is.
func (o *output) finish(whole string) error {
	o.mu.Lock()
	if skipped := o.written - maxOutput - len(o.tail); skipped > 0 {
		o.pending = fmt.Appendf(o.pending, "\n[oz0: %d bytes left out; they are in %s]\n", skipped, whole)
	}
	o.pending = append(o.pending, o.tail...)
	o.mu.Unlock()
	return o.flush()
}
