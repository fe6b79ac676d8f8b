// Package egress is a session's only way out: the allowlist, and the proxy that enforces it.
package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Source says whose list an entry is on. Only the tenant's has more rights than the others.
type Source int

// The lists that make up a session's allowlist.
const (
	Agent Source = iota
	Harness
	Plugin
	Tenant
)

// Entry is one line of an allowlist. The zero Entry matches nothing.
type Entry struct {
	host
	prefix   netip.Prefix // set for a range, in place of host
	port     uint16       // 0: none was given
	wildcard bool
	deny     bool
	source   Source
}

// ParseEntry reads host, *.host, an address or a range, with an optional :port, and ! in front to deny.
func ParseEntry(text string, src Source) (Entry, error) {
	e, err := parseEntry(strings.TrimSpace(text))
	if err == nil && !e.deny {
		err = e.checkReach(src)
	}
	if err != nil {
		return Entry{}, fmt.Errorf("egress entry %.300q: %w", text, err)
	}
	e.source = src
	return e, nil
}

func parseEntry(s string) (e Entry, err error) {
	s, e.deny = strings.CutPrefix(s, "!")
	s = strings.TrimSpace(s)
	switch {
	case strings.Contains(s, "://"):
		return e, errors.New("write the host alone, with no scheme or path, as in api.example.com or api.example.com:8443")
	case strings.Contains(s, "@"):
		return e, errors.New("write the host with no user, as in git.example.com:22")
	case strings.Contains(s, ",") || strings.ContainsFunc(s, unicode.IsSpace):
		return e, errors.New("write one host for each entry, with no spaces or commas")
	case strings.HasPrefix(s, "."):
		return e, errors.New("write subdomains as *.example.com, and example.com itself as another entry")
	case strings.Contains(s, "/"):
		e.prefix, e.port, err = parseRange(s)
		if err == nil && e.prefix.IsSingleIP() {
			e.addr, e.prefix = e.prefix.Addr(), netip.Prefix{}
		}
		return e, err
	}
	s, e.wildcard = strings.CutPrefix(s, "*.")
	if strings.Contains(s, "*") || e.wildcard && s == "" {
		return e, errors.New("* stands only at the start, before a domain, as in *.example.com")
	}
	t, err := parseTarget(s, 0)
	if err == nil && e.wildcard && t.name == "" {
		err = errors.New("* goes with a name; write a range of addresses as 10.1.0.0/16")
	}
	e.host, e.port = t.host, t.port
	return e, err
}

// parseRange reads 10.0.0.0/8, fd00::/8 or [fd00::/8], each with an optional :port.
func parseRange(s string) (prefix netip.Prefix, port uint16, err error) {
	first, rest, _ := strings.Cut(s, "/")
	bits, portText, hasPort := strings.Cut(rest, ":")
	if strings.HasPrefix(first, "[") && strings.HasSuffix(bits, "]") {
		first, bits = first[1:], bits[:len(bits)-1]
	}
	if prefix, err = netip.ParsePrefix(first + "/" + bits); err != nil {
		return prefix, 0, errors.New("write a host with no path, or a range as 10.1.0.0/16")
	}
	if prefix != prefix.Masked() {
		return prefix, 0, fmt.Errorf("write %s for the range, or %s for the one address", prefix.Masked(), prefix.Addr())
	}
	if v4 := canonical(prefix.Addr()); v4 != prefix.Addr() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(v4, prefix.Bits()-96)
	}
	if hasPort {
		port, err = parsePort(portText)
	}
	return prefix, port, err
}

// checkReach refuses an allowing entry that could never take effect on src's list.
func (e Entry) checkReach(src Source) error {
	const move = "; move it to egress in tenant.yaml"
	switch {
	case e.addr.IsValid() && classify(e.addr) == unusable:
		return errors.New("this address names no single machine; for a port on the node, put localhost:PORT in tenant.yaml")
	case e.prefix.IsValid() && e.prefix.Addr().IsLinkLocalUnicast():
		return errors.New("a range never reaches link-local or metadata addresses; list the exact address in tenant.yaml")
	case src == Tenant:
		return nil
	case e.prefix.IsValid():
		return errors.New("only the tenant's list may allow a range" + move)
	case e.isLocalhost():
		return errors.New("only the tenant's list reaches the node's localhost" + move)
	case e.addr.IsValid() && classify(e.addr) != public:
		return errors.New("only the tenant's list reaches a private address" + move)
	}
	return nil
}

// Denies reports whether e is a ! entry.
func (e Entry) Denies() bool { return e.deny }

// String returns e in its canonical spelling, which ParseEntry reads back.
func (e Entry) String() string {
	s := e.host.String()
	if e.prefix.IsValid() {
		s = e.prefix.String()
	}
	if e.wildcard {
		s = "*." + s
	}
	if e.port != 0 {
		if strings.Contains(s, ":") {
			s = "[" + s + "]"
		}
		s += ":" + strconv.Itoa(int(e.port))
	}
	if e.deny {
		s = "!" + s
	}
	return s
}

func (e Entry) matches(t target) bool { return e.matchesPort(t.port) && e.matchesHost(t.host) }

func (e Entry) matchesPort(port uint16) bool {
	if e.port != 0 {
		return port == e.port
	}
	return e.deny || isWebPort(port)
}

func isWebPort(port uint16) bool { return port == 80 || port == 443 }

func (e Entry) matchesHost(h host) bool {
	switch {
	case h.name != "" && e.wildcard:
		parent, ok := strings.CutSuffix(h.name, e.name)
		return ok && strings.HasSuffix(parent, ".")
	case h.name != "":
		return h.name == e.name
	case e.prefix.IsValid():
		return e.prefix.Contains(h.addr)
	case e.deny && e.isLoopback():
		return h.addr.IsLoopback() // a service often listens on all of them
	case e.name == "localhost" && !e.wildcard:
		return slices.Contains(localhostAddrs(), h.addr)
	}
	return e.addr.IsValid() && h.addr == e.addr
}

// isLoopback reports localhost, 127.0.0.1 or ::1.
func (e Entry) isLoopback() bool {
	return e.name == "localhost" && !e.wildcard || slices.Contains(localhostAddrs(), e.addr)
}
