package text

import (
	"strings"
	"sync"
)

// Head keeps the start of what a program prints, for an error message.
type Head struct {
	mu   sync.Mutex
	kept []byte
}

func (h *Head) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.kept = append(h.kept, p[:min(len(p), 2048-len(h.kept))]...)
	return len(p), nil
}

func (h *Head) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.TrimSpace(string(h.kept))
}
