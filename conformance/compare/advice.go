package compare

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"oz0/conformance"
	"oz0/tiers"
)

// Advice names the tier to use, or none if no tier is fit.
type Advice struct {
	Tier tiers.Name `json:"tier"`
	Text string     `json:"text"`
}

// affordable is how many times slower the stronger tier may be, and still be the one for all work.
const affordable = 1.5

// Recommend picks the strongest tier that passed and did the work, unless a weaker one is much faster.
func Recommend(r *Report) Advice {
	var fit []tiers.Name
	var faults []string
	for _, tier := range r.Conformance.Tiers {
		if fault := r.fault(tier); fault != "" {
			faults = append(faults, fault)
		} else {
			fit = append(fit, tier)
		}
	}
	switch {
	case len(fit) == 0:
		return Advice{"", "No tier can be recommended: " + strings.Join(faults, "; ") + "."}
	case len(fit) == 1 && len(faults) > 0:
		return Advice{fit[0], fmt.Sprintf("Use %s: %s.", fit[0], strings.Join(faults, "; "))}
	case len(fit) == 1:
		return Advice{fit[0], fmt.Sprintf("Use %s: it is the only sandbox measured, and nothing failed in it.", fit[0])}
	}
	slices.SortStableFunc(fit, func(a, b tiers.Name) int { return a.Level() - b.Level() })
	weak, strong := fit[0], fit[len(fit)-1]
	work, times := r.slowdown(strong, weak)
	if times <= affordable {
		return Advice{strong, fmt.Sprintf("Use %s: it has a kernel of its own, and %s takes %.1f times as long as in %s.", strong, work, times, weak)}
	}
	return Advice{weak, fmt.Sprintf("Use %s, unless the code may attack the kernel: %s has one of its own, but there %s takes %.1f times as long.", weak, strong, work, times)}
}

// decisive holds the rows that stand for the work, and its name.
func (r *Report) decisive() (string, []Kind) {
	if slices.ContainsFunc(r.Rows, func(row Row) bool { return row.Kind == Command }) {
		return "your command", []Kind{Command}
	}
	return "file, process and network work", []Kind{Files, Spawn, Download}
}

// fault says why a tier is not to be used, if it is not.
func (r *Report) fault(tier tiers.Name) string {
	for _, result := range r.Conformance.With(conformance.Fail) {
		if result.Tier == tier {
			return fmt.Sprintf("%s failed the check that %s", tier, result.Guarantee)
		}
	}
	for _, row := range r.Rows {
		if row.Kind != Memory && row.entry(tier).Samples == 0 { // not every system tells the memory
			return fmt.Sprintf("%s failed in %s", row.Name, tier)
		}
	}
	return ""
}

// slowdown is the geometric mean of how much longer the work takes in one tier than in the other.
func (r *Report) slowdown(tier, base tiers.Name) (work string, times float64) {
	work, kinds := r.decisive()
	times = 1
	for _, row := range r.Rows {
		if slices.Contains(kinds, row.Kind) {
			times *= row.Unit.Cost(row.entry(tier).Median, row.entry(base).Median)
		}
	}
	return work, math.Pow(times, 1/float64(len(kinds)))
}

func (row Row) entry(tier tiers.Name) Entry {
	if i := slices.IndexFunc(row.Entries, func(e Entry) bool { return e.Tier == tier }); i >= 0 {
		return row.Entries[i]
	}
	return Entry{}
}
