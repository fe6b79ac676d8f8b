package session

import (
	"context"
	"fmt"
	"runtime"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
	"oz0/runtime/guest"
	"oz0/tiers"
	"oz0/tiers/none"
)

const (
	killedCode = 128 + int(syscall.SIGKILL)
	// leastCPUs is the kernel's smallest quota: 1 ms in each 100.
	leastCPUs = 0.01

	// A kernel of the session's own runs in the session's cgroup, and dies if it cannot make a thread.
	// It needs up to tasksPerTask for each process or thread that it serves.
	tasksPerTask = 3
	// leastTasks is room for a shell and a pipeline.
	leastTasks = 3
)

// kernelTasks is what that kernel needs for itself, its helpers and our init. Each bind mount has
// a thread at both ends of its connection.
func kernelTasks(spec *specs.Spec) int64 {
	return int64(28 + 4*runtime.NumCPU() + 2*oci.Binds(spec))
}

// leastLimits is the least memory and the fewest processes in which a session starts.
func (p *plan) leastLimits(spec *specs.Spec) oci.Limits {
	if p.has(tiers.OwnKernel) {
		return oci.Limits{Memory: 64 << 20, Pids: kernelTasks(spec) + tasksPerTask*leastTasks}
	}
	// The runtime is one more, and so is the process that keeps a systemd scope.
	return oci.Limits{Memory: 16 << 20, Pids: guest.MostThreads + leastTasks + 2}
}

func (p *plan) tooSmall(limit, howFar string) *tiers.Problem {
	return &tiers.Problem{
		Cause: fmt.Sprintf("the %s limit is too small for tier %s, whose own processes count towards it", limit, p.tier.Name()),
		Fix:   fmt.Sprintf("raise --%s, or limits.%[1]s in node.yaml%s", limit, howFar),
	}
}

// applyLimits refuses limits in which the tier cannot start, and completes the spec for the others.
func (p *plan) applyLimits(spec *specs.Spec) error {
	asked, least := p.Limits, p.leastLimits(spec)
	switch {
	case asked.Memory > 0 && asked.Memory < least.Memory:
		return p.tooSmall("memory", fmt.Sprintf(", to %dm or more", least.Memory>>20))
	case asked.Pids > 0 && asked.Pids < least.Pids:
		return p.tooSmall("pids", fmt.Sprintf(", to %d or more", least.Pids))
	case asked.CPUs > 0 && asked.CPUs < leastCPUs:
		return p.tooSmall("cpus", fmt.Sprintf(", to %v or more", leastCPUs))
	case asked.Pids > 0 && p.has(tiers.OwnKernel):
		tasks := uint64(guest.MostThreads + (asked.Pids-kernelTasks(spec))/tasksPerTask)
		spec.Process.Rlimits = append(spec.Process.Rlimits, specs.POSIXRlimit{Type: "RLIMIT_NPROC", Soft: tasks, Hard: tasks})
	}
	return nil
}

// LimitsHit says how often the session has run into its limits. It may be called after Wait too.
func (s *Session) LimitsHit() tiers.LimitsHit {
	if limited, ok := s.runtime.(tiers.Limited); ok {
		return limited.LimitsHit()
	}
	return tiers.LimitsHit{}
}

// blameLimits reports what the limits killed, once the runtime has ended, and returns whether that was the command.
func (s *Session) blameLimits(result Result, crashed bool) bool {
	hit := s.LimitsHit()
	memory := fmt.Sprintf("its limit of %.4g MiB; raise --memory, or limits.memory in node.yaml", float64(s.plan.Limits.Memory)/(1<<20))
	switch {
	case hit.Memory > 0 && (crashed || result.Code == killedCode):
		s.cutShort(OutOfMemory, "out of memory: the session was killed at "+memory)
		return true
	case hit.Memory > 0:
		s.notice(CutShort, "out of memory: a process of the session was killed at "+memory)
	case hit.Pids > 0 && crashed:
		s.cutShort(Crashed, fmt.Sprintf("the sandbox could not make a thread within its limit of %d processes; raise --pids, or limits.pids in node.yaml", s.plan.Limits.Pids))
	}
	return false
}

// limitsProblem says why sessions cannot have limits here. Every tier has them applied in the same way.
func (n *Node) limitsProblem(ctx context.Context) *tiers.Problem {
	return asProblem(n.probe(ctx, none.Tier{}, oci.Limits{Memory: 256 << 20, Pids: 256, CPUs: 0.5}))
}
