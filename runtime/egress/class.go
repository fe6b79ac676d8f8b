package egress

import (
	"net/netip"
	"sync"
)

// class says which entries can reach an address.
type class int

const (
	unusable  class = iota // none: it names no single machine
	exactOnly              // the tenant's entry for that very address
	private                // the tenant's entries
	public                 // any entry
)

type classRange struct {
	prefix netip.Prefix
	class  class
}

// ranges follows IANA's special-purpose registries. The first match counts.
var ranges = sync.OnceValue(func() []classRange {
	table := []struct {
		prefix string
		class  class
	}{
		{"0.0.0.0/8", unusable}, // Linux takes 0.0.0.0 for loopback
		{"224.0.0.0/4", unusable},
		{"255.255.255.255/32", unusable},
		{"::/128", unusable},
		{"ff00::/8", unusable},

		{"169.254.0.0/16", exactOnly},
		{"fe80::/10", exactOnly},
		{"100.100.100.200/32", exactOnly},     // Alibaba Cloud metadata
		{"168.63.129.16/32", exactOnly},       // Azure's host agent
		{"192.0.0.0/24", exactOnly},           // protocol assignments, and Oracle Cloud metadata
		{"fd00:ec2::/64", exactOnly},          // AWS metadata and pod identity
		{"fd20:ce::254/128", exactOnly},       // Google Cloud metadata
		{"fd00:c1::a9fe:a9fe/128", exactOnly}, // Oracle Cloud metadata
		{"2002::/16", exactOnly},              // 6to4 can wrap any IPv4 address
		{"2001::/32", exactOnly},              // and so can Teredo

		{"10.0.0.0/8", private},
		{"100.64.0.0/10", private},
		{"127.0.0.0/8", private},
		{"172.16.0.0/12", private},
		{"192.0.2.0/24", private},
		{"192.88.99.0/24", private},
		{"192.168.0.0/16", private},
		{"198.18.0.0/15", private},
		{"198.51.100.0/24", private},
		{"203.0.113.0/24", private},
		{"240.0.0.0/4", private},
		{"::1/128", private},
		{"fc00::/7", private},
		{"2001::/23", private},
		{"2001:db8::/32", private},
		{"3fff::/20", private},

		{"0.0.0.0/0", public},
		{"2000::/3", public},
		{"::/0", exactOnly}, // unassigned, or a local translation of IPv4
	}
	parsed := make([]classRange, len(table))
	for i, row := range table {
		parsed[i] = classRange{netip.MustParsePrefix(row.prefix), row.class}
	}
	return parsed
})

func classify(addr netip.Addr) class {
	addr = canonical(addr)
	for _, r := range ranges() {
		if r.prefix.Contains(addr) {
			return r.class
		}
	}
	return unusable
}

// canonical returns the IPv4 address that an IPv4-mapped or NAT64 address stands for.
func canonical(addr netip.Addr) netip.Addr {
	b := addr.As16()
	if [12]byte(b[:12]) == [12]byte{0x00, 0x64, 0xff, 0x9b} {
		return netip.AddrFrom4([4]byte(b[12:]))
	}
	return addr.Unmap().WithZone("")
}

// localhostAddrs is what the name localhost stands for.
func localhostAddrs() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
}
