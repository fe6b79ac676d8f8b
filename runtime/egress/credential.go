package egress

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Credential is a key that the node adds to a session's requests, so that the session never holds it.
type Credential struct {
	Host    string // host or host:port, reached over TLS
	Tenant  bool   // the tenant named Host, so it may be a private address
	Header  string // such as Authorization
	Prefix  string // before the key in that header, such as "Bearer "
	Key     string `json:"-"`
	StandIn string // what the session sends in place of Key
}

// Format keeps the key out of whatever prints a Credential.
func (c Credential) Format(f fmt.State, _ rune) { _, _ = fmt.Fprintf(f, "%s for %s", c.Header, c.Host) }

func (c Credential) check() (target, error) {
	t, err := parseTarget(c.Host, 443)
	switch {
	case err != nil:
	case !httpguts.ValidHeaderFieldName(c.Header):
		err = fmt.Errorf("%q is not a header's name; write one such as Authorization", c.Header)
	case c.Key == "" || c.StandIn == "":
		err = errors.New("the key or its stand-in is empty; set it on the node")
	case !httpguts.ValidHeaderFieldValue(c.Prefix + c.Key):
		err = errors.New("the key holds a line break or another control character; remove it")
	}
	if err != nil {
		return t, fmt.Errorf("credential for %q: %w", c.Host, err)
	}
	return t, nil
}

// ServeCredential makes l a plain-HTTP base URL for c.Host, which needs no entry on the list and is not
// added to it. It closes l if c is not valid.
func (p *Proxy) ServeCredential(l net.Listener, c Credential) error {
	t, err := c.check()
	if err != nil {
		l.Close()
		return err
	}
	own := Entry{host: t.host, port: t.port}
	if c.Tenant {
		own.source = Tenant
	}
	// A transport of its own, or the proxy's clients would find its connections in the pool.
	transport := p.newTransport(p.dialFor(NewList(slices.Concat(p.cfg.List.all(), []Entry{own})...), forTunnel))
	key := secret(c.Key)
	forwarder := newForwarder(hidingTransport{transport, key}, func(out *http.Request) {
		out.URL.Scheme, out.URL.Host, out.URL.Opaque, out.Host = "https", t.String(), "", t.authority(443)
		out.Header.Set(c.Header, c.Prefix+c.Key)
		out.Header.Set("Accept-Encoding", "identity") // a compressed reply could not be searched for the key
	})
	forwarder.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) {
		status, message := describe(unreachable(t, err))
		http.Error(w, key.maskString(message), status)
	}
	server := newServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !sameSecret(r.Header.Get(c.Header), c.Prefix+c.StandIn):
			http.Error(w, fmt.Sprintf("oz0: send the session's stand-in key as \"%s: %sKEY\"", c.Header, c.Prefix), http.StatusUnauthorized)
		case slices.Contains([]string{http.MethodTrace, "TRACK", http.MethodConnect}, strings.ToUpper(r.Method)):
			http.Error(w, "oz0: this method is not passed on with a key", http.StatusMethodNotAllowed)
		default:
			forward(forwarder, w, r)
		}
	}))
	p.accept(l, writeRefusal, func(conn net.Conn) { serveHTTP(server, conn, bufio.NewReader(conn)) })
	return nil
}

// hidingTransport masks a key wherever a reply repeats it, as error messages like to.
type hidingTransport struct {
	next http.RoundTripper
	key  secret
}

func (h hidingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	// This hook runs before the forwarder's own, which passes an interim reply's headers on.
	ctx := httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
			h.key.maskHeader(http.Header(header))
			return nil
		},
	})
	resp, err := h.next.RoundTrip(r.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	h.key.maskHeader(resp.Header)
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return resp, nil
	}
	if encoding := resp.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		resp.Body.Close()
		return nil, errors.New("it compressed its reply though asked not to, so the key could be hidden in it")
	}
	resp.Body = &maskedBody{ReadCloser: resp.Body, key: h.key, atEnd: func() { h.key.maskHeader(resp.Trailer) }}
	return resp, nil
}

type secret []byte

// mask overwrites each whole key in b with asterisks, so that lengths stay right.
func (s secret) mask(b []byte) {
	for at := bytes.Index(b, s); at >= 0; at = bytes.Index(b, s) {
		copy(b[at:], bytes.Repeat([]byte("*"), len(s)))
		b = b[at+len(s):]
	}
}

func (s secret) maskString(text string) string {
	b := []byte(text)
	s.mask(b)
	return string(b)
}

func (s secret) maskHeader(header http.Header) {
	for _, values := range header {
		for i, value := range values {
			values[i] = s.maskString(value)
		}
	}
}

// begunAt returns where the end of b could be the start of the key, or len(b).
func (s secret) begunAt(b []byte) int {
	at := max(0, len(b)-len(s)+1)
	for at < len(b) && !bytes.HasPrefix(s, b[at:]) {
		at++
	}
	return at
}

// maskedBody holds back only what could be the start of the key, so an event that ends in a newline never waits.
type maskedBody struct {
	io.ReadCloser
	key   secret
	atEnd func()
	held  []byte
	ready int // how much of held may be given out
	err   error
}

func (m *maskedBody) Read(b []byte) (int, error) {
	for m.ready == 0 && m.err == nil && len(b) > 0 {
		var n int
		n, m.err = m.ReadCloser.Read(b)
		m.held = append(m.held, b[:n]...)
		m.key.mask(m.held)
		m.ready = m.key.begunAt(m.held)
		if errors.Is(m.err, io.EOF) {
			m.ready = len(m.held)
			m.atEnd()
		}
	}
	n := copy(b, m.held[:m.ready])
	m.held, m.ready = slices.Delete(m.held, 0, n), m.ready-n
	if m.ready > 0 {
		return n, nil
	}
	return n, m.err
}
