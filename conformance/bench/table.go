package main

import (
	"fmt"
	"slices"
	"strings"

	"oz0/conformance/measure"
	"oz0/runtime/text"
)

// table prints its rows as they are measured.
type table struct {
	b       *bench
	columns []contender
}

// row is one kind of work, done by each contender.
type row struct {
	table
	name    string
	unit    measure.Unit
	figures []measure.Figure
}

// verdict is a line of the table of targets.
type verdict struct{ work, ours, against, target, measured, held string }

func (b *bench) table(title, method string, columns ...contender) table {
	fmt.Printf("\n## %s\n\n%s\n\n", title, method)
	header := []string{"Work"}
	for _, c := range columns {
		header = append(header, string(c))
	}
	printRow(header...)
	fmt.Println("|---" + strings.Repeat("|--:", len(columns)) + "|")
	return table{b, columns}
}

func printRow(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

// measure adds a row. trial returns nil for a contender that cannot do the work.
func (t table) measure(name string, unit measure.Unit, rounds int, trial func(contender) measure.Trial) row {
	var trials []measure.Trial
	for _, c := range t.columns {
		trials = append(trials, trial(c))
	}
	return t.add(name, unit, measure.Interleave(t.b.ctx, t.b.rounds(rounds), trials))
}

func (t table) add(name string, unit measure.Unit, figures []measure.Figure) row {
	cells := []string{name}
	for i, f := range figures {
		switch {
		case f.Error != "":
			cells, t.b.failures = append(cells, "failed"), append(t.b.failures, fmt.Sprintf("%s, %s: %s", name, t.columns[i], text.Line(f.Error)))
		case f.Samples == 0:
			cells = append(cells, "-")
		default:
			cells = append(cells, unit.Format(f.Median))
		}
	}
	printRow(cells...)
	return row{t, name, unit, figures}
}

func (r row) of(c contender) measure.Figure { return r.figures[slices.Index(r.columns, c)] }

func (r row) judge(ours contender, against, target, measured string, held bool, from ...measure.Figure) {
	v := verdict{r.name, string(ours), against, target, measured, "yes"}
	if slices.ContainsFunc(from, func(f measure.Figure) bool { return f.Samples == 0 }) {
		v.measured, v.held = "not measured", "**no**"
	} else if !held {
		v.held = "**no**"
	}
	r.b.verdicts = append(r.b.verdicts, v)
}

// faster sets the target that ours is so many times as fast as peer.
func (r row) faster(ours, peer contender, times float64) {
	got := r.unit.Cost(r.of(peer).Median, r.of(ours).Median)
	r.judge(ours, string(peer), fmt.Sprintf("%g× as fast", times), fmt.Sprintf("%.2f×", got), got >= times, r.of(ours), r.of(peer))
}

// within sets the target that ours costs at most so many percent more than base.
func (r row) within(ours contender, against string, base measure.Figure, percent float64) {
	got := 100 * (r.unit.Cost(r.of(ours).Median, base.Median) - 1)
	r.judge(ours, against, fmt.Sprintf("within %g%%", percent), fmt.Sprintf("%+.1f%%", got), got <= percent, r.of(ours), base)
}

// conclude prints the targets. One that is missed is no error, but a measurement that failed is.
func (b *bench) conclude() error {
	if len(b.verdicts) > 0 {
		fmt.Print("\n## Targets\n\n| Work | Ours | Against | Target | Measured | Held |\n|---|---|---|---|--:|---|\n")
	}
	for _, v := range b.verdicts {
		printRow(v.work, v.ours, v.against, v.target, v.measured, v.held)
	}
	if len(b.failures) > 0 {
		return fmt.Errorf("these measurements failed:\n  %s", strings.Join(b.failures, "\n  "))
	}
	return nil
}
