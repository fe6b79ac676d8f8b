package seatbelt

import (
	"strconv"
	"strings"
)

const (
	// maxRuleBytes keeps the paths of one rule within the 64 KiB that the profile's compiler can store.
	maxRuleBytes = 60_000
	// maxParamBytes leaves most of the 1 MiB of a command line to the command and its environment.
	maxParamBytes = 256_000
)

// filter is an expression, with the length of the paths that it stands for.
type filter struct {
	text  string
	bytes int
}

// form applies an operator to filters.
func form(operator string, filters ...filter) filter {
	var text strings.Builder
	text.WriteString("(" + operator)
	bytes := 0
	for _, f := range filters {
		if len(filters) > 3 {
			text.WriteString("\n   ")
		}
		text.WriteString(" " + f.text)
		bytes += f.bytes
	}
	return filter{text.String() + ")", bytes}
}

func all(filters ...filter) filter {
	if len(filters) == 1 {
		return filters[0]
	}
	return form("require-all", filters...)
}

func not(f filter) filter { return form("require-not", f) }

// each makes one filter of every word. The words are our own, and need no escaping.
func each(operator, words string) []filter {
	var filters []filter
	for word := range strings.FieldsSeq(words) {
		filters = append(filters, form(operator+` "`+word+`"`))
	}
	return filters
}

// profile collects rules and their parameters.
type profile struct {
	rules      strings.Builder
	params     []string
	keys       map[string]string
	paramBytes int
	oversized  bool
}

func (p *profile) param(value string) filter {
	key, ok := p.keys[value]
	if !ok {
		if p.keys == nil {
			p.keys = map[string]string{}
		}
		key = "P" + strconv.Itoa(len(p.params))
		p.keys[value], p.params = key, append(p.params, key+"="+value)
		p.paramBytes += len(value)
	}
	return filter{`(param "` + key + `")`, len(value)}
}

func (p *profile) literal(path string) filter { return form("literal", p.param(path)) }
func (p *profile) subpath(path string) filter { return form("subpath", p.param(path)) }

func (p *profile) comment(text string) { p.rules.WriteString("; " + text + "\n") }

// allow and deny write one rule, which holds where any of the filters does, or everywhere if there is none.
func (p *profile) allow(operations string, filters ...filter) { p.rule("allow "+operations, filters) }
func (p *profile) deny(operations string, filters ...filter)  { p.rule("deny "+operations, filters) }

func (p *profile) rule(head string, filters []filter) {
	rule := form(head, filters...)
	p.oversized = p.oversized || rule.bytes > maxRuleBytes
	p.rules.WriteString(rule.text + "\n")
}

func (p *profile) tooLarge() bool { return p.oversized || p.paramBytes > maxParamBytes }

// plan puts the rules in one form, so that a profile which is cut short does not parse.
func (p *profile) plan() *Plan {
	return &Plan{Profile: "(version 1)\n(begin\n" + p.rules.String() + ")\n", Params: p.params}
}
