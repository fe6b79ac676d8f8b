package guest

import "syscall"

func becomeInit() error { return nil }

// killDescendants reaches only the commands' own groups, as macOS hands orphans to launchd.
func killDescendants(commands map[int]*child) {
	for pid := range commands {
		_ = syscall.Kill(-pid, syscall.SIGKILL)
	}
}
