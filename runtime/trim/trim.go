// Package trim gives memory back when a process that mostly waits has gone quiet.
package trim

import (
	"runtime/debug"
	"sync/atomic"
	"time"
)

const quiet = 400 * time.Millisecond

var timer atomic.Pointer[time.Timer]

// Enable is for a program's main, as it affects the whole process. A short run ends before it costs anything.
func Enable() {
	timer.Store(time.AfterFunc(quiet, func() {
		debug.SetGCPercent(50) // the default lets a heap reach 4 MB, several times what a session keeps
		release()
	}))
}

// Soon says that a piece of work has ended. It does nothing before Enable.
func Soon() {
	if t := timer.Load(); t != nil {
		t.Reset(quiet)
	}
}
