package conformance

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// site is the one name that the cases allow. Like every other, it leads to the host's loopback.
const site = "site.example.test"

// names is the proxy's DNS.
type names struct {
	mu    sync.Mutex
	asked []string
}

func (n *names) LookupNetIP(_ context.Context, _, name string) ([]netip.Addr, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.asked = append(n.asked, name)
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}, nil
}

func (n *names) String() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(n.asked))), " ")
}

func (t *T) write(path, content string) { t.Check(os.WriteFile(path, []byte(content), 0o600)) }

// allow makes these entries the tenant's list.
func (t *T) allow(entries ...string) *names {
	t.write(t.Data+"/tenant.yaml", `egress: ["`+strings.Join(entries, `", "`)+`"]`)
	dns := &names{}
	t.Resolver = dns
	return dns
}

// mentions fails the case unless got holds each text.
func (t *T) mentions(what, got string, wants ...string) {
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Fatalf("%s: no %q in %q", what, want, got)
		}
	}
}

// fails runs a script that must fail, and say each text.
func (b *Box) fails(script string, wants ...string) {
	out, code := b.Try(script)
	if code == 0 {
		b.t.Fatalf("%q succeeded: %s", script, out)
	}
	b.t.mentions(script, out, wants...)
}

func (t *T) listen() (l net.Listener, port string) {
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	t.Check(err)
	t.Cleanup(func() { l.Close() })
	return l, strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

// serveTCP returns the port of the host's loopback on which handle serves.
func (t *T) serveTCP(handle func(net.Conn)) string {
	l, port := t.listen()
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			go func() {
				defer c.Close()
				handle(c)
			}()
		}
	}()
	return port
}

// bannerEcho speaks first, and answers only once its client has finished.
func bannerEcho(c net.Conn) {
	_, _ = io.WriteString(c, "banner ")
	got, _ := io.ReadAll(c)
	_, _ = fmt.Fprintf(c, "got %s", got)
}

// serveWeb returns the ports on which h serves http and https. The certificate is in the working directory, as ca.pem.
func (t *T) serveWeb(h http.HandlerFunc) (plain, secure string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	t.Check(err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "conformance"}, DNSNames: []string{"*.example.test", "localhost"}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	t.Check(err)
	t.write(t.Work+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	for _, name := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT"} {
		t.Config.Env = append(t.Config.Env, name+"="+t.Work+"/ca.pem")
	}
	server := &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0)}
	t.Cleanup(func() { server.Close() })
	l, plain := t.listen()
	under, secure := t.listen()
	for _, l := range []net.Listener{l, tls.NewListener(under, &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}})} {
		go func() { _ = server.Serve(l) }()
	}
	return plain, secure
}

// openWeb starts a session that may reach pages at $HTTP and $HTTPS. $NO is the same server by a name that is not allowed.
func (t *T) openWeb(h http.HandlerFunc) *Box {
	plain, secure := t.serveWeb(h)
	t.allow(site+":"+plain, site+":"+secure)
	t.Config.Env = append(t.Config.Env, "HTTP=http://"+site+":"+plain, "HTTPS=https://"+site+":"+secure, "NO=https://no.example.test:"+secure)
	return t.Open()
}

func pages(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/repo/info/refs":
		_, _ = io.WriteString(w, strings.Repeat("a", 40)+"\trefs/heads/served\n")
	case "/repo/HEAD":
		_, _ = io.WriteString(w, "ref: refs/heads/served\n")
	case "/noise":
		size, _ := strconv.Atoi(r.URL.RawQuery)
		w.Header().Set("Connection", "close")
		_, _ = io.Copy(w, noise(size))
	case "/socket":
		c, rw, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer c.Close()
		if r.Header.Get("Upgrade") == "websocket" {
			_, _ = io.WriteString(c, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(c, rw.Reader)
		}
	default:
		_, _ = io.WriteString(w, "served\n")
	}
}

// noise is the same bytes each time, with no period that would hide a lost block.
func noise(size int) io.Reader { return io.LimitReader(mathrand.NewChaCha8([32]byte{}), int64(size)) }

// checksum reads r to its end, with a pause after each 64 KiB, and gives its size and hash.
func checksum(r io.Reader, pause time.Duration) string {
	hash, size := sha256.New(), int64(0)
	for buffered := bufio.NewReaderSize(r, 64<<10); ; time.Sleep(pause) {
		n, err := io.CopyN(hash, buffered, 64<<10)
		if size += n; err != nil {
			return fmt.Sprintf("%d bytes, %x, then %v", size, hash.Sum(nil), err)
		}
	}
}
