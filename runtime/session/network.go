package session

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"oz0/runtime/egress"
	"oz0/runtime/egress/relay"
	"oz0/runtime/guest"
	"oz0/tiers"
	"oz0/tiers/sock"
)

// firstPort is the proxy's port in a private network. It is above Linux's ephemeral range.
const firstPort = 61080

// network is every way in and out of a session: the proxy, the other services and the published ports.
type network struct {
	private       bool
	token         string // the proxy's password, where others can reach its port
	proxy         *egress.Proxy
	services      []*service // the proxy first
	mcpURL        string
	credentialEnv []string
	baseURLs      map[string]string
	keys          []string
	published     []Port
	listeners     []net.Listener
	closeOnce     sync.Once
}

type service struct {
	port     uint16
	listener net.Listener // made here on a shared network, and else by the init
	serve    func(net.Listener) error
	env      func(addr string) []string
}

func (s *service) addr() string { return "127.0.0.1:" + strconv.Itoa(int(s.port)) }

func (p *plan) newNetwork(onRefusal func(egress.Refusal)) (_ *network, err error) {
	n := &network{private: p.has(tiers.PrivateNetwork), baseURLs: map[string]string{}}
	if !n.private {
		n.token = rand.Text()
	}
	upstream, err := egress.UpstreamFromEnv(os.Getenv)
	if err != nil {
		return nil, err
	}
	n.proxy = egress.New(egress.Config{List: p.allowlist, Token: n.token, Upstream: upstream, Resolver: p.node.resolver, OnRefusal: onRefusal})
	defer func() {
		if err != nil {
			n.close()
		}
	}()
	forwarded := p.allowlist.LoopbackPorts()
	if _, err := n.add(forwarded, func(l net.Listener) error { n.proxy.Serve(l); return nil }); err != nil {
		return nil, err
	}
	for _, c := range p.tenant.CredentialsFor(p.Agent) {
		key, err := c.Key()
		if err != nil {
			return nil, err
		}
		credential := egress.Credential{Host: c.Host, Tenant: c.Tenant, Header: c.Header, Prefix: c.Prefix, Key: key, StandIn: "oz0-stand-in-" + rand.Text()}
		s, err := n.add(forwarded, func(l net.Listener) error { return n.proxy.ServeCredential(l, credential) })
		if err != nil {
			return nil, err
		}
		n.keys, n.baseURLs[c.Name] = append(n.keys, key), "http://"+s.addr()
		n.credentialEnv = append(n.credentialEnv, c.Name+"="+credential.StandIn)
		if c.BaseURLEnv != "" {
			n.credentialEnv = append(n.credentialEnv, c.BaseURLEnv+"="+n.baseURLs[c.Name]+c.BasePath)
		}
	}
	for _, extra := range p.Services {
		s, err := n.add(forwarded, func(l net.Listener) error { go extra.Serve(l); return nil })
		if err != nil {
			return nil, fmt.Errorf("service %s: %w", extra.Name, err)
		}
		if s.env = extra.Env; extra.MCPPath != "" {
			n.mcpURL = "http://" + s.addr() + extra.MCPPath
		}
	}
	for _, port := range forwarded {
		n.services = append(n.services, &service{port: port, serve: func(l net.Listener) error { n.proxy.ServeForward(l, port); return nil }})
	}
	if len(n.services) > guest.MaxFiles {
		return nil, fmt.Errorf("the session would have %d local ports, and %d is the most; list fewer on localhost", len(n.services), guest.MaxFiles)
	}
	return n, nil
}

// add gives a service a port that is not among taken.
func (n *network) add(taken []uint16, serve func(net.Listener) error) (*service, error) {
	s := &service{port: firstPort, serve: serve}
	if !n.private {
		l, err := n.listen(0)
		if err != nil {
			return nil, err
		}
		s.listener, s.port = l, portOf(l)
	} else {
		for slices.Contains(taken, s.port) || slices.Contains(n.ports(), s.port) {
			s.port++
		}
	}
	n.services = append(n.services, s)
	return s, nil
}

func (n *network) listen(port uint16) (net.Listener, error) {
	l, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)})
	if err != nil {
		return nil, err
	}
	n.listeners = append(n.listeners, l)
	return l, nil
}

func portOf(l net.Listener) uint16 { return l.Addr().(*net.TCPAddr).AddrPort().Port() }

func (n *network) ports() []uint16 {
	var ports []uint16
	for _, s := range n.services {
		ports = append(ports, s.port)
	}
	return ports
}

// hostPorts are the ports of the host's own loopback that the session must be able to dial.
func (n *network) hostPorts() []uint16 {
	if n.private {
		return nil
	}
	return n.ports()
}

func (n *network) environ(at places) []string {
	env := egress.Env(n.services[0].addr(), n.token, at.program, at.files)
	for _, s := range n.services {
		if s.env != nil {
			env = append(env, s.env(s.addr())...)
		}
	}
	return env
}

// holdsKey reports whether text holds a real key. A very short one would match by chance.
func (n *network) holdsKey(text string) bool {
	return slices.ContainsFunc(n.keys, func(key string) bool { return len(key) >= 8 && strings.Contains(text, key) })
}

func (n *network) boot(hostKernel bool) guest.Message {
	if !n.private {
		return guest.Message{Kind: guest.Boot}
	}
	return guest.Message{Kind: guest.Boot, Ports: n.ports(), PassOut: hostKernel, MendKeys: !hostKernel}
}

// serve starts the services on the listeners that the init passed out, or else on relayed ones. It
// returns what to do with the init's messages.
func (n *network) serve(control *guest.Channel, passed []*os.File) (func(guest.Message), error) {
	defer guest.CloseAll(passed)
	relayed := map[uint16]*relayedListener{}
	for i, s := range n.services {
		l := s.listener
		if n.private && i < len(passed) {
			var err error
			if l, err = net.FileListener(passed[i]); err != nil {
				return nil, err
			}
		} else if n.private {
			relayed[s.port] = newRelayedListener(control, s.port)
			l = relayed[s.port]
		}
		if l == nil {
			continue // a port of the host's, on a network that the session shares
		}
		n.listeners = append(n.listeners, l)
		if err := s.serve(l); err != nil {
			return nil, err
		}
	}
	return func(m guest.Message) {
		if l := relayed[m.Port]; l != nil && m.Kind == guest.Want {
			l.want()
		}
	}, nil
}

// publish opens the ports on the host. Connections are passed on once the channel is known.
func (n *network) publish(ports []Port, tier tiers.Name) (start func(*guest.Channel), err error) {
	if len(ports) > 0 && !n.private {
		return nil, &tiers.UnsupportedError{Tier: tier, Fields: []string{"--publish, as it lacks " + string(tiers.PrivateNetwork)}}
	}
	var listeners []net.Listener
	for _, port := range ports {
		if slices.Contains(n.ports(), port.Session) {
			return nil, fmt.Errorf("cannot publish port %d: the node serves it inside the session; use another", port.Session)
		}
		l, err := n.listen(port.Host)
		if err != nil {
			return nil, fmt.Errorf("cannot publish: %w; choose another port on the host with HOST_PORT:%d", err, port.Session)
		}
		listeners, n.published = append(listeners, l), append(n.published, Port{portOf(l), port.Session})
	}
	return func(control *guest.Channel) {
		for i, l := range listeners {
			go acceptAll(l, func(conn net.Conn) {
				if stream, err := openStream(control, guest.Dial, ports[i].Session); err == nil {
					relay.Pipe(conn, stream)
				}
				conn.Close()
			})
		}
	}, nil
}

func (n *network) close() {
	n.closeOnce.Do(func() {
		n.proxy.Close()
		for _, l := range n.listeners {
			l.Close()
		}
	})
}

// openStream makes a socket that the init relays to a connection inside.
func openStream(control *guest.Channel, kind guest.Kind, port uint16) (*net.UnixConn, error) {
	ours, theirs, err := sock.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	// Each wake-up across gVisor's boundary is dear, so it should move a lot. The kernel caps this at wmem_max.
	const buffer = 4 << 20
	_ = errors.Join(ours.SetWriteBuffer(buffer), syscall.SetsockoptInt(int(theirs.Fd()), syscall.SOL_SOCKET, syscall.SO_SNDBUF, buffer))
	if err := control.Send(guest.Message{Kind: kind, Port: port}, theirs); err != nil {
		return nil, errors.Join(net.ErrClosed, ours.Close())
	}
	return ours, nil
}
