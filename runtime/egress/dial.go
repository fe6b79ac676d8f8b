package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	dialTime       = 30 * time.Second
	nextAddressIn  = 250 * time.Millisecond // RFC 8305
	maxAddresses   = 16
	upstreamLookup = 2 * time.Second // behind a company's proxy, DNS may never answer
	ownAddressLife = time.Second
)

// use is what a connection is for. A company may have a different proxy for each.
type use string

const (
	forTunnel  use = "https"
	forRequest use = "http"
)

// route is a checked way to a target: through an upstream proxy, or to one of addrs.
type route struct {
	via   *url.URL
	addrs []netip.AddrPort
}

// dial is the one way out for every protocol.
func (p *Proxy) dial(ctx context.Context, list *List, t target, u use) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	r, err := p.route(ctx, list, t, u)
	if err != nil {
		return nil, err
	}
	if r.via != nil {
		return p.dialThrough(ctx, r.via, t)
	}
	return p.dialAny(ctx, r.addrs)
}

// route decides, then resolves, then classifies.
func (p *Proxy) route(ctx context.Context, list *List, t target, u use) (route, error) {
	named := list.decide(t)
	if !named.ok && (t.name != "" || named.reason != NotListed) { // an unlisted address may be the node's own
		return route{}, p.refuse(refusalOf(t, named))
	}
	if t.isLocalhost() {
		named = list.match(t) // 127.0.0.1 on the list does not open ::1
	}
	via := p.cfg.Upstream.proxyFor(t, u)
	addrs, err := p.resolve(ctx, t, via != nil)
	switch {
	case err != nil && via == nil:
		return route{}, err
	case err != nil && isInternalName(t.name) && !named.byTenant:
		return route{}, p.refuse(refusalOf(t, verdict{reason: Private}))
	case err != nil:
		return route{via: via}, nil
	}

	var r route
	var refused *Refusal
	for _, addr := range addrs {
		c, err := p.own.classify(addr)
		if err != nil {
			return route{}, err
		}
		to := netip.AddrPortFrom(addr.Unmap(), t.port)
		if v := list.admit(named, to, c); v.ok {
			r.addrs = append(r.addrs, to)
		} else if refused == nil {
			refused = new(refusalOf(t, v))
			refused.Address = canonical(addr).String()
		}
	}
	if !slices.ContainsFunc(r.addrs, onThisLink) {
		r.via = via
	}
	// An upstream proxy picks the address itself, so all of them must pass.
	if refused != nil && (len(r.addrs) == 0 || r.via != nil) {
		return route{}, p.refuse(*refused)
	}
	return r, nil
}

// onThisLink reports an address that would mean another machine to an upstream proxy.
func onThisLink(to netip.AddrPort) bool {
	return to.Addr().IsLoopback() || to.Addr().IsLinkLocalUnicast()
}

// isInternalName reports a name that public DNS never answers for.
func isInternalName(name string) bool {
	dot := strings.LastIndexByte(name, '.')
	return dot < 0 || slices.Contains([]string{"internal", "local", "localdomain", "arpa", "lan", "corp", "home", "svc"}, name[dot+1:])
}

// resolve returns at least one address, or an error.
func (p *Proxy) resolve(ctx context.Context, t target, hurry bool) ([]netip.Addr, error) {
	if t.name == "" {
		return []netip.Addr{t.addr}, nil
	}
	if t.isLocalhost() {
		return localhostAddrs(), nil
	}
	if hurry {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, upstreamLookup)
		defer cancel()
	}
	addrs, err := p.cfg.Resolver.LookupNetIP(ctx, "ip", t.name+".")
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		err = errors.New(dns.Err) // the rest names the node's DNS server
	}
	if err == nil && len(addrs) == 0 {
		err = errors.New("no address")
	}
	if err != nil {
		return nil, fmt.Errorf("the node cannot resolve it: %w", err)
	}
	return addrs, nil
}

// dialAny returns the first of addrs to answer, starting them in turn so that a dead one costs little.
func (p *Proxy) dialAny(ctx context.Context, addrs []netip.AddrPort) (net.Conn, error) {
	if len(addrs) == 1 {
		return p.cfg.Dial(ctx, "tcp", addrs[0].String())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		conn net.Conn
		err  error
	}
	results, over := make(chan result), make(chan struct{})
	defer close(over)
	attempt := func(to netip.AddrPort) {
		conn, err := p.cfg.Dial(ctx, "tcp", to.String())
		select {
		case results <- result{conn, err}:
		case <-over:
			if err == nil {
				conn.Close()
			}
		}
	}
	addrs = alternate(addrs)
	var firstErr error
	for started, failed := 0, 0; failed < len(addrs); {
		var next <-chan time.Time
		if started < len(addrs) {
			go attempt(addrs[started])
			started++
			next = time.After(nextAddressIn)
		}
		select {
		case <-next:
		case r := <-results:
			if r.err == nil {
				return r.conn, nil
			}
			if failed++; firstErr == nil {
				firstErr = r.err
			}
		}
	}
	return nil, firstErr
}

// alternate interleaves the two address families, keeping the resolver's order within each.
func alternate(addrs []netip.AddrPort) (mixed []netip.AddrPort) {
	var families [2][]netip.AddrPort
	for _, to := range addrs {
		if to.Addr().Is4() == addrs[0].Addr().Is4() {
			families[0] = append(families[0], to)
		} else {
			families[1] = append(families[1], to)
		}
	}
	for i := range maxAddresses / 2 {
		for _, family := range families {
			if i < len(family) {
				mixed = append(mixed, family[i])
			}
		}
	}
	return mixed
}

type systemResolver struct{}

func (systemResolver) LookupNetIP(ctx context.Context, network, name string) ([]netip.Addr, error) {
	// Go finds a one-word name in /etc/hosts only without the final dot, so ask that file alone first.
	if word := strings.TrimSuffix(name, "."); !strings.Contains(word, ".") {
		hostsFile := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
			return nil, errors.ErrUnsupported
		}}
		if addrs, err := hostsFile.LookupNetIP(ctx, network, word); err == nil {
			return addrs, nil
		}
	}
	return net.DefaultResolver.LookupNetIP(ctx, network, name)
}

// ownAddresses remembers the node's addresses briefly: a session outlives a DHCP lease or a VPN.
type ownAddresses struct {
	mu    sync.Mutex
	addrs []netip.Addr
	read  time.Time
}

// classify counts the node's own public addresses as private.
func (o *ownAddresses) classify(addr netip.Addr) (class, error) {
	if c := classify(addr); c != public {
		return c, nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.read) > ownAddressLife {
		found, err := net.InterfaceAddrs()
		if err != nil {
			return unusable, fmt.Errorf("cannot tell the node's own addresses: %w", err)
		}
		o.addrs, o.read = o.addrs[:0], time.Now()
		for _, a := range found {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil {
				o.addrs = append(o.addrs, canonical(prefix.Addr()))
			}
		}
	}
	if slices.Contains(o.addrs, canonical(addr)) {
		return private, nil
	}
	return public, nil
}
