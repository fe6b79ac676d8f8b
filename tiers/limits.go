package tiers

import "github.com/opencontainers/runtime-spec/specs-go"

// limitFields holds the spec's fields that Command enforces for every tier with ResourceLimits.
var limitFields = []string{
	"linux.resources.memory.limit", "linux.resources.memory.swap",
	"linux.resources.pids.limit", "linux.resources.cpu.quota", "linux.resources.cpu.period",
}

// limitsOf returns nil for a spec that needs no cgroup.
func limitsOf(spec *specs.Spec) *specs.LinuxResources {
	if l := spec.Linux; l != nil && l.Resources != nil && (l.Resources.Memory != nil || l.Resources.Pids != nil || l.Resources.CPU != nil) {
		return l.Resources
	}
	return nil
}

// LimitsHit is the kernel's count of the times that a bundle ran into its limits.
type LimitsHit struct {
	Memory uint64 `json:"memory"` // processes killed
	Pids   uint64 `json:"pids"`   // forks refused
	CPU    uint64 `json:"cpu"`    // periods in which it was held back
}

// Limited is the Process of a tier that declares ResourceLimits.
type Limited interface {
	// LimitsHit may be called during the run and after it.
	LimitsHit() LimitsHit
}
