package fleet

import (
	"strconv"
	"strings"

	"oz0/runtime/agent"
	"oz0/runtime/session"
)

// Needs is what a job asks of a node.
type Needs struct {
	Tier1  bool `json:"tier1,omitempty"`
	GVisor bool `json:"gvisor,omitempty"`
	Ptrace bool `json:"ptrace,omitempty"`
}

func needsOf(def *agent.Definition, outsideEvent bool) Needs {
	if def.Sandbox.Isolation == agent.IsolationGVisor {
		return Needs{GVisor: true} // which is above tier 1, and brings its own Yama
	}
	return Needs{Tier1: def.Harness != nil || outsideEvent, Ptrace: def.Sandbox.Ptrace}
}

// met returns every set of needs that a node with these labels meets.
func met(labels map[string]string) (all []Needs) {
	tier, _ := strconv.Atoi(labels[session.LabelTier])
	for _, n := range []Needs{{}, {Tier1: true}, {Ptrace: true}, {Tier1: true, Ptrace: true}, {GVisor: true}} {
		if (!n.Tier1 || tier >= 1) && (!n.Ptrace || labels[session.LabelPtrace] == session.Ready) && (!n.GVisor || labels[session.LabelGVisor] == session.Ready) {
			all = append(all, n)
		}
	}
	return all
}

// describe returns the task queue for these needs, and the labels that they stand for.
func (n Needs) describe() (queue, labels string) {
	queue = "oz0-jobs"
	var all []string
	add := func(needed bool, suffix, label string) {
		if needed {
			queue, all = queue+suffix, append(all, label)
		}
	}
	add(n.Tier1, "-tier1", "sandbox.tier>=1")
	add(n.GVisor, "-gvisor", "isolation.gvisor-sandbox=ready")
	add(n.Ptrace, "-ptrace", "sandbox.ptrace=ready")
	return queue, strings.Join(all, " and ")
}
