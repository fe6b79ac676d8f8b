package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"

	"oz0/runtime/egress/relay"
	"oz0/runtime/text"
)

// serveRequest answers one request made to the proxy.
func (p *Proxy) serveRequest(w http.ResponseWriter, r *http.Request) {
	_, password, _ := (&http.Request{Header: http.Header{"Authorization": r.Header["Proxy-Authorization"]}}).BasicAuth()
	switch {
	case !p.acceptsPassword(password):
		w.Header().Set("Proxy-Authenticate", `Basic realm="oz0"`)
		http.Error(w, "oz0: this proxy needs the password that is in the session's HTTP_PROXY", http.StatusProxyAuthRequired)
	case r.Method == http.MethodConnect:
		p.serveConnect(w, r)
	case r.URL.Scheme == "http" || r.URL.Scheme == "https": // axios and BusyBox's wget leave TLS to the proxy
		p.servePlain(w, r)
	default:
		http.Error(w, "oz0: this is a proxy: ask it for a whole http:// URL, or use CONNECT", http.StatusBadRequest)
	}
}

func (p *Proxy) serveConnect(w http.ResponseWriter, r *http.Request) {
	hijacked, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer hijacked.Close()
	client := hijacked.(*clientConn)
	t, err := parseTarget(r.RequestURI, 443)
	if err != nil {
		writeRefusal(client, p.refuseMalformed(r.RequestURI))
		return
	}
	p.tunnel(client.Conn, append(unread(buffered.Reader), unread(client.r)...), t, func(err error) {
		if err != nil {
			writeRefusal(client, unreachable(t, err))
			return
		}
		_, _ = io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n")
	})
}

func (p *Proxy) servePlain(w http.ResponseWriter, r *http.Request) {
	purpose, port := forRequest, uint16(80)
	if r.URL.Scheme == "https" {
		purpose, port = forTunnel, 443
	}
	t, err := parseTarget(r.URL.Host, port)
	if err != nil {
		replyError(w, p.refuseMalformed(r.URL.Host))
		return
	}
	transport := p.direct
	if purpose == forTunnel {
		transport = p.secure
	} else if p.cfg.Upstream.proxyFor(t, purpose) != nil {
		// Company proxies tend to refuse CONNECT to port 80, so the request itself is passed on.
		route, err := p.route(p.ctx, p.cfg.List, t, purpose)
		if err != nil {
			replyError(w, unreachable(t, err))
			return
		}
		if route.via != nil {
			transport = p.chained
		}
	}
	forwarder := newForwarder(transport, func(out *http.Request) {
		// The URL, never the client's Host header, names the site, and in the spelling that was checked.
		out.URL.Host, out.Host = t.String(), t.authority(port)
	})
	forwarder.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) { replyError(w, unreachable(t, err)) }
	if r.ContentLength != 0 {
		sent := p.sending.Begin()
		defer sent()
		r.Body, forwarder.ModifyResponse = p.sending.Watch(r.Body), func(*http.Response) error { sent(); return nil }
	}
	// The request's own context ends when a client half-closes, though that client still wants the reply.
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	forward(forwarder, w, r.WithContext(ctx))
}

// authority is t as a Host header.
func (t target) authority(defaultPort uint16) string {
	return strings.TrimSuffix(t.String(), fmt.Sprintf(":%d", defaultPort))
}

// newForwarder passes requests on unchanged but for address's edits and the hop-by-hop headers.
func newForwarder(transport http.RoundTripper, address func(out *http.Request)) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, ok := r.In.Header[name]; ok {
					r.Out.Header[name] = values
				}
			}
			address(r.Out)
		},
	}
}

func forward(forwarder *httputil.ReverseProxy, w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	w.Header()["Content-Type"] = nil // or net/http guesses one
	forwarder.ServeHTTP(w, r)
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

func (p *Proxy) dialFor(list *List, u use) dialFunc {
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		t, err := parseTarget(address, 0)
		if err != nil {
			return nil, err
		}
		return p.dial(ctx, list, t, u)
	}
}

// newTransport pools connections by host and port. The list never changes, so a pooled one stays allowed.
func (p *Proxy) newTransport(dial dialFunc) *http.Transport {
	t := &http.Transport{
		DialContext: dial, DisableCompression: true, ForceAttemptHTTP2: true,
		MaxIdleConns: 64, MaxIdleConnsPerHost: 32, IdleConnTimeout: idleTime,
		TLSHandshakeTimeout: dialTime, MaxResponseHeaderBytes: 16 * maxHeaderBytes,
	}
	context.AfterFunc(p.ctx, t.CloseIdleConnections)
	return t
}

// unreachable words a failure to reach an allowed target, so that nobody takes it for a refusal.
func unreachable(t target, err error) error {
	if refused, ok := errors.AsType[refusedError](err); ok {
		return refused
	}
	return fmt.Errorf("%s is allowed but cannot be reached: %w", t, err)
}

func describe(err error) (status int, message string) {
	status = http.StatusBadGateway
	if refused, ok := errors.AsType[refusedError](err); ok {
		status = http.StatusForbidden
		if refused.Reason == Overloaded {
			status = http.StatusServiceUnavailable
		}
	}
	return status, "oz0: " + text.Line(err.Error())
}

func replyError(w http.ResponseWriter, err error) {
	status, message := describe(err)
	http.Error(w, message, status)
}

// writeRefusal puts the message in the status line too: of a failed CONNECT, most clients show nothing else.
func writeRefusal(w io.Writer, err error) {
	status, message := describe(err)
	_, _ = fmt.Fprintf(w, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s\n",
		status, message, len(message)+1, message)
}

func newServer(h http.Handler) *http.Server {
	s := &http.Server{
		Handler: h, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: greetingTime, IdleTimeout: idleTime,
		ErrorLog: log.New(io.Discard, "", 0), DisableGeneralOptionsHandler: true, Protocols: new(http.Protocols),
	}
	s.Protocols.SetHTTP1(true)
	return s
}

// serveHTTP has server answer c, which is read through r, and returns when that is over.
func serveHTTP(server *http.Server, c net.Conn, r *bufio.Reader) {
	client := &clientConn{Conn: c, r: r, closed: make(chan struct{})}
	_ = server.Serve(&oneConn{client: client})
}

// clientConn is a connection whose first bytes have been looked at.
type clientConn struct {
	net.Conn
	r      *bufio.Reader
	once   sync.Once
	closed chan struct{}
}

func (c *clientConn) Read(b []byte) (int, error) { return c.r.Read(b) }

func (c *clientConn) CloseWrite() error {
	relay.CloseWrite(c.Conn)
	return nil
}

func (c *clientConn) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// oneConn is a listener that yields one connection and ends with it.
type oneConn struct {
	client   *clientConn
	accepted bool
}

func (l *oneConn) Accept() (net.Conn, error) {
	if l.accepted {
		<-l.client.closed
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.client, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.client.LocalAddr() }
