package egress

import (
	"net/netip"
	"slices"
)

// List is the union of a session's allowlists. A nil or empty List denies everything.
type List struct{ entries []Entry }

// NewList joins entries from any sources; their order does not matter.
func NewList(entries ...Entry) *List { return &List{slices.Clone(entries)} }

// LoopbackPorts returns, in order, the node's own ports that appear at the same address inside a session.
func (l *List) LoopbackPorts() []uint16 {
	var ports []uint16
	for _, e := range l.all() {
		if !e.deny && e.port != 0 && e.isLoopback() && l.decide(target{host{name: "localhost"}, e.port}).ok {
			ports = append(ports, e.port)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

func (l *List) all() []Entry {
	if l == nil {
		return nil
	}
	return l.entries
}

// Reason says why a connection was refused.
type Reason string

// The reasons, as the log stores them.
const (
	NotListed  Reason = "not-listed"  // no entry allows it
	Denied     Reason = "denied"      // a ! entry matches it
	Private    Reason = "private"     // a private address that the tenant's list does not reach
	LinkLocal  Reason = "link-local"  // a link-local or metadata address with no exact entry
	Unusable   Reason = "unusable"    // an address that names no single machine
	Malformed  Reason = "malformed"   // not a name or an address
	BadHello   Reason = "bad-hello"   // a TLS hello whose name cannot be read
	Overloaded Reason = "connections" // the session has too many connections open
	Overflow   Reason = "overflow"    // stands for all refusals past the limit on distinct ones
)

// verdict is the list's answer. The zero verdict refuses.
type verdict struct {
	ok       bool
	byTenant bool // an entry of the tenant's allows it
	reason   Reason
	deniedBy Entry
}

// match applies the entries to t as it is spelt.
func (l *List) match(t target) verdict {
	v := verdict{reason: NotListed}
	for _, e := range l.all() {
		switch {
		case !e.matches(t):
		case e.deny:
			return verdict{reason: Denied, deniedBy: e}
		default:
			v = verdict{ok: true, byTenant: v.byTenant || e.source == Tenant}
		}
	}
	return v
}

// decide is the verdict that needs no DNS. An allowed name has yet to pass admit for each of its addresses.
func (l *List) decide(t target) verdict {
	v := l.match(t)
	if v.reason == Denied || t.name != "" && !t.isLocalhost() {
		return v
	}
	addrs := []netip.Addr{t.addr}
	if t.isLocalhost() {
		addrs = localhostAddrs()
	}
	var best verdict
	for _, addr := range addrs {
		one := l.admit(v, netip.AddrPortFrom(addr, t.port), classify(addr))
		if one.reason == Denied {
			return one
		}
		if !best.ok {
			best = one
		}
	}
	return best
}

// admit judges one address of class c, given the verdict on the name that led to it.
func (l *List) admit(name verdict, to netip.AddrPort, c class) verdict {
	t := target{host{addr: canonical(to.Addr())}, to.Port()}
	v := l.match(t)
	switch {
	case v.reason == Denied:
		return v
	case c == unusable:
		return verdict{reason: Unusable}
	case c == exactOnly:
		if !slices.ContainsFunc(l.all(), func(e Entry) bool { return e.source == Tenant && e.addr == t.addr && e.matches(t) }) {
			return verdict{reason: LinkLocal}
		}
	case c == private && !v.byTenant && !name.byTenant:
		return verdict{reason: Private}
	}
	if name.ok {
		return name
	}
	return v
}
