package egress

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Proposal is an entry that would have let refused connections through.
type Proposal struct {
	Entry       string `json:"entry"`
	Count       int    `json:"count"`
	OpenHosting string `json:"open_hosting,omitempty"` // its kind, if OZ-S022 warns of it
}

// Omission is a refusal for which no entry is proposed.
type Omission struct {
	Target string `json:"target"`
	Count  int    `json:"count"`
	Why    string `json:"why"`
}

// Lesson is what a job's refusals say about its lists.
type Lesson struct {
	Agent   []Proposal `json:"agent"`
	Tenant  []Proposal `json:"tenant"`
	Omitted []Omission `json:"omitted"`
}

// Learn proposes entries for refusals. It leaves out what current allows by now, and whatever is denied by
// one of current's ! entries or by one that caused a refusal.
func Learn(refusals []Refusal, current *List) Lesson {
	list := NewList(current.all()...)
	for _, r := range refusals {
		if e, err := ParseEntry(r.DeniedBy, Agent); err == nil && e.deny && !slices.Contains(list.entries, e) {
			list.entries = append(list.entries, e)
		}
	}
	lesson := Lesson{Agent: []Proposal{}, Tenant: []Proposal{}, Omitted: []Omission{}}
	counts := map[Entry]int{}
	for _, r := range refusals {
		if e, whyNot := list.propose(r); whyNot != "" {
			lesson.Omitted = append(lesson.Omitted, Omission{r.Target(), r.Count, whyNot})
		} else {
			counts[e] += r.Count
		}
	}
	for e, count := range counts {
		kind, _ := OpenHosting(e)
		proposal, onTenant := Proposal{e.String(), count, kind}, e
		onTenant.source = Tenant
		if e.source == Tenant {
			lesson.Tenant = append(lesson.Tenant, proposal)
		} else if _, covered := counts[onTenant]; !covered {
			lesson.Agent = append(lesson.Agent, proposal)
		}
	}
	for _, proposals := range [][]Proposal{lesson.Agent, lesson.Tenant} {
		slices.SortFunc(proposals, func(a, b Proposal) int { return cmp.Compare(a.Entry, b.Entry) })
	}
	return lesson
}

// propose returns the entry for r, with the list that it belongs on, or why there is none.
func (l *List) propose(r Refusal) (e Entry, whyNot string) {
	if r.Reason != NotListed && r.Reason != Private {
		return e, r.Why()
	}
	h, err := parseHost(r.Host)
	if err != nil || r.Port == 0 {
		return e, Refusal{Reason: Malformed}.Why()
	}
	t := target{h, r.Port}
	v := l.decide(t)
	if addr, err := netip.ParseAddr(r.Address); err == nil {
		if byAddress := l.match(target{host{addr: canonical(addr)}, t.port}); byAddress.reason == Denied {
			v = byAddress
		}
	}
	switch {
	case v.ok && (v.byTenant || r.Reason == NotListed):
		return e, "it is allowed by now"
	case !v.ok && v.reason != NotListed && v.reason != Private:
		return e, refusalOf(t, v).Why()
	}
	e = entryFor(t)
	if e.port == 0 && (l.decide(target{h, 80}).reason == Denied || l.decide(target{h, 443}).reason == Denied) {
		e.port = t.port
	}
	if r.Reason == Private || v.reason == Private || t.name != "" && isInternalName(t.name) {
		e.source = Tenant
	}
	return e, ""
}

// YAML returns the lesson ready to paste: one document for each list, and the omissions as comments.
func (l Lesson) YAML() string {
	var documents []string
	for _, part := range []struct {
		heading   string
		proposals []Proposal
	}{
		{"For the agent's definition:", l.Agent},
		{"For tenant.yaml, since only the tenant's list reaches private addresses:", l.Tenant},
	} {
		if len(part.proposals) == 0 {
			continue
		}
		var b strings.Builder
		fmt.Fprintf(&b, "# %s\negress:\n", part.heading)
		for _, p := range part.proposals {
			fmt.Fprintf(&b, "  - %s  # refused %s", yamlEntry(p.Entry), times(p.Count))
			if p.OpenHosting != "" {
				fmt.Fprintf(&b, "; OZ-S022: %s, serves files anyone can publish", p.OpenHosting)
			}
			b.WriteString("\n")
		}
		documents = append(documents, b.String())
	}
	var b strings.Builder
	b.WriteString(cmp.Or(strings.Join(documents, "---\n"), "# Nothing to propose.\n"))
	for _, o := range l.Omitted {
		fmt.Fprintf(&b, "# Not proposed: %s (%s): %s\n", o.Target, times(o.Count), o.Why)
	}
	return b.String()
}

func times(n int) string {
	if n == 1 {
		return "once"
	}
	return fmt.Sprintf("%d times", n)
}
