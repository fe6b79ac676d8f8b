package conformance

import (
	"fmt"
	"html"
	"slices"
	"strings"

	"oz0/runtime/text"
)

// points are the results, and a failure or a skip for each tier that is not ready.
func (r *Report) points() []Result {
	points := slices.Clone(r.Results)
	for _, a := range r.Absent {
		status := Skip
		if a.Required {
			status = Fail
		}
		points = append(points, Result{Tier: a.Tier, Guarantee: "the tier is ready", Case: "check", Status: status, Detail: a.Why})
	}
	return points
}

func (r Result) title() string {
	title := fmt.Sprintf("%s: %s", r.Guarantee, r.Case)
	if r.Status == Open {
		title += " (control: not enforced)"
	}
	return title
}

// TAP returns the report in version 13 of the Test Anything Protocol.
func (r *Report) TAP() string {
	var out strings.Builder
	points, escape := r.points(), strings.NewReplacer(`\`, `\\`, "#", `\#`)
	fmt.Fprintf(&out, "TAP version 13\n1..%d\n", len(points))
	for i, p := range points {
		line := fmt.Sprintf("ok %d - %s: %s", i+1, p.Tier, escape.Replace(text.Line(p.title())))
		switch p.Status {
		case Fail:
			line = "not " + line + "\n# " + strings.ReplaceAll(text.Lines(strings.TrimSpace(p.Detail)), "\n", "\n# ")
		case Skip:
			line += " # SKIP " + escape.Replace(text.Line(p.Detail))
		}
		fmt.Fprintln(&out, line)
	}
	return out.String()
}

// JUnit returns the report as JUnit XML, with a suite for each tier.
func (r *Report) JUnit() string {
	escape := func(s string) string { return html.EscapeString(text.Lines(s)) }
	var out strings.Builder
	out.WriteString(`<?xml version="1.0" encoding="UTF-8"?>` + "\n<testsuites name=\"oz0 conformance\">\n")
	for points := r.points(); len(points) > 0; {
		tier, count := points[0].Tier, map[Status]int{}
		var cases strings.Builder
		n := 0
		for ; n < len(points) && points[n].Tier == tier; n++ {
			p := points[n]
			count[p.Status]++
			fmt.Fprintf(&cases, `    <testcase classname="%s" name="%s" time="%.3f">`, tier, escape(p.title()), p.Duration.Seconds())
			switch p.Status {
			case Fail:
				summary, _, _ := strings.Cut(p.Detail, "\n")
				fmt.Fprintf(&cases, `<failure message="%s">%s</failure>`, escape(summary), escape(p.Detail))
			case Skip:
				fmt.Fprintf(&cases, `<skipped message="%s"/>`, escape(p.Detail))
			}
			cases.WriteString("</testcase>\n")
		}
		fmt.Fprintf(&out, "  <testsuite name=\"%s\" tests=\"%d\" failures=\"%d\" errors=\"0\" skipped=\"%d\">\n%s  </testsuite>\n", tier, n, count[Fail], count[Skip], &cases)
		points = points[n:]
	}
	return out.String() + "</testsuites>\n"
}
