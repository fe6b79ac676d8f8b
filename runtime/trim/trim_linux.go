package trim

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"
)

// release frees the heap's garbage, and unmaps the pages of the program that earlier work touched.
func release() {
	smaps, _ := os.ReadFile("/proc/self/smaps")
	var clean [][2]uintptr
	var start, end uintptr
	for line := range strings.Lines(string(smaps)) {
		fields := strings.Fields(line)
		if !strings.HasSuffix(fields[0], ":") {
			// The program's code and constants come before all that can be written.
			if _, err := fmt.Sscanf(fields[0], "%x-%x", &start, &end); err != nil || strings.Contains(fields[1], "w") || fields[4] == "0" {
				break
			}
		} else if fields[0] == "Anonymous:" && fields[1] == "0" { // not relocated, so it can be read in again
			clean = append(clean, [2]uintptr{start, end - start})
		}
	}
	debug.FreeOSMemory()
	for _, span := range clean {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, span[0], span[1], unix.MADV_DONTNEED)
	}
}
