package egress

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"oz0/runtime/text"
)

const (
	maxRefusals    = 500 // distinct ones, in a session
	maxSummaryRows = 10
)

// Refusal is a connection that was not let through, Count times.
type Refusal struct {
	Time     time.Time `json:"time"` // of the first
	Host     string    `json:"host,omitempty"`
	Port     uint16    `json:"port,omitempty"`
	Reason   Reason    `json:"reason"`
	DeniedBy string    `json:"denied_by,omitempty"` // the ! entry
	Address  string    `json:"address,omitempty"`   // what Host resolved to, if that was the trouble
	Tunnel   string    `json:"tunnel,omitempty"`    // the tunnel's host, if Host was named in a TLS hello
	Count    int       `json:"count"`
}

func refusalOf(t target, v verdict) Refusal {
	r := Refusal{Host: t.host.String(), Port: t.port, Reason: v.reason}
	if v.reason == Denied {
		r.DeniedBy = v.deniedBy.String()
	}
	return r
}

// Target returns what was refused, safe to print.
func (r Refusal) Target() string {
	switch {
	case r.Reason == Overloaded:
		return "a connection"
	case r.Reason == Overflow:
		return "other hosts"
	case r.Port == 0:
		return text.Line(r.Host)
	}
	return text.Line(net.JoinHostPort(r.Host, strconv.Itoa(int(r.Port))))
}

// Why returns the cause and, where there is one, the line to add. It is safe to print.
func (r Refusal) Why() string {
	var why string
	switch r.Reason {
	case NotListed:
		why = "no list allows it; add to the agent's egress: - " + r.line(r.Host)
	case Private:
		why = "only the tenant's list reaches a private address; add to egress in tenant.yaml: - " + r.line(r.Host)
	case LinkLocal:
		why = "a link-local or metadata address needs an exact entry; if it is meant, add to egress in tenant.yaml: - "
		why += r.line(cmp.Or(r.Address, r.Host))
	case Denied:
		why = "the entry " + r.DeniedBy + " denies it, whatever else is listed"
	case Unusable:
		why = "its address names no single machine"
	case Malformed:
		why = "that is not a host and a port"
	case BadHello:
		why = "the name in its TLS hello cannot be read"
	case Overloaded:
		why = fmt.Sprintf("the session already has %d open; close some", maxConnections)
	case Overflow:
		why = fmt.Sprintf("only the first %d are told apart", maxRefusals)
	default:
		why = string(r.Reason)
	}
	if r.Tunnel != "" {
		why = "named in a TLS hello to " + r.Tunnel + ", and " + why
	}
	return text.Line(why)
}

// line returns the entry that allows name on r's port, as YAML.
func (r Refusal) line(name string) string {
	h, err := parseHost(name)
	if err != nil {
		return strconv.Quote(name)
	}
	return yamlEntry(entryFor(target{h, r.Port}).String())
}

func entryFor(t target) Entry {
	if isWebPort(t.port) && !t.isLocalhost() && !t.addr.IsLoopback() { // those need their port to appear inside
		return Entry{host: t.host}
	}
	return Entry{host: t.host, port: t.port}
}

// yamlEntry quotes an entry unless every YAML reader takes it for a string as it is.
func yamlEntry(entry string) string {
	if strings.Contains(entry, ".") && entry[0] >= 'a' && entry[0] <= 'z' {
		return entry
	}
	return strconv.Quote(entry)
}

// identity is r without what differs between its repeats.
func (r Refusal) identity() Refusal {
	r.Time, r.Address, r.Count = time.Time{}, "", 0
	return r
}

type refusedError struct{ Refusal }

func (e refusedError) Error() string { return "refused " + e.Target() + ": " + e.Why() }

// refuse records r and returns it as an error for the client.
func (p *Proxy) refuse(r Refusal) error {
	r.Time, r.Count = time.Now().UTC(), 1
	p.refusals.add(r)
	return refusedError{r}
}

func (p *Proxy) refuseMalformed(asked string) error {
	return p.refuse(Refusal{Host: fmt.Sprintf("%.100q", asked), Reason: Malformed})
}

// refusalSet sums refusals by identity, in order of appearance.
type refusalSet struct {
	all   []Refusal
	index map[Refusal]int
}

func (s *refusalSet) add(r Refusal) (isNew bool) {
	if i, ok := s.index[r.identity()]; ok {
		s.all[i].Count += r.Count
		return false
	}
	if s.index == nil {
		s.index = map[Refusal]int{}
	}
	s.index[r.identity()] = len(s.all)
	s.all = append(s.all, r)
	return true
}

// tally is a session's refusals, bounded in number.
type tally struct {
	mu     sync.Mutex
	set    refusalSet
	report func(Refusal)
}

func (t *tally) add(r Refusal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.set.index[r.identity()]; !known && len(t.set.all) >= maxRefusals {
		r = Refusal{Time: r.Time, Reason: Overflow, Count: r.Count}
	}
	if t.set.add(r) && t.report != nil {
		t.report(r)
	}
}

// flush reports the repeats, and nothing ever after.
func (t *tally) flush() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.set.all {
		if r.Count--; r.Count > 0 && t.report != nil {
			t.report(r)
		}
	}
	t.report = nil
}

func (t *tally) list() []Refusal {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.set.all)
}

// Summary words a session's refusals for standard error, with no final newline. It is empty if there are none.
func Summary(refusals []Refusal, jobID string) string {
	if len(refusals) == 0 {
		return ""
	}
	var b strings.Builder
	b.WriteString("the egress proxy refused:\n")
	for _, r := range refusals[:min(len(refusals), maxSummaryRows)] {
		fmt.Fprintf(&b, "  %s (%s): %s\n", r.Target(), times(r.Count), r.Why())
	}
	if more := len(refusals) - maxSummaryRows; more > 0 {
		fmt.Fprintf(&b, "  and %d more\n", more)
	}
	fmt.Fprintf(&b, "`oz0 egress learn %s` proposes entries", text.Line(text.Shell(jobID)))
	return b.String()
}
