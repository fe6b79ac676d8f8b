package conformance

import (
	"context"
	"fmt"
	"runtime"
	"sync"

	"oz0/runtime/session"
)

func lifetimeCases() []Case {
	return []Case{
		{Name: "lifetime/stop-kills-in-the-end", Guarantee: Lifetime, Run: stopEscalates},
		{Name: "lifetime/outlives-its-starting-thread", Guarantee: Lifetime, Run: outlivesThread},
	}
}

func stopEscalates(t *T) {
	s, line := t.Lines(`trap 'echo asked' TERM; echo ready; while :; do sleep 1 & wait; done`)
	line()
	grace, over := context.WithCancel(t.Ctx)
	defer over()
	stopped := make(chan error, 1)
	go func() { stopped <- s.Stop(grace) }()
	t.Equal("the trap", line(), "asked")
	over()
	t.Check(<-stopped)
	result, err := s.Wait(t.Ctx)
	t.Check(err)
	t.Equal("the end", fmt.Sprint(result.Code, " ", result.Reason), "137 "+session.Stopped)
}

func outlivesThread(t *T) {
	var box *Box
	var threads sync.WaitGroup
	// A goroutine that ends while it is locked takes its thread with it.
	threads.Go(func() { runtime.LockOSThread(); box = t.Open() })
	threads.Wait()
	if box == nil {
		return // it has failed the case
	}
	for range 200 {
		threads.Go(runtime.LockOSThread)
	}
	threads.Wait()
	t.Equal("after the churn", box.Do("echo alive"), "alive")
}
