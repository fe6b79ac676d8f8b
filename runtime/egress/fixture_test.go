package egress

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// publicAddr is what the fake resolver answers. The fake dialler sends it to loopback.
const publicAddr = "11.22.33.44"

var (
	siteCert tls.Certificate
	certFile string
)

// TestMain makes the test sites' certificate a system root.
func TestMain(m *testing.M) {
	dir := must(os.MkdirTemp("", "egress"))
	defer os.RemoveAll(dir)
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, DNSNames: []string{"*.example.test"}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	siteCert, certFile = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, filepath.Join(dir, "ca.pem")
	check(os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	check(os.Setenv("SSL_CERT_FILE", certFile))
	check(flag.Set("rapid.seed", "1"))
	m.Run()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

// list reads entries separated by spaces; those after "tenant:" are the tenant's.
func list(entries string) *List {
	var parsed []Entry
	source := Agent
	for _, text := range strings.Fields(entries) {
		if text == "tenant:" {
			source = Tenant
		} else {
			parsed = append(parsed, must(ParseEntry(text, source)))
		}
	}
	return NewList(parsed...)
}

// world stands in for DNS and the network: nothing it is asked for leaves loopback.
type world struct {
	*Proxy
	addr    string
	answers map[string]string // by name; others get publicAddr

	mu             sync.Mutex
	queries, dials []string
}

func newWorld(t *testing.T, entries string, cfg Config) *world {
	w := &world{answers: map[string]string{}}
	cfg.List, cfg.Resolver, cfg.Dial = list(entries), w, w.fakeDial
	w.Proxy = New(cfg)
	l := listen(t)
	w.addr = l.Addr().String()
	w.Serve(l)
	t.Cleanup(w.Close)
	return w
}

func (w *world) LookupNetIP(_ context.Context, _, name string) (addrs []netip.Addr, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queries = append(w.queries, name)
	answer, ok := w.answers[strings.TrimSuffix(name, ".")]
	if !ok {
		answer = publicAddr
	}
	for _, a := range strings.Fields(answer) {
		addrs = append(addrs, netip.MustParseAddr(a))
	}
	return addrs, nil
}

func (w *world) answer(name, addrs string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answers[name] = addrs
}

func (w *world) fakeDial(ctx context.Context, network, address string) (net.Conn, error) {
	w.mu.Lock()
	w.dials = append(w.dials, address)
	w.mu.Unlock()
	name, port, _ := net.SplitHostPort(address)
	if name != publicAddr && name != "127.0.0.1" && name != "proxy.example.test" {
		<-ctx.Done() // a dead address
		return nil, ctx.Err()
	}
	return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
}

func (w *world) seen() (queries, dials string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(slices.Compact(slices.Clone(w.queries)), " "), strings.Join(w.dials, " ")
}

func (w *world) client(t *testing.T) *http.Client {
	transport := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: w.addr})}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: time.Minute}
}

func (w *world) open(t *testing.T, address string) net.Conn {
	t.Helper()
	c, err := openTunnel(connect(t, w.addr), &url.URL{}, address)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func listen(t *testing.T) net.Listener {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { l.Close() })
	return l
}

func portOf(l net.Listener) string { return fmt.Sprint(l.Addr().(*net.TCPAddr).Port) }

func connect(t *testing.T, addr string) *net.TCPConn {
	c := must(net.Dial("tcp", addr))
	check(c.SetDeadline(time.Now().Add(time.Minute)))
	t.Cleanup(func() { c.Close() })
	return c.(*net.TCPConn)
}

// exchange sends request, half-closes and returns all that comes back.
func exchange(t *testing.T, addr, request string) string {
	c := connect(t, addr)
	_, _ = io.WriteString(c, request)
	_ = c.CloseWrite()
	reply, _ := io.ReadAll(c)
	return string(reply)
}

// tcpServer returns the port on which handle serves.
func tcpServer(t *testing.T, handle func(net.Conn)) string {
	l := listen(t)
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			go func() {
				defer c.Close()
				handle(c)
			}()
		}
	}()
	return portOf(l)
}

// bannerEcho speaks first, and answers only once its client has finished.
func bannerEcho(c net.Conn) {
	_, _ = io.WriteString(c, "banner\n")
	got, _ := io.ReadAll(c)
	_, _ = fmt.Fprintf(c, "got %s", got)
}

func site(t *testing.T, secure bool, h http.HandlerFunc) (port string) {
	s := httptest.NewUnstartedServer(h)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	if secure {
		s.TLS, s.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{siteCert}, NextProtos: []string{"h2", "http/1.1"}}, true
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(s.Close)
	return portOf(s.Listener)
}

func describeRequest(w http.ResponseWriter, r *http.Request) {
	_, _ = fmt.Fprintf(w, "served %s %s %v", r.Host, r.RequestURI, r.Header)
}

// fetch returns the status and body, or the error.
func fetch(c *http.Client, address string) string {
	resp, err := c.Get(address)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	return fmt.Sprintf("%d %s", resp.StatusCode, must(io.ReadAll(resp.Body)))
}

func readLine(r *bufio.Reader) string {
	line, _ := r.ReadString('\n')
	return line
}

func socksRequest(name, port string) string {
	n := must(parsePort(port))
	return "\x05\x01\x00\x03" + string([]byte{byte(len(name))}) + name + string([]byte{byte(n >> 8), byte(n)})
}
