package egress

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestDeniedNameIsNeverLookedUp(t *testing.T) {
	port := site(t, false, describeRequest)
	w := newWorld(t, "a.test:"+port, Config{})
	line := "add to the agent's egress: - b.test:" + port
	contains(t, exchange(t, w.addr, "CONNECT B.test.:"+port+" HTTP/1.1\r\n\r\n"), "HTTP/1.1 403 oz0: refused b.test:"+port, line)
	contains(t, fetch(w.client(t), "http://b.test:"+port), "403 ", line)
	contains(t, exchange(t, w.addr, socksGreeting+socksRequest("b.test", port)), "\x05\x02")
	queries, dials := w.seen()
	equal(t, "traffic", queries+dials, "")
	equal(t, "count", w.Refused()[0].Count, 3)

	contains(t, fetch(w.client(t), "http://A.test:"+port), "200 served")
	queries, dials = w.seen()
	equal(t, "queries", queries, "a.test.")
	equal(t, "dials", dials, publicAddr+":"+port)
}

func TestRouteClassifiesAnswers(t *testing.T) {
	w := newWorld(t, "*.agent.test !11.9.0.0/16 tenant: *.tenant.test 10.7.0.0/16 169.254.7.7 127.0.0.1", Config{})
	w.own.addrs, w.own.read = []netip.Addr{netip.MustParseAddr("11.5.5.5")}, time.Now().Add(time.Hour)
	for _, c := range [][3]string{
		{"x.agent.test", "10.0.0.1", "private"},
		{"x.agent.test", "::ffff:192.168.0.1 64:ff9b::a00:1 fd00::1", "private"},
		{"x.agent.test", "11.5.5.5", "private"},
		{"x.agent.test", "10.0.0.1 11.0.0.1", "[11.0.0.1:443]"},
		{"x.agent.test", "64:ff9b::b00:1", "[[64:ff9b::b00:1]:443]"},
		{"x.agent.test", "10.7.0.1", "[10.7.0.1:443]"},
		{"x.tenant.test", "10.0.0.1 11.5.5.5", "[10.0.0.1:443 11.5.5.5:443]"},
		{"x.tenant.test", "11.9.0.1", "denied"},
		{"x.tenant.test", "169.254.169.254", "link-local"},
		{"x.tenant.test", "169.254.7.7", "[169.254.7.7:443]"},
		{"x.tenant.test", "0.0.0.0", "unusable"},
		{"other.test", "10.7.0.1", "not-listed"},
		{"11.5.5.5", "", "private"},
		{"localhost", "", "[127.0.0.1:443]"},
	} {
		w.answer(c[0], c[1])
		r, err := w.route(t.Context(), w.cfg.List, must(parseTarget(c[0], 443)), forTunnel)
		got := fmt.Sprint(r.addrs)
		if refused, ok := errors.AsType[refusedError](err); ok {
			got = string(refused.Reason)
		}
		equal(t, c[0]+" at "+c[1], got, c[2])
	}
}

func TestDeadAddressIsPassedOver(t *testing.T) {
	port := site(t, false, describeRequest)
	w := newWorld(t, "*.test:"+port, Config{})
	w.answer("a.test", "11.0.0.1 "+publicAddr)
	w.answer("gone.test", "")
	contains(t, fetch(w.client(t), "http://a.test:"+port), "200 served")
	contains(t, fetch(w.client(t), "http://gone.test:"+port), "502 ", "is allowed but cannot be reached")
	equal(t, "refusals", len(w.Refused()), 0)
}

func TestConnectKeepsEarlyBytesAndHalfClose(t *testing.T) {
	port := tcpServer(t, bannerEcho)
	w := newWorld(t, "a.test:"+port, Config{})
	early := strings.Repeat("0123456789", 3000)
	got := exchange(t, w.addr, "CONNECT a.test:"+port+" HTTP/1.0\r\n\r\n"+early)
	equal(t, "reply", got, "HTTP/1.1 200 Connection established\r\n\r\nbanner\ngot "+early)
}

func TestEachRequestOnAConnectionIsDecided(t *testing.T) {
	port, secure := site(t, false, describeRequest), site(t, true, describeRequest)
	w := newWorld(t, "a.test:"+port+" a.example.test:"+secure, Config{})
	got := exchange(t, w.addr, "GET http://a.test:"+port+"/a%2Fb?x=1;y HTTP/1.1\r\nHost: b.test\r\nProxy-Authorization: Basic eDp5\r\n\r\n"+
		"GET http://b.test:"+port+"/ HTTP/1.1\r\nHost: a.test:"+port+"\r\n\r\n"+
		"GET https://a.example.test:"+secure+"/s HTTP/1.1\r\nHost: x\r\n\r\n"+
		"GET /relative HTTP/1.1\r\nHost: a.test:"+port+"\r\n\r\n")
	contains(t, got, "served a.test:"+port+" /a%2Fb?x=1;y map[]", "refused b.test", "served a.example.test:"+secure+" /s", "400 Bad Request")
}

func TestWebSocketUpgrade(t *testing.T) {
	port := site(t, false, func(w http.ResponseWriter, r *http.Request) {
		c, _, _ := http.NewResponseController(w).Hijack()
		defer c.Close()
		_, _ = fmt.Fprintf(c, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
		bannerEcho(c)
	})
	c := connect(t, newWorld(t, "a.test:"+port, Config{}).addr)
	must(io.WriteString(c, "GET http://a.test:"+port+"/ HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"))
	r := bufio.NewReader(c)
	resp, err := http.ReadResponse(r, nil)
	check(err)
	defer resp.Body.Close()
	equal(t, "status", resp.StatusCode, http.StatusSwitchingProtocols)
	must(io.WriteString(c, "frame"))
	check(c.CloseWrite())
	equal(t, "frames", string(must(io.ReadAll(r))), "banner\ngot frame")
}

func TestTokenIsNeededOnEveryRequest(t *testing.T) {
	port := site(t, false, describeRequest)
	w := newWorld(t, "a.test:"+port, Config{Token: "pw"})
	get, login := "GET http://a.test:"+port+"/ HTTP/1.1\r\nHost: x\r\n", "Proxy-Authorization: Basic eDpwdw==\r\n"
	got := exchange(t, w.addr, get+login+"\r\n"+get+"\r\n"+"CONNECT a.test:"+port+" HTTP/1.1\r\nProxy-Authorization: Basic eDp5\r\n\r\n")
	equal(t, "served", strings.Count(got, "served"), 1)
	equal(t, "challenged", strings.Count(got, "407 Proxy"), 2)

	request := socksRequest("a.test", port)
	equal(t, "no password", exchange(t, w.addr, socksGreeting+request), "\x05\xff")
	equal(t, "wrong password", exchange(t, w.addr, "\x05\x01\x02\x01\x01x\x02no"+request), "\x05\x02\x01\x01")
	equal(t, "password", exchange(t, w.addr, "\x05\x02\x00\x02\x01\x01x\x02pw"+request), "\x05\x02\x01\x00\x05\x00"+socksDone)
}

func TestForwardReachesOnlyAListedPort(t *testing.T) {
	listed, other := tcpServer(t, bannerEcho), tcpServer(t, bannerEcho)
	w := newWorld(t, "tenant: 127.0.0.1:"+listed, Config{})
	for port, want := range map[string]string{listed: "banner\ngot hi", other: ""} {
		l := listen(t)
		w.ServeForward(l, must(parsePort(port)))
		equal(t, port, exchange(t, l.Addr().String(), "hi"), want)
	}
	contains(t, Summary(w.Refused(), "j"), `tenant.yaml: - "localhost:`+other)
}

func TestBounds(t *testing.T) {
	var calls, total atomic.Int32
	w := newWorld(t, "", Config{OnRefusal: func(r Refusal) {
		calls.Add(1)
		total.Add(int32(r.Count))
	}})
	contains(t, exchange(t, w.addr, "GET http://a.test/ HTTP/1.1\r\nX: "+strings.Repeat("x", 2*maxHeaderBytes)), "431 ")
	for i := 0; i < 10000 && w.Proxy.open.Load() > 0; i++ {
		time.Sleep(time.Millisecond)
	}
	for range maxConnections {
		connect(t, w.addr)
	}
	contains(t, exchange(t, w.addr, ""), "503 ", "already has 1024 open")

	for i := range 10 * maxRefusals {
		_, _ = w.dial(t.Context(), w.cfg.List, must(parseTarget(fmt.Sprintf("h%d.test", i/2), 443)), forTunnel)
	}
	w.Close()
	equal(t, "distinct", len(w.Refused()), maxRefusals+1)
	equal(t, "bounded calls", calls.Load() <= 2*(maxRefusals+1), true)
	equal(t, "total", total.Load(), 10*maxRefusals+1)
	equal(t, "summary lines", strings.Count(Summary(w.Refused(), "j"), "\n"), maxSummaryRows+2)
}

func TestCloseDeliversWhatWasSentAndEndsTheRest(t *testing.T) {
	received := make(chan int64)
	port := tcpServer(t, func(c net.Conn) {
		n, _ := io.Copy(io.Discard, c)
		received <- n
	})
	asked := make(chan struct{})
	hanging := site(t, false, func(_ http.ResponseWriter, r *http.Request) {
		close(asked)
		<-r.Context().Done()
	})
	w := newWorld(t, "a.test:"+port+" a.test:"+hanging, Config{})
	waiting := connect(t, w.addr)
	must(io.WriteString(waiting, "GET http://a.test:"+hanging+"/ HTTP/1.0\r\n\r\n"))
	<-asked
	c := w.open(t, "a.test:"+port)
	must(c.Write(make([]byte, 1<<20)))
	c.Close()
	w.Close()
	equal(t, "bytes", <-received, 1<<20)
	must(io.ReadAll(waiting))
}

func TestOneWordNameComesFromTheHostsFile(t *testing.T) {
	equal(t, "loopback", must(systemResolver{}.LookupNetIP(t.Context(), "ip", "localhost."))[0].IsLoopback(), true)
}
