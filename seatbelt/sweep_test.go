package seatbelt

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
)

const ours, other, unconfined Mark = "OURS", "OTHER", ""

// fakeKernel holds the mark of each process. after runs after each list and each answer.
type fakeKernel struct {
	running map[int]Mark
	starts  map[int]int64
	after   func(k *fakeKernel, listed bool)
	err     error
}

func (k *fakeKernel) processes() (all []identity, _ error) {
	for _, pid := range k.pids() {
		all = append(all, identity{pid: pid, started: k.starts[pid]})
	}
	k.after(k, true)
	return all, nil
}

func (k *fakeKernel) pids() []int { return slices.Sorted(maps.Keys(k.running)) }

func (k *fakeKernel) lookup(pid int, name string) (bool, error) {
	defer k.after(k, false)
	mark, ok := k.running[pid]
	return ok && (mark == unconfined || name == mark.allowed()), k.err
}

func (k *fakeKernel) kill(pid int) { delete(k.running, pid) }

// hop has process 100 fork and exit after each of some lists.
func hop(times int) func(*fakeKernel, bool) {
	pid := 100
	return func(k *fakeKernel, listed bool) {
		if listed && pid < 100+times {
			delete(k.running, pid)
			pid++
			k.running[pid] = ours
		}
	}
}

func TestASweepKillsTheSessionAndNothingElse(t *testing.T) {
	for name, after := range map[string]func(*fakeKernel, bool){
		"at rest":                    hop(0),
		"one that forks and is gone": hop(5),
		"a stranger enters a profile between two questions": func(k *fakeKernel, listed bool) {
			if _, alive := k.running[1]; alive && !listed {
				k.running[1] = other
			}
		},
	} {
		k := &fakeKernel{running: map[int]Mark{1: unconfined, 2: other, 3: ours, 100: ours}, after: after}
		if err := ours.sweep(t.Context(), k); err != nil || !slices.Equal(k.pids(), []int{1, 2}) {
			t.Errorf("%s: %v, leaving %v", name, err, k.running)
		}
	}
}

func TestASweepIsNotFooledByAReusedID(t *testing.T) {
	k := &fakeKernel{running: map[int]Mark{1: unconfined}, after: func(k *fakeKernel, listed bool) {
		if !listed && k.starts == nil {
			k.running[1], k.starts = ours, map[int]int64{1: 1}
		}
	}}
	if err := ours.sweep(t.Context(), k); err != nil || len(k.running) > 0 {
		t.Errorf("%v, leaving %v", err, k.running)
	}
}

func TestASweepThatCannotFinishSaysSo(t *testing.T) {
	over, cancel := context.WithCancel(t.Context())
	cancel()
	k := &fakeKernel{running: map[int]Mark{100: ours}, after: hop(1000)}
	if ours.sweep(over, k) == nil {
		t.Error("a process that kept ahead went unreported")
	}
	ctx, cancel := context.WithCancel(t.Context())
	calls := 0
	k = &fakeKernel{running: map[int]Mark{100: ours}, err: errors.New("no answer"), after: func(*fakeKernel, bool) {
		if calls++; calls == 20 {
			cancel()
		}
	}}
	if ours.sweep(ctx, k) == nil || len(k.running) == 0 {
		t.Error("a process that the kernel would not speak of was cleared or killed")
	}
}
