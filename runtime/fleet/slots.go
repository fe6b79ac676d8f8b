package fleet

import (
	"context"
	"sync"

	"go.temporal.io/sdk/worker"
)

// slots bounds the jobs that a node runs, across all its queues. The SDK's own limit counts
// open polls, so a node with fewer slots than queues would leave some queues unserved.
// Here a full node only stops polling, and hands back what an open poll still brings.
type slots struct {
	mu    sync.Mutex
	free  int
	freed chan struct{} // closed when a slot comes free
}

func newSlots(n int) *slots { return &slots{free: n, freed: make(chan struct{})} }

func (s *slots) take() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.free == 0 {
		return false
	}
	s.free--
	return true
}

func (s *slots) give() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free++
	close(s.freed)
	s.freed = make(chan struct{})
}

// ReserveSlot lets a queue be polled as soon as the node has room.
func (s *slots) ReserveSlot(ctx context.Context, _ worker.SlotReservationInfo) (*worker.SlotPermit, error) {
	for {
		s.mu.Lock()
		free, freed := s.free, s.freed
		s.mu.Unlock()
		if free > 0 {
			return &worker.SlotPermit{}, nil
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (*slots) TryReserveSlot(worker.SlotReservationInfo) *worker.SlotPermit { return nil }
func (*slots) MarkSlotUsed(worker.SlotMarkUsedInfo)                         {}
func (*slots) ReleaseSlot(worker.SlotReleaseInfo)                           {}
func (*slots) MaxSlots() int                                                { return 0 }

// tuner gives the SDK these slots for jobs, and its usual limits for the rest.
type tuner struct {
	worker.WorkerTuner
	slots *slots
}

func (t tuner) GetActivityTaskSlotSupplier() worker.SlotSupplier { return t.slots }
