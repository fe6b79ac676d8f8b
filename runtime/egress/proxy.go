package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/subtle"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"oz0/runtime/egress/relay"
)

const (
	maxConnections = 1024 // open at once, over all of a session's listeners
	maxHeaderBytes = 64 << 10
	greetingTime   = 30 * time.Second // for a client to say where it wants to go
	idleTime       = 90 * time.Second // between HTTP requests; a tunnel may idle for ever
)

// Resolver looks names up. They come with a final dot, so that no search domain applies.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, name string) ([]netip.Addr, error)
}

// Config describes one session's proxy. The zero Config denies everything.
type Config struct {
	List     *List
	Token    string    // if set, the password of every HTTP and SOCKS request
	Upstream *Upstream // the company's proxy, if any

	// Resolver and Dial default to the system's.
	Resolver Resolver
	Dial     func(ctx context.Context, network, address string) (net.Conn, error)

	// OnRefusal gets each distinct refusal when it first happens, and again from Close with the count of its
	// repeats. Calls never overlap, and their number is bounded.
	OnRefusal func(Refusal)
}

// Proxy serves one session. Its Serve methods return at once and own their listener until Close.
type Proxy struct {
	cfg      Config
	ctx      context.Context
	cancel   context.CancelFunc
	refusals tally
	own      ownAddresses

	direct, secure *http.Transport // to http and https sites
	chained        *http.Transport // to the upstream proxy

	open    atomic.Int32 // client connections
	sending relay.Backlog

	mu        sync.Mutex
	listeners []net.Listener
	closed    bool
	running   sync.WaitGroup
}

// New returns a proxy that has yet to be given listeners. It does no I/O.
func New(cfg Config) *Proxy {
	if cfg.Resolver == nil {
		cfg.Resolver = systemResolver{}
	}
	if cfg.Dial == nil {
		cfg.Dial = new(net.Dialer).DialContext
	}
	p := &Proxy{cfg: cfg, refusals: tally{report: cfg.OnRefusal}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.direct, p.secure = p.newTransport(p.dialFor(cfg.List, forRequest)), p.newTransport(p.dialFor(cfg.List, forTunnel))
	p.chained = p.newTransport(cfg.Dial)
	p.chained.Proxy, p.chained.ForceAttemptHTTP2 = cfg.Upstream.forRequests, false
	return p
}

// Serve speaks CONNECT, plain HTTP and SOCKS5 on l.
func (p *Proxy) Serve(l net.Listener) {
	server := newServer(http.HandlerFunc(p.serveRequest))
	p.accept(l, writeRefusal, func(c net.Conn) {
		_ = c.SetReadDeadline(time.Now().Add(greetingTime))
		r := bufio.NewReader(c)
		first, err := r.Peek(1)
		switch {
		case err != nil:
		case first[0] == socksVersion:
			p.serveSOCKS(c, r)
		case first[0] == 4: // SOCKS4 has no password, and its client would wait for ever on an HTTP server
			_, _ = c.Write([]byte{0, 91, 0, 0, 0, 0, 0, 0})
		default:
			serveHTTP(server, c, r)
		}
	})
}

// ServeForward joins each connection on l to that port of the node's loopback, if the list allows it.
func (p *Proxy) ServeForward(l net.Listener, port uint16) {
	t := target{host{name: "localhost"}, port}
	p.accept(l, func(io.Writer, error) {}, func(c net.Conn) { p.tunnel(c, nil, t, func(error) {}) })
}

// Close ends every connection, once what the session has already sent is passed on.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.closed = true
	for _, l := range p.listeners {
		l.Close()
	}
	p.listeners = nil
	p.mu.Unlock()
	p.sending.Flush()
	p.cancel()
	p.running.Wait()
	p.refusals.flush()
}

// Refused returns the distinct refusals so far, in order of appearance, with their counts.
func (p *Proxy) Refused() []Refusal { return p.refusals.list() }

// accept runs handle for each connection on l, or turnAway once the session has too many.
func (p *Proxy) accept(l net.Listener, turnAway func(io.Writer, error), handle func(net.Conn)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		l.Close()
		return
	}
	p.listeners = append(p.listeners, l)
	p.running.Go(func() {
		for p.ctx.Err() == nil {
			c, err := l.Accept()
			switch {
			case errors.Is(err, net.ErrClosed) || errors.Is(err, io.EOF):
				return
			case err != nil: // out of descriptors, most likely
				time.Sleep(10 * time.Millisecond)
			case p.open.Add(1) > maxConnections:
				p.open.Add(-1)
				turnAway(c, p.refuse(Refusal{Reason: Overloaded}))
				c.Close()
			default:
				p.running.Go(func() {
					defer p.open.Add(-1)
					defer p.closeWithProxy(c)()
					handle(c)
				})
			}
		}
	})
}

// closeWithProxy closes c when the proxy closes or the returned function is called.
func (p *Proxy) closeWithProxy(c net.Conn) func() {
	stop := context.AfterFunc(p.ctx, func() { c.Close() })
	return func() {
		stop()
		c.Close()
	}
}

func (p *Proxy) acceptsPassword(password string) bool {
	return p.cfg.Token == "" || sameSecret(password, p.cfg.Token)
}

func sameSecret(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// tunnel dials t, tells answer how that went, and joins client to the server. early is what the client sent
// behind its request. The server's bytes flow from the start, so one that speaks first is heard while the
// client's are still being watched.
func (p *Proxy) tunnel(client net.Conn, early []byte, t target, answer func(dialErr error)) {
	sent := p.sending.Begin()
	defer sent()
	server, err := p.dial(p.ctx, p.cfg.List, t, forTunnel)
	_ = client.SetDeadline(time.Time{})
	answer(err)
	if err != nil {
		return
	}
	defer p.closeWithProxy(server)()
	relay.Join(client, server, func() error {
		defer sent()
		var err error
		if t.name == "" || t.name == "localhost" {
			err = send(server, early)
		} else {
			err = screenHello(server, client, early, func(name string, err error) error { return p.checkHello(t, name, err) })
		}
		if _, refused := errors.AsType[refusedError](err); refused {
			_, _ = io.WriteString(client, alertAccessDenied)
			server.Close()
		}
		if err != nil {
			return err
		}
		return p.sending.Copy(server, client)
	})
}

// checkHello judges the name in a TLS hello, since an allowed host's address may serve other names too.
func (p *Proxy) checkHello(t target, name string, unreadable error) error {
	if unreadable == nil && name == "" {
		return nil
	}
	named, err := parseHost(name)
	if unreadable != nil || err != nil {
		return p.refuse(refusalOf(t, verdict{reason: BadHello}))
	}
	asked := target{named, t.port}
	if v := p.cfg.List.decide(asked); !v.ok {
		r := refusalOf(asked, v)
		r.Tunnel = t.name
		return p.refuse(r)
	}
	return nil
}

func send(w io.Writer, b []byte) (err error) {
	if len(b) > 0 {
		_, err = w.Write(b)
	}
	return err
}

// unread returns what r has read ahead.
func unread(r *bufio.Reader) []byte {
	b, _ := r.Peek(r.Buffered())
	return bytes.Clone(b)
}
