package tiers

import (
	"fmt"
	"slices"
	"strings"
)

// Need is the least isolation that a job accepts.
type Need int

// The needs, from the strictest.
const (
	NeedGVisor Need = iota // sandbox.isolation: gvisor
	NeedBest               // a bare command
	NeedTier1              // a harness, or a job that an outside event started
	NeedAny                // any other agent
)

// Choose picks the tier for a job. all holds this system's tiers; usable says why one cannot be used.
func Choose(all []Tier, asked Name, need Need, usable func(Tier) error) (Tier, error) {
	levels := map[Need][]int{NeedGVisor: {2}, NeedBest: {2, 1}, NeedTier1: {1, 2}, NeedAny: {1, 0}}[need]
	if asked != "" && asked != Auto {
		if !slices.Contains([]Name{GVisor, Bwrap, Seatbelt, None}, asked) {
			return nil, fmt.Errorf("there is no tier %q; use auto, gvisor, bwrap, seatbelt or none", asked)
		}
		switch {
		case need == NeedGVisor && asked != GVisor:
			return nil, fmt.Errorf("the agent sets sandbox.isolation: gvisor, so it cannot run in tier %s; leave --tier out", asked)
		case need == NeedTier1 && asked == None:
			return nil, fmt.Errorf("a harness, or a job that an outside event started, needs tier 1 and cannot run in tier %s; leave --tier out", asked)
		}
		all = slices.DeleteFunc(slices.Clone(all), func(t Tier) bool { return t.Name() != asked })
		levels = []int{asked.Level()}
	}
	var reasons []string
	for _, level := range levels {
		for _, tier := range all {
			if tier.Name().Level() != level {
				continue
			}
			err := usable(tier)
			if err == nil {
				return tier, nil
			}
			reasons = append(reasons, fmt.Sprintf("%s: %v", tier.Name(), err))
		}
	}
	if len(reasons) == 0 {
		reasons = []string{"this operating system does not have it"}
	}
	headline := "no sandbox tier is ready on this node"
	if need == NeedGVisor {
		headline = "the agent needs isolation.gvisor-sandbox=ready, and this node lacks it"
	} else if len(levels) == 1 {
		headline = fmt.Sprintf("tier %s is not ready on this node", asked)
	}
	return nil, &NotReadyError{Headline: headline, Reasons: reasons}
}

// NotReadyError says that the node has no tier that would do.
type NotReadyError struct {
	Headline string
	Reasons  []string // one per tier that was considered
}

func (e *NotReadyError) Error() string {
	return e.Headline + "\n  " + strings.Join(e.Reasons, "\n  ")
}
