// Package clearance is the gate, outside the sandbox, that tool results pass on their way to a model.
package clearance

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"oz0/runtime/agent"
	"oz0/runtime/node"
)

// Holder is an agent whose clearance bounds a job.
type Holder struct {
	Name      string
	Clearance *agent.Clearance // from its definition; nil is no limit
}

// Limit decides which labels a job's model may read. The zero Limit admits none.
type Limit struct {
	tenant  *node.Tenant
	holders []Holder // those that have a clearance
}

// NewLimit returns the strictest of the agents' clearances, each replaced by the tenant's
// for that agent if there is one. Without any, there is no limit.
func NewLimit(tenant *node.Tenant, agents ...Holder) (Limit, error) {
	l := Limit{tenant: tenant}
	for _, h := range agents {
		if h.Clearance = cmp.Or(tenant.Agents[h.Name].Clearance, h.Clearance); h.Clearance == nil {
			continue
		}
		if !slices.Contains(tenant.Levels, h.Clearance.Level) {
			return Limit{}, fmt.Errorf("agent %s has clearance level %q, which is not one of the tenant's [%s]: use one of those, or add it to `levels` in %s",
				h.Name, h.Clearance.Level, strings.Join(tenant.Levels, ", "), tenant.Path)
		}
		l.holders = append(l.holders, h)
	}
	return l, nil
}

// Admits reports whether a result with all of these labels may be read. Under any clearance,
// a result without a label, or with one that the tenant does not know, may not.
func (l Limit) Admits(labels ...node.Label) bool {
	if l.tenant == nil {
		return false
	}
	for _, h := range l.holders {
		if len(labels) == 0 || slices.ContainsFunc(labels, func(label node.Label) bool { return !l.clears(h.Clearance, label) }) {
			return false
		}
	}
	return true
}

func (l Limit) clears(c *agent.Clearance, label node.Label) bool {
	if rank := slices.Index(l.tenant.Levels, label.Level); rank < 0 || rank > slices.Index(l.tenant.Levels, c.Level) {
		return false
	}
	every := slices.Contains(c.Compartments, agent.EveryCompartment)
	for _, compartment := range label.Compartments {
		known := len(l.tenant.Compartments) == 0 || slices.Contains(l.tenant.Compartments, compartment)
		if !known || !every && !slices.Contains(c.Compartments, compartment) {
			return false
		}
	}
	return true
}

// String describes the limit for a record.
func (l Limit) String() string {
	if l.tenant == nil {
		return "nothing"
	}
	var parts []string
	for _, h := range l.holders {
		parts = append(parts, fmt.Sprintf("%s (agent %s)", describe(node.Label(*h.Clearance)), h.Name))
	}
	return cmp.Or(strings.Join(parts, " and "), "no limit")
}

func describe(labels ...node.Label) string {
	var parts []string
	for _, label := range labels {
		part := cmp.Or(label.Level, "unknown")
		if len(label.Compartments) > 0 {
			part += " [" + strings.Join(label.Compartments, ", ") + "]"
		}
		parts = append(parts, part)
	}
	return cmp.Or(strings.Join(parts, " + "), "unknown")
}
