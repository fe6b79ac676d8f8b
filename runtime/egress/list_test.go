package egress

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestEntrySpellings(t *testing.T) {
	for want, spellings := range map[string][]string{
		"api.example.test":      {"API.Example.TEST", "api.example.test.", " api.example.test\r", "api。example．test。", "ａpi.exam\u00adple.test"},
		"xn--bcher-kva.test:22": {"bücher.test:22", "BÜCHER.test.:022", "XN--BCHER-KVA.test:22"},
		"!*.a_b.r3---x.test":    {"! *.A_b.r3---x.test."},
		"127.0.0.1":             {"127.1", "0177.0.0.01", "0x7f000001", "2130706433", "127.0.0.1.", "::ffff:127.0.0.1", "[::ffff:7f00:1]", "64:ff9b::7f00:1", "１２７.0.0.1", "127.0.0.1/32"},
		"[2001:db8::1]:8443":    {"[2001:DB8:0::1]:8443"},
		"10.0.0.0/8:5432":       {"::ffff:10.0.0.0/104:5432"},
		"[fd00::/8]:443":        {"fd00::/8:443"},
	} {
		for _, spelling := range append(spellings, want) {
			equal(t, spelling, must(ParseEntry(spelling, Tenant)).String(), want)
		}
	}
}

func TestEntryErrorsSayTheFix(t *testing.T) {
	for text, fix := range map[string]string{
		"": "missing", "!": "missing", "*": "*.example.com", "*.": "*.example.com", "a.*.test": "*.example.com", "!!a.test": "letters",
		"*..": "missing", ".a.test": "*.example.com", "https://a.test": "no scheme", "a.test/x": "no path", "git@a.test": "no user",
		"a.test, b.test": "one host", "a.test:0": "65535", "a.test:": "65535", "a.test:80-90": "65535", "a\x00.test": "control",
		"a..test": "between dots", "1.2.3.256": "four numbers", "08.1.1.1": "four numbers", "1_0.1.1.1": "four numbers", "*.1.2.3.4": "range",
		"[a.test]": "brackets", "fe80::1%eth0": "zone", "10.1.2.3/8": "10.0.0.0/8", "0.0.0.0:80": "localhost:PORT",
		"10.0.0.1": "tenant.yaml", "localhost:5432": "tenant.yaml", "*.localhost": "tenant.yaml", "11.0.0.0/8": "tenant.yaml",
		"169.254.169.254": "tenant.yaml", "169.254.0.0/16": "exact address", strings.Repeat("a.", 200) + "test": "253",
	} {
		_, err := ParseEntry(text, Plugin)
		contains(t, fmt.Sprint(err), fix)
	}
}

func TestDecide(t *testing.T) {
	const allowed Reason = ""
	for entries, cases := range map[string]map[string]Reason{
		"":                 {"a.test:443": NotListed, "11.0.0.1:80": NotListed, "localhost:80": Private},
		"a.test b.test:22": {"a.test:80": allowed, "A.test.:443": allowed, "a.test:22": NotListed, "x.a.test:443": NotListed, "b.test:22": allowed, "b.test:443": NotListed},
		"*.a.test":         {"x.a.test:443": allowed, "x.y.a.test:80": allowed, "a.test:443": NotListed, "xa.test:443": NotListed},
		"!x.a.test !y.a.test:80 tenant: *.a.test *.a.test:22": {"x.a.test:22": Denied, "x.a.test:443": Denied, "y.a.test:80": Denied, "y.a.test:443": allowed},
		"11.0.0.1 11.0.1.1 !11.0.1.0/24":                      {"0xb000001:80": allowed, "[::ffff:11.0.0.1]:80": allowed, "[64:ff9b::b00:101]:80": Denied},
		"!10.9.0.0/16 tenant: 10.0.0.0/8:5432":                {"10.1.1.1:5432": allowed, "10.1.1.1:80": Private, "10.9.1.1:5432": Denied},
		"tenant: 0.0.0.0/0 ::/0 169.254.1.1": {
			"169.254.1.1:80": allowed, "169.254.169.254:80": LinkLocal, "[::ffff:a9fe:a9fe]:80": LinkLocal, "[64:ff9b::a9fe:a9fe]:80": LinkLocal,
			"[2002:a9fe:a9fe::]:80": LinkLocal, "[::a9fe:a9fe]:80": LinkLocal, "[fd00:ec2::254]:80": LinkLocal, "100.100.100.200:80": LinkLocal,
			"0:80": Unusable, "[::]:80": Unusable, "224.0.0.1:80": Unusable, "[fd12::1]:80": allowed,
		},
		"!127.0.0.1:3 tenant: localhost:1 127.0.0.1:2 localhost:3": {
			"127.0.0.1:1": allowed, "[::1]:1": allowed, "127.0.0.2:1": Private, "localhost:2": allowed, "[::1]:2": Private, "localhost:3": Denied, "[::1]:3": Denied,
		},
	} {
		for asked, want := range cases {
			v := list(entries).decide(must(parseTarget(asked, 0)))
			equal(t, entries+" on "+asked, v.reason, want)
			equal(t, entries+" on "+asked, v.ok, want == allowed)
		}
	}
	equal(t, "zero entry", NewList(Entry{}).decide(must(parseTarget(publicAddr, 80))).ok, false)
	equal(t, "nil list", (*List)(nil).decide(must(parseTarget("a.test", 80))).ok, false)
}

func TestLoopbackPorts(t *testing.T) {
	l := list("!localhost:7 tenant: localhost:5432 127.1:5432 [::1]:90 localhost localhost:7 10.0.0.1:8")
	equal(t, "ports", fmt.Sprint(l.LoopbackPorts()), "[90 5432]")
}

func TestOpenHosting(t *testing.T) {
	for text, want := range map[string]string{
		"raw.githubusercontent.com": "code hosting", "*.github.com": "code hosting", "github.com:22": "code hosting",
		"b.s3.eu-west-1.amazonaws.com": "object store", "*.amazonaws.com": "object store", "pastebin.com": "paste site",
		"registry.example.com": "package registry", "pypi-mirror.example.com": "package registry",
		"api.github.com": "", "!pastebin.com": "", "reporting.example.com": "", "11.0.0.1": "",
	} {
		kind, _ := OpenHosting(must(ParseEntry(text, Agent)))
		equal(t, text, kind, want)
	}
}

func TestEverySpellingOfAnAddressIsDenied(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Uint32().Draw(t, "address")
		a := netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)})
		spelling := rapid.SampledFrom([]string{
			a.String() + ".", fmt.Sprint(n), fmt.Sprintf("0X%X", n), fmt.Sprintf("0%o.%d", n>>24, n&0xffffff),
			fmt.Sprintf("%d.0x%x.0%o", n>>24, n>>16&0xff, n&0xffff), "::ffff:" + a.String(), fmt.Sprintf("64:ff9b::%x:%x", n>>16, n&0xffff),
		})
		l := list("tenant: 0.0.0.0/0 ::/0 !" + spelling.Draw(t, "entry"))
		if v := l.decide(must(parseTarget(spelling.Draw(t, "request"), 443))); v.reason != Denied {
			t.Fatalf("got %+v", v)
		}
	})
}

func FuzzMatcher(f *testing.F) {
	for _, s := range []string{"a.test", "*.a.test:22", "bücher.test.", "0x7f.1", "[::ffff:1.2.3.4]:80", "[fd00::/8]:1", "localhost:80", "xn--a-.b"} {
		f.Add(s, s)
	}
	f.Fuzz(func(t *testing.T, text, asked string) {
		e, err := ParseEntry(text, Tenant)
		if err == nil {
			equal(t, "entry read back", must(ParseEntry(e.String(), Tenant)), e)
		}
		to, err := parseTarget(asked, 443)
		if err != nil {
			return
		}
		equal(t, "target read back", must(parseTarget(to.String(), 0)), to)
		equal(t, "empty list", NewList().decide(to).ok, false)
		equal(t, "denied", NewList(e, must(ParseEntry("!"+to.String(), Agent))).decide(to).reason, Denied)
		if _, err := ParseEntry(text, Agent); err == nil && list(e.String()).decide(to).ok {
			equal(t, "an agent reaches "+to.String(), !to.isLocalhost() && (to.name != "" || classify(to.addr) == public), true)
		}
	})
}
