package seatbelt

import (
	"context"
	"fmt"
	"strings"

	"oz0/tiers"
)

// Mark tells one session's processes from all others. macOS has no PID namespace, cgroup or
// subreaper, but a process cannot leave its profile, and the kernel says what any profile allows.
// So the profile allows one Mach name made from the mark and denies another, as no other profile does.
type Mark string

func (m Mark) allowed() string { return "ai.oz0.in." + string(m) }
func (m Mark) denied() string  { return "ai.oz0.out." + string(m) }

func (m Mark) valid() bool {
	return m != "" && strings.Trim(strings.ToUpper(string(m)), "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789") == ""
}

// identity is a process, as opposed to a later one with its ID.
type identity struct {
	pid     int
	started int64
}

// kernel is what a sweep needs of the system.
type kernel interface {
	// processes lists the user's processes at one instant.
	processes() ([]identity, error)
	// lookup asks whether a process may look up a Mach name. One that is gone may not.
	lookup(pid int, name string) (allowed bool, err error)
	kill(pid int)
}

// on reports whether a process has the mark. The denied name comes first: in the other order, a
// stranger that entered some profile between the two questions would answer as one of ours.
func (m Mark) on(k kernel, pid int) (bool, error) {
	if free, err := k.lookup(pid, m.denied()); free || err != nil {
		return false, err
	}
	return k.lookup(pid, m.allowed())
}

// sweep kills every process that has the mark. Finding none proves nothing, as one may fork and exit
// between the list and the question. The proof is a list that holds only processes already cleared.
func (m Mark) sweep(ctx context.Context, k kernel) error {
	cleared := map[identity]bool{}
	for {
		listed, err := k.processes()
		if err != nil {
			return &tiers.Problem{Cause: "the session may have left processes, as they cannot be listed: " + err.Error()}
		}
		var suspect int
		for _, p := range listed {
			if cleared[p] {
				continue
			}
			suspect = p.pid
			ours, err := m.on(k, p.pid)
			if cleared[p] = !ours && err == nil; ours {
				k.kill(p.pid)
			}
		}
		if suspect == 0 {
			return nil
		}
		if ctx.Err() != nil {
			return &tiers.Problem{Cause: fmt.Sprint("the session may have left processes, still confined, such as ", suspect), Fix: "look for them with ps"}
		}
	}
}
