package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	maxName     = 253
	maxLabel    = 63
	maxSpelling = 1024 // of a name before IDNA mapping shrinks it
)

// host is a name or an address in its one canonical spelling.
type host struct {
	name string // lower-case ASCII, no final dot; empty for an address
	addr netip.Addr
}

func (h host) String() string {
	if h.name != "" {
		return h.name
	}
	return h.addr.String()
}

// isLocalhost reports a name that means loopback by definition (RFC 6761), so is never looked up.
func (h host) isLocalhost() bool {
	return h.name == "localhost" || strings.HasSuffix(h.name, ".localhost")
}

// target is where a client wants to go.
type target struct {
	host
	port uint16
}

func (t target) String() string {
	return net.JoinHostPort(t.host.String(), strconv.Itoa(int(t.port)))
}

// parseHost is the only reader of names and addresses, for entries and requests alike.
func parseHost(s string) (host, error) {
	if len(s) > maxSpelling {
		return host{}, fmt.Errorf("a name has at most %d characters", maxName)
	}
	if !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl) {
		return host{}, errors.New("a name holds no control characters or invalid UTF-8")
	}
	if strings.Contains(s, ":") {
		addr, err := netip.ParseAddr(s)
		if err != nil || addr.Zone() != "" {
			return host{}, errors.New("write an IPv6 address as 2001:db8::1 or [2001:db8::1]:443, without a zone")
		}
		return host{addr: canonical(addr)}, nil
	}
	name, err := toASCII(s)
	if err != nil {
		return host{}, err
	}
	name = strings.TrimSuffix(name, ".")
	if err := checkName(name); err != nil {
		return host{}, err
	}
	if labels := strings.Split(name, "."); isNumber(labels[len(labels)-1]) {
		addr, ok := parseIPv4(labels)
		if !ok {
			return host{}, errors.New("write an IPv4 address as four numbers from 0 to 255")
		}
		return host{addr: addr}, nil
	}
	return host{name: name}, nil
}

// toASCII maps as browsers do: real hosts have underscores and doubled hyphens, which strict IDNA forbids.
func toASCII(s string) (string, error) {
	name, err := idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false)).ToASCII(s)
	if err != nil {
		return "", errors.New("it is not a valid international name")
	}
	return name, nil
}

func checkName(name string) error {
	if name == "" {
		return errors.New("the host is missing")
	}
	if len(name) > maxName {
		return fmt.Errorf("a name has at most %d characters", maxName)
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabel {
			return fmt.Errorf("each part of a name, between dots, has 1 to %d characters", maxLabel)
		}
		if bad := strings.TrimLeft(label, "abcdefghijklmnopqrstuvwxyz0123456789-_"); bad != "" {
			return fmt.Errorf("a name holds letters, digits, dots, - and _, not %q", bad[:1])
		}
	}
	return nil
}

func isNumber(label string) bool {
	if hex, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}

// parseIPv4 reads every form that inet_aton does: 127.1, 0177.0.0.1, 0x7f000001, 2130706433.
func parseIPv4(parts []string) (netip.Addr, bool) {
	if len(parts) > 4 {
		return netip.Addr{}, false
	}
	var sum uint64
	for i, part := range parts {
		bits, shift := 8, 24-8*i
		if i == len(parts)-1 {
			bits, shift = 32-8*i, 0
		}
		n, err := strconv.ParseUint(part, 0, bits)
		if err != nil || !isNumber(part) {
			return netip.Addr{}, false
		}
		sum |= n << shift
	}
	return netip.AddrFrom4([4]byte{byte(sum >> 24), byte(sum >> 16), byte(sum >> 8), byte(sum)}), true
}

func parsePort(s string) (uint16, error) {
	port, err := strconv.ParseUint(s, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("a port is one number from 1 to 65535")
	}
	return uint16(port), nil
}

// parseTarget reads host, host:port, an IPv6 address or [address]:port. An absent port becomes defaultPort.
func parseTarget(s string, defaultPort uint16) (t target, err error) {
	t.port = defaultPort
	name, port, hasPort := s, "", false
	if inner, ok := strings.CutPrefix(s, "["); ok {
		var rest string
		name, rest, ok = strings.Cut(inner, "]")
		port, hasPort = strings.CutPrefix(rest, ":")
		if !ok || !strings.Contains(name, ":") || rest != "" && !hasPort {
			return target{}, errors.New("brackets go around an IPv6 address, as in [2001:db8::1]:443")
		}
	} else if strings.Count(s, ":") == 1 {
		name, port, hasPort = strings.Cut(s, ":")
	}
	if hasPort {
		if t.port, err = parsePort(port); err != nil {
			return target{}, err
		}
	}
	t.host, err = parseHost(name)
	return t, err
}
