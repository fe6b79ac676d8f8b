// Package head keeps the start of what a program prints, for an error message.
package head

import (
	"strings"
	"sync"
)

// Writer takes any amount, from several goroutines.
type Writer struct {
	mu   sync.Mutex
	kept []byte
}

func (h *Writer) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.kept = append(h.kept, p[:min(len(p), 4096-len(h.kept))]...)
	return len(p), nil
}

func (h *Writer) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.TrimSpace(string(h.kept))
}
