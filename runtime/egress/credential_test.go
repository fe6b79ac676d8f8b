package egress

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

const realKey = "sk-real-0123456789"

func keyedSite(t *testing.T, name string, h http.HandlerFunc) (addr string) {
	port := site(t, true, h)
	l := listen(t)
	w := newWorld(t, "!no.example.test", Config{})
	check(w.ServeCredential(l, Credential{Host: name + ":" + port, Header: "authorization", Prefix: "Bearer ", Key: realKey, StandIn: "stand-in"}))
	return l.Addr().String()
}

// ask keeps its side open, since a client that has gone cancels its request.
func ask(t *testing.T, addr, line, key string) string {
	c := connect(t, addr)
	must(io.WriteString(c, line+" HTTP/1.1\r\nHost: elsewhere.test\r\nConnection: close\r\nAuthorization: Bearer "+key+"\r\n\r\n"))
	reply := string(must(io.ReadAll(c)))
	equal(t, "key in "+reply, strings.Contains(reply, realKey), false)
	return reply
}

func TestCredential(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		got := r.Header.Get("Authorization")
		w.Header().Set("Echo", got)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set(http.TrailerPrefix+"Late", got)
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/v1", http.StatusFound)
		case "/packed":
			w.Header().Set("Content-Encoding", "gzip")
		default:
			_ = http.NewResponseController(w).Flush()
			_, _ = fmt.Fprintf(w, "%s%s real=%t %s", r.Host[:16], r.RequestURI, got == "Bearer "+realKey, got)
		}
	}
	addr, masked := keyedSite(t, "api.example.test", echo), "Bearer "+strings.Repeat("*", len(realKey))
	contains(t, ask(t, addr, "GET /v1?a=b", "stand-in"), "103 Early", "api.example.test/v1?a=b real=true "+masked, "Echo: "+masked, "Late: "+masked)
	contains(t, ask(t, addr, "GET http://b.example.test/v1", "stand-in"), "api.example.test/v1 real=true")
	contains(t, ask(t, addr, "GET /moved", "stand-in"), "302 Found")
	contains(t, ask(t, addr, "GET /packed", "stand-in"), "502 ")
	contains(t, ask(t, addr, "GET /v1", "other"), "401 ")
	contains(t, ask(t, addr, "TRACE /v1", "stand-in"), "405 ")
	contains(t, ask(t, keyedSite(t, "no.example.test", echo), "GET /v1", "stand-in"), "403 ", "!no.example.test")
	contains(t, ask(t, keyedSite(t, "uncertified.test", echo), "GET /v1", "stand-in"), "502 ", "certificate")
}

func TestCredentialOpensItsHostToItsOwnPortAlone(t *testing.T) {
	port := site(t, true, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "served") })
	host := "api.example.test:" + port
	for tenant, want := range map[bool]string{true: "served", false: "only the tenant's list reaches a private address"} {
		w, l := newWorld(t, "", Config{}), listen(t)
		w.answer("api.example.test", "127.0.0.1")
		check(w.ServeCredential(l, Credential{Host: host, Tenant: tenant, Header: "authorization", Prefix: "Bearer ", Key: realKey, StandIn: "s"}))
		contains(t, ask(t, l.Addr().String(), "GET /", "s"), want)
		contains(t, ask(t, w.addr, "CONNECT "+host, "s"), "403 ", "no list allows it")
		contains(t, ask(t, w.addr, "GET https://"+host+"/", "s"), "403 ", "no list allows it")
	}
}

func TestCredentialStreamsBothWays(t *testing.T) {
	addr := keyedSite(t, "api.example.test", func(w http.ResponseWriter, r *http.Request) {
		for lines := bufio.NewScanner(r.Body); lines.Scan(); {
			_, _ = fmt.Fprintf(w, "data: %s\n", lines.Text())
			_ = http.NewResponseController(w).Flush()
		}
	})
	c := connect(t, addr)
	must(io.WriteString(c, "POST / HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer stand-in\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n1\n\r\n"))
	resp, err := http.ReadResponse(bufio.NewReader(c), nil)
	check(err)
	defer resp.Body.Close()
	events := bufio.NewReader(resp.Body)
	equal(t, "first", readLine(events), "data: 1\n")
	must(io.WriteString(c, "2\r\n2\n\r\n0\r\n\r\n"))
	equal(t, "second", readLine(events), "data: 2\n")
}

func TestBadCredentialIsRefusedWithoutItsKey(t *testing.T) {
	c := Credential{Host: "a.test", Header: "X-Key", Key: realKey + "\n", StandIn: "s"}
	shown := fmt.Sprintf("%v %+v %#v", New(Config{}).ServeCredential(listen(t), c), c, c)
	contains(t, shown, "line break")
	equal(t, "key shown", strings.Contains(shown, realKey), false)
}

func TestKeyIsMaskedAcrossReads(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		body := rapid.StringMatching(`(a|b|aab){0,40}`).Draw(t, "body")
		split := rapid.SampledFrom([]func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader}).Draw(t, "split")
		got := must(io.ReadAll(&maskedBody{ReadCloser: io.NopCloser(split(strings.NewReader(body))), key: secret("aaba"), atEnd: func() {}}))
		if want := strings.ReplaceAll(body, "aaba", "****"); string(got) != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}
