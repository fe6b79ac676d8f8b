package conformance

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"oz0/runtime/session"
	"oz0/tiers"
)

// Verdict is how a guarantee stands on a tier.
type Verdict string

// The verdicts.
const (
	Holds       Verdict = "yes"
	Partly      Verdict = "partly" // no case failed, but some were skipped
	Untested    Verdict = "skipped"
	NotEnforced Verdict = "not enforced"
	Broken      Verdict = "FAILED"
)

// Cell sums up the cases of one guarantee on one tier.
type Cell struct {
	Tier    tiers.Name `json:"tier"`
	Verdict Verdict    `json:"verdict"`
	Passed  int        `json:"passed"`
	Cases   int        `json:"cases"`
}

func (c Cell) String() string {
	if c.Verdict == NotEnforced || c.Verdict == Untested {
		return string(c.Verdict)
	}
	return fmt.Sprintf("%s %d/%d", c.Verdict, c.Passed, c.Cases)
}

// Row is a guarantee, with a cell for each tier that was run.
type Row struct {
	Guarantee Guarantee `json:"guarantee"`
	Cells     []Cell    `json:"tiers"`
}

// Absent is a tier that could not be run.
type Absent struct {
	Tier tiers.Name `json:"tier"`
	Why  string     `json:"why"`
	// Required is set when it was asked for, or when no other sandbox is ready.
	Required bool `json:"required"`
}

// Report is a run of the suite on this machine.
type Report struct {
	Version int          `json:"version"`
	OK      bool         `json:"ok"`
	Tiers   []tiers.Name `json:"tiers"`
	Absent  []Absent     `json:"not_ready"`
	Matrix  []Row        `json:"matrix"`
	Results []Result     `json:"results"`
}

// Select returns the cases whose name or guarantee holds one of the texts, or all for no text.
func Select(texts []string) ([]Case, error) {
	matches := func(c Case, text string) bool {
		return strings.Contains(strings.ToLower(c.Name+"\n"+string(c.Guarantee)), strings.ToLower(text))
	}
	all := Cases()
	for _, text := range texts {
		if !slices.ContainsFunc(all, func(c Case) bool { return matches(c, text) }) {
			return nil, fmt.Errorf("no case has %q in its name or guarantee; --list shows them all", text)
		}
	}
	return slices.DeleteFunc(all, func(c Case) bool {
		return len(texts) > 0 && !slices.ContainsFunc(texts, func(text string) bool { return matches(c, text) })
	}), nil
}

// Ready checks the tiers that are asked for, or all of this system's, and returns those that work.
func Ready(ctx context.Context, node *session.Node, asked []tiers.Name) (ready []tiers.Tier, absent []Absent, err error) {
	all := session.Tiers()
	var names []string
	for _, tier := range all {
		names = append(names, string(tier.Name()))
	}
	for _, name := range asked {
		if !slices.Contains(names, string(name)) {
			return nil, nil, fmt.Errorf("this system has no tier %q; choose from %s", name, strings.Join(names, ", "))
		}
	}
	report, err := node.With(all...).Check(ctx)
	if err != nil {
		return nil, nil, err
	}
	for i, t := range report.Tiers {
		switch {
		case len(asked) > 0 && !slices.Contains(asked, t.Name):
		case t.State == session.Ready:
			ready = append(ready, all[i])
		default:
			absent = append(absent, Absent{t.Name, t.Error(), len(asked) > 0 || report.Tier == 0})
		}
	}
	return ready, absent, nil
}

// NewReport sums up what Run returned for these tiers and cases.
func NewReport(on []tiers.Tier, absent []Absent, cases []Case, results []Result) *Report {
	r := &Report{Version: 1, Tiers: []tiers.Name{}, Absent: append([]Absent{}, absent...), Matrix: []Row{}, Results: results}
	r.OK = r.Count(Fail) == 0 && !slices.ContainsFunc(absent, func(a Absent) bool { return a.Required })
	for _, tier := range on {
		r.Tiers = append(r.Tiers, tier.Name())
	}
	for _, g := range Guarantees() {
		if len(on) == 0 || !slices.ContainsFunc(cases, func(c Case) bool { return c.Guarantee == g }) {
			continue
		}
		denies := slices.ContainsFunc(cases, func(c Case) bool { return c.Guarantee == g && c.Denial })
		row := Row{Guarantee: g}
		for _, tier := range on {
			row.Cells = append(row.Cells, r.cell(g, tier.Name(), denies && !tier.Features().Has(tiers.Confinement)))
		}
		r.Matrix = append(r.Matrix, row)
	}
	return r
}

func (r *Report) cell(g Guarantee, tier tiers.Name, control bool) Cell {
	c, failed := Cell{Tier: tier}, false
	for _, result := range r.Results {
		if result.Guarantee == g && result.Tier == tier {
			c.Cases++
			failed = failed || result.Status == Fail
			if result.Status == Pass {
				c.Passed++
			}
		}
	}
	switch {
	case failed:
		c.Verdict = Broken
	case control:
		c.Verdict = NotEnforced
	case c.Passed == 0:
		c.Verdict = Untested
	case c.Passed < c.Cases:
		c.Verdict = Partly
	default:
		c.Verdict = Holds
	}
	return c
}

// Count is the number of results with a status.
func (r *Report) Count(status Status) int { return len(r.With(status)) }

// With returns the results that have a status.
func (r *Report) With(status Status) []Result {
	return slices.DeleteFunc(slices.Clone(r.Results), func(result Result) bool { return result.Status != status })
}
