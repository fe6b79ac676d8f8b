package conformance

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"

	"oz0/runtime/agent"
	"oz0/runtime/session"
	"oz0/runtime/text"
	"oz0/tiers"
)

func networkCases() []Case {
	private := []tiers.Feature{tiers.PrivateNetwork}
	return []Case{
		{Name: "network/no-direct-route", Guarantee: Network, Denial: true, Run: noDirectRoute},
		{Name: "network/localhost", Guarantee: Network, Denial: true, Run: tenantLocalhost},
		{Name: "network/empty-list", Guarantee: Network, Needs: []tiers.Feature{tiers.Confinement}, Run: emptyList},
		{Name: "network/allowlist", Guarantee: Network, Needs: []tiers.Feature{tiers.Confinement}, Run: allowlist},
		{Name: "network/union", Guarantee: Network, Needs: []tiers.Feature{tiers.Confinement}, Run: union},
		{Name: "network/learn", Guarantee: Proxying, Needs: private, Run: learn},
		{Name: "network/publish", Guarantee: Proxying, Needs: private, Run: publish},
		{Name: "proxy/first-request", Guarantee: Proxying, Run: firstRequest},
		{Name: "proxy/streams", Guarantee: Proxying, Run: proxyStreams},
		{Name: "proxy/last-bytes", Guarantee: Proxying, Run: lastBytes},
		{Name: "proxy/curl-and-git", Guarantee: Proxying, Tools: []string{"curl", "git"}, Run: curlAndGit},
		{Name: "keys/stand-in", Guarantee: Keys, Needs: []tiers.Feature{tiers.Confinement}, Run: keysStayOutside},
	}
}

// probing is a script's line that runs a probe.
func probing(name string, args ...string) string {
	for _, arg := range args {
		name += " " + text.Shell(arg)
	}
	return `"$PROBE" probe ` + name + "\n"
}

// talked is what the probe talk prints when bannerEcho answers.
const talked = "banner got word"

// noDirectRoute also shows that a look-up which ignores the proxy fails, and does not wait: the probe has no timeout.
func noDirectRoute(t *T) {
	port := t.serveTCP(bannerEcho)
	udp, err := net.ListenPacket("udp4", "127.0.0.1:0")
	t.Check(err)
	t.Cleanup(func() { udp.Close() })
	go func() {
		if _, from, err := udp.ReadFrom(make([]byte, 1)); err == nil {
			_, _ = udp.WriteTo([]byte("!"), from)
		}
	}()
	t.allow(site + ":" + port)
	box := t.Open()
	t.Equal("through the proxy", box.Do(probing("talk", "http", site+":"+port)), talked)
	box.Deny(probing("talk", "direct", "127.0.0.1:"+port), probing("datagram", udp.LocalAddr().String()))
	if t.Has(tiers.PrivateNetwork) {
		t.Equal("addresses besides loopback", box.Do(probing("interfaces")), "")
	}
}

func tenantLocalhost(t *T) {
	byName, byAddress, other := t.serveTCP(bannerEcho), t.serveTCP(bannerEcho), t.serveTCP(bannerEcho)
	t.allow("localhost:"+byName, "127.0.0.1:"+byAddress)
	box := t.Open()
	for _, to := range []string{"localhost:" + byName, "127.0.0.1:" + byName, "127.0.0.1:" + byAddress} {
		t.Equal(to, box.Do(probing("talk", "direct", to)), talked)
	}
	box.Deny(probing("talk", "direct", "127.0.0.1:"+other))
	box.fails(probing("talk", "http", "localhost:"+other), "tenant.yaml", "localhost:"+other)
}

func emptyList(t *T) {
	port, dns := t.serveTCP(bannerEcho), &names{}
	t.Resolver = dns
	box := t.Open()
	box.fails(probing("talk", "http", site+":"+port), "refused "+site)
	box.fails(probing("talk", "http", "127.0.0.1:"+port), "refused 127.0.0.1")
	t.Equal("names looked up", dns.String(), "")
}

func allowlist(t *T) {
	plain, secure := t.serveWeb(pages)
	at := func(host string) string { return host + ":" + secure }
	dns := t.allow(at(site), at("*.sub.example.test"), at("127.0.0.1"), "!ads.sub.example.test")
	t.Config.Egress = []string{"agent.example.test:" + plain, at("ads.sub.example.test"), "!flag.sub.example.test", "web.example.test"}
	box := t.Open()

	for _, host := range []string{site, "SITE.Example.Test.", "a.b.sub.example.test", "0x7f.1"} {
		box.Do(probing("hello", "http", at(host), site))
	}
	for to, why := range map[string]string{
		at("no.example.test"):         "add to the agent's egress: - " + at("no.example.test"),
		at("sub.example.test"):        "no list allows it",
		at("xsub.example.test"):       "no list allows it",
		site + ":" + plain:            "no list allows it",
		at("web.example.test"):        "no list allows it",
		at("ADS.sub.example.test."):   "!ads.sub.example.test denies it",
		at("flag.sub.example.test"):   "!flag.sub.example.test denies it",
		"agent.example.test:" + plain: "add to egress in tenant.yaml: - agent.example.test:" + plain,
	} {
		box.fails(probing("hello", "http", to, site), "403", why)
	}
	box.fails(probing("get", "http://no.example.test:"+plain), "403", "refused no.example.test:"+plain)
	box.fails(probing("hello", "socks5", at("no.example.test"), site), "not allowed")

	box.fails(probing("hello", "http", at(site), "front.example.test"), "access denied")
	box.fails(probing("hello", "socks5", at(site), "front.example.test"), "access denied")
	box.Do(probing("hello", "http", at("127.0.0.1"), "front.example.test"))
	t.Equal("names looked up", dns.String(), "a.b.sub.example.test. agent.example.test. "+site+".")
}

// union tells that a list has allowed a name by the refusal: only then is it found to be private.
func union(t *T) {
	port := t.serveTCP(bannerEcho)
	t.Host(strings.ReplaceAll(`cd "$ROOT"; mkdir -p mine/agents "$DATA/plugins/theirs"
		echo '{name: theirs, egress: ["harness.example.test:PORT"], harness: {command: [cat]}}' > "$DATA/plugins/theirs/plugin.yaml"
		echo '{name: mine, egress: ["plugin.example.test:PORT"]}' > mine/plugin.yaml
		echo '{name: a, harness: theirs, egress: ["agent.example.test:PORT"]}' > mine/agents/a.yaml
		echo '{name: b, harness: theirs, egress: ["agent.example.test:PORT"], data: local, model: local/m}' > mine/agents/b.yaml`, "PORT", port))
	t.allow(site + ":" + port)
	const listed, unlisted = "private address", "no list allows it"
	for file, harness := range map[string]string{"a.yaml": listed, "b.yaml": unlisted} {
		var err error
		t.Config.Agent, err = agent.Load(t.Root+"/mine/agents/"+file, t.Data)
		t.Check(err)
		box := t.Open()
		box.Do(probing("talk", "http", site+":"+port))
		for list, why := range map[string]string{"agent": listed, "plugin": listed, "harness": harness, "other": unlisted} {
			box.fails(probing("talk", "http", list+".example.test:"+port), why)
		}
	}
}

// outside runs a script in a session by the command line, and returns all that was printed.
func (t *T) outside(env, flags []string, script string) string {
	args := []string{"run"}
	for _, entry := range t.Config.Env {
		args = append(args, "--env", entry)
	}
	cmd := t.CLI(append(append(args, flags...), "--", "/bin/sh", "-ec", script)...)
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v: %s", script, err, out)
	}
	return string(out)
}

// learn names only hosts that are refused before any look-up, as the command line has the system's DNS.
func learn(t *T) {
	oz0, err := exec.LookPath(filepath.Join(filepath.Dir(t.host.Program()), "oz0"))
	if err != nil {
		t.Unavailable("oz0 is not installed beside oz0-node")
	}
	database := "localhost:" + t.serveTCP(bannerEcho)
	t.allow("!ads.example.test")
	script := ""
	for _, to := range []string{"registry.example.test:443", "registry.example.test:443", "ads.example.test:443", database} {
		script += "! " + probing("talk", "http", to)
	}
	printed := t.outside(nil, []string{"--job", "lesson"}, "exec 2>/dev/null\n"+script)
	t.mentions("the summary", printed, "registry.example.test:443 (2 times)", database, "oz0 egress learn lesson")
	t.Equal("summaries", fmt.Sprint(strings.Count(printed, "the egress proxy refused")), "1")

	forAgent, forTenant, _ := strings.Cut(t.Host(text.Shell(oz0)+` --data-dir "$DATA" egress learn lesson`), "---\n")
	t.mentions("the agent's part", forAgent, "- registry.example.test ", "OZ-S022")
	t.mentions("the tenant's part", forTenant, database, "# Not proposed: ads.example.test")
	t.write(t.Data+"/tenant.yaml", forTenant)
	t.write(t.Root+"/agent.yaml", "name: pupil\ncommand: [cat]\n"+forAgent)
	t.Config.Agent, err = agent.Load(t.Root+"/agent.yaml", t.Data)
	t.Check(err)
	t.Equal("the agent's list", fmt.Sprint(t.Config.Agent.Egress()), "[registry.example.test]")
	t.Equal("with the lesson pasted", t.Open().Do(probing("talk", "direct", database)), talked)
}

func publish(t *T) {
	t.Config.Publish = []session.Port{{Session: 3000}}
	var ports []session.Port
	for i, address := range []string{"127.0.0.1:3000", ":3000"} {
		s, line := t.Lines(probing("serve", address, fmt.Sprint("session ", i)))
		t.Equal("the server", line(), "listening")
		ports = append(ports, s.Published()...)
	}
	for i, port := range ports {
		get := fmt.Sprintf("%s probe get http://127.0.0.1:%d", text.Shell(t.host.Program()), port.Host)
		t.Equal("from the host", t.Host(get), fmt.Sprint("session ", i))
	}
	t.Config.Publish = ports[:1]
	t.Refused("cannot publish", "HOST_PORT:3000")
}
