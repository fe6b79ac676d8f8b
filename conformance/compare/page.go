package compare

import (
	_ "embed" // for the style sheet
	"fmt"
	"html"
	"strings"

	"oz0/conformance"
	"oz0/conformance/measure"
	"oz0/runtime/text"
	"oz0/tiers"
)

//go:embed page.css
var style string

// Label is the entry's name in a table.
func (e Entry) Label() string {
	if e.Tier == tiers.None {
		return "no sandbox"
	}
	return string(e.Tier)
}

// Overhead sets an entry against the baseline. A fixed cost is given as a difference, and the rest as a ratio.
func (row Row) Overhead(e Entry) string {
	switch base := row.entry(tiers.None).Median; {
	case e.Cost == 0:
		return ""
	case e.Cost >= 1 && (row.Kind == Start || row.Kind == Exec || row.Kind == Connect):
		return "+" + row.Unit.Format(e.Median-base)
	}
	return fmt.Sprintf("%.1f× the time", e.Cost)
}

// Share is the length of an entry's bar, as a part of the longest in its row.
func (row Row) Share(e Entry) float64 {
	longest := e.Median
	for _, other := range row.Entries {
		longest = max(longest, other.Median)
	}
	return e.Median / longest
}

// Better says which way is good.
func (row Row) Better() string {
	if row.Unit == measure.Rate {
		return "longer is better"
	}
	return "shorter is better"
}

// page is HTML under construction. A template package would keep the linker from pruning oz0-node.
type page struct{ strings.Builder }

// add appends markup, in which each %s takes a text.
func (p *page) add(markup string, texts ...string) {
	for _, t := range texts {
		before, after, _ := strings.Cut(markup, "%s")
		p.WriteString(before + html.EscapeString(text.Lines(t)))
		markup = after
	}
	p.WriteString(markup + "\n")
}

// HTML returns the report as one page that has no script and loads nothing.
func (r *Report) HTML() string {
	var p page
	p.add(`<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">`)
	p.add(`<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">`)
	p.add(`<title>Sandbox tiers on %s</title>`, r.Machine)
	p.add("<style>\n" + style + "</style></head><body><h1>Which tier to use</h1>")
	p.add(`<p class="note">%s · %s</p><p class="advice">%s</p>`, r.Machine, r.Time.Format("2 January 2006, 15:04 MST"), r.Advice.Text)
	for _, a := range r.Conformance.Absent {
		p.add(`<p class="note">%s is not ready: %s</p>`, string(a.Tier), a.Why)
	}
	p.add(`<h2>Costs</h2><p class="note">Each bar is the median of the counted runs (%s), with the tiers taking turns. Point at one for its range.</p><div class="charts">`, fmt.Sprint(r.Runs))
	for _, row := range r.Rows {
		p.chart(row)
	}
	p.add(`</div><h2>Guarantees</h2>`)
	p.guarantees(r.Conformance)
	p.add(`</body></html>`)
	return p.String()
}

func (p *page) chart(row Row) {
	p.add(`<figure><figcaption><h3>%s</h3> <span class="note">%s</span><p class="note">%s</p></figcaption><table>`, row.Name, row.Better(), row.Method)
	for _, e := range row.Entries {
		p.add(`<tr><th scope="row">%s</th>`, e.Label())
		if e.Samples == 0 {
			p.add(`<td colspan="3" class="failed">%s</td></tr>`, e.Error)
			continue
		}
		p.add(`<td class="track" title="%s to %s"><div class="bar level%s" style="width:%s%"></div></td><td class="figure">%s</td><td class="figure note">%s</td></tr>`,
			row.Unit.Format(e.Min), row.Unit.Format(e.Max), fmt.Sprint(e.Tier.Level()), fmt.Sprintf("%.1f", 100*row.Share(e)), row.Unit.Format(e.Median), row.Overhead(e))
	}
	p.add(`</table></figure>`)
}

func (p *page) guarantees(r *conformance.Report) {
	if len(r.Matrix) == 0 {
		p.add(`<p class="note">They were not checked in this run.</p>`)
		return
	}
	p.add(`<table class="matrix"><tr><th scope="col">Guarantee, with the cases that passed</th>`)
	for _, tier := range r.Tiers {
		p.add(`<th scope="col">%s</th>`, string(tier))
	}
	p.add(`</tr>`)
	for _, row := range r.Matrix {
		p.add(`<tr><th scope="row">%s</th>`, string(row.Guarantee))
		for _, cell := range row.Cells {
			p.add(`<td class="%s">%s</td>`, strings.ToLower(string(cell.Verdict)), cell.String())
		}
		p.add(`</tr>`)
	}
	p.add(`</table>`)
	list := func(heading string, results []conformance.Result) {
		if len(results) > 0 {
			p.add(`<h3>%s</h3><ul>`, heading)
			for _, result := range results {
				p.add(`<li>%s: %s <span class="note">%s</span></li>`, string(result.Tier), result.Case, result.Detail)
			}
			p.add(`</ul>`)
		}
	}
	list("Failed", r.With(conformance.Fail))
	list("Skipped", r.With(conformance.Skip))
}
