package trim

import "runtime/debug"

func release() { debug.FreeOSMemory() }
