package egress

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
)

func upstreamOf(env map[string]string) (*Upstream, error) {
	return UpstreamFromEnv(func(name string) string { return env[name] })
}

func TestUpstream(t *testing.T) {
	web, raw := site(t, false, describeRequest), tcpServer(t, bannerEcho)
	listed := "*.test:" + web + " *.test:" + raw
	for _, scheme := range []string{"http", "https", "socks5"} {
		company := newWorld(t, listed+" !blocked.test", Config{Token: "p@ss"})
		l := listen(t)
		if scheme == "https" {
			l = tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{siteCert}})
		}
		company.Serve(l)
		w := newWorld(t, listed+" db.internal tenant: localhost:"+raw, Config{Upstream: must(upstreamOf(map[string]string{
			"all_proxy": scheme + "://me:p%40ss@proxy.example.test:" + portOf(l), "NO_PROXY": "near.test",
		}))})
		w.answer("unknown.test", "")
		w.answer("db.internal", "")
		w.answer("mixed.test", publicAddr+" 127.0.0.1")
		tunnel := func(to string) string { return exchange(t, w.addr, "CONNECT "+to+" HTTP/1.1\r\n\r\nhi") }

		for _, name := range []string{"a.test", "unknown.test", "near.test", "localhost"} {
			contains(t, tunnel(name+":"+raw), "banner\ngot hi")
		}
		contains(t, fetch(w.client(t), "http://plain.test:"+web), "200 served plain.test")
		contains(t, fetch(w.client(t), "http://mixed.test:"+web), "403 ", "private")
		contains(t, tunnel("db.internal:443"), "403 ", "private")
		contains(t, tunnel("other.example:443"), "403 ", "no list")
		contains(t, tunnel("blocked.test:"+raw), "502 ", "upstream proxy")
		queries, _ := company.seen()
		equal(t, "asked of the company's proxy", queries, "a.test. unknown.test. plain.test.")
	}
}

func TestUpstreamFromEnv(t *testing.T) {
	equal(t, "unset", must(upstreamOf(map[string]string{"NO_PROXY": "x"})), nil)
	u, to := must(upstreamOf(map[string]string{"https_proxy": " proxy.test "})), must(parseTarget("a.test", 443))
	equal(t, "tunnels", u.proxyFor(to, forTunnel).String(), "http://proxy.test:80")
	equal(t, "requests", u.proxyFor(to, forRequest), nil)
	_, err := upstreamOf(map[string]string{"HTTP_PROXY": "ftp://me:secret@proxy.test"})
	contains(t, fmt.Sprint(err), "HTTP_PROXY", "http://")
	equal(t, "password shown", strings.Contains(fmt.Sprint(err), "secret"), false)
}
