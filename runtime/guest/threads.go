package guest

import (
	"runtime"
	"sync"
)

// MostThreads is how many threads a process has, at most, after SpareThreads.
const MostThreads = 13

// SpareThreads makes now the threads that Go may want later: it dies when it cannot have one, as
// it cannot once a session has reached its limit of processes.
func SpareThreads() {
	const spare = 7 // for two that run, and those that wait in system calls
	runtime.GOMAXPROCS(min(2, runtime.GOMAXPROCS(0)))
	var made, freed sync.WaitGroup
	made.Add(spare)
	for range spare {
		freed.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			made.Done()
			made.Wait()
		})
	}
	freed.Wait()
}
