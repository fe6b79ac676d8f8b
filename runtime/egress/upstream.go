package egress

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"

	"oz0/runtime/text"
)

// Upstream is the company's proxy, through which the node itself must go. A nil Upstream is none.
type Upstream struct {
	choose func(*url.URL) (*url.URL, error)
}

// UpstreamFromEnv reads HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY, in either case, with getenv.
// It returns nil if no proxy is set.
func UpstreamFromEnv(getenv func(string) string) (*Upstream, error) {
	lookup := func(name string) string {
		return strings.TrimSpace(cmp.Or(getenv(name), getenv(strings.ToLower(name))))
	}
	cfg := httpproxy.Config{NoProxy: lookup("NO_PROXY")}
	for name, field := range map[string]*string{"HTTPS_PROXY": &cfg.HTTPSProxy, "HTTP_PROXY": &cfg.HTTPProxy} {
		if lookup(name) == "" {
			name = "ALL_PROXY"
		}
		if value := lookup(name); value != "" {
			u, err := parseProxyURL(value)
			if err != nil {
				return nil, fmt.Errorf("the node's %s: %w", name, err)
			}
			*field = u.String()
		}
	}
	if cfg.HTTPSProxy == "" && cfg.HTTPProxy == "" {
		return nil, nil
	}
	return &Upstream{cfg.ProxyFunc()}, nil
}

// parseProxyURL returns a URL that has a port. Its error never quotes s, which may hold a password.
func parseProxyURL(s string) (*url.URL, error) {
	if !strings.Contains(s, "://") {
		s = "http://" + s
	}
	if u, err := url.Parse(s); err == nil && u.Hostname() != "" {
		if port, ok := map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}[u.Scheme]; ok {
			u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
			return u, nil
		}
	}
	return nil, errors.New("write a proxy as http://[USER:PASSWORD@]HOST:PORT, or with https or socks5, and percent-encode the password")
}

func (u *Upstream) proxyFor(t target, purpose use) *url.URL {
	if u == nil {
		return nil
	}
	via, _ := u.choose(&url.URL{Scheme: string(purpose), Host: t.String()}) // it fails only under CGI
	return via
}

// forRequests is the Proxy of the transport whose dialler is unguarded, so it never answers "go direct".
func (u *Upstream) forRequests(r *http.Request) (*url.URL, error) {
	t, err := parseTarget(r.URL.Host, 80)
	if via := u.proxyFor(t, forRequest); err == nil && via != nil {
		return via, nil
	}
	return nil, errors.New("no upstream proxy serves it")
}

func (p *Proxy) dialThrough(ctx context.Context, via *url.URL, t target) (net.Conn, error) {
	raw, err := p.cfg.Dial(ctx, "tcp", via.Host)
	if err != nil {
		return nil, fmt.Errorf("the node's upstream proxy: %w", err)
	}
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	c, err := openTunnel(raw, via, t.String())
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		raw.Close()
		return nil, fmt.Errorf("the node's upstream proxy: %w", err)
	}
	return c, nil
}

// openTunnel asks the proxy at the other end of c for a tunnel to address.
func openTunnel(c net.Conn, via *url.URL, address string) (net.Conn, error) {
	switch via.Scheme {
	case "socks5", "socks5h":
		dialer, err := proxy.FromURL(via, dialled{c})
		if err == nil {
			_, err = dialer.Dial("tcp", address)
		}
		return c, err
	case "https":
		c = tls.Client(c, &tls.Config{ServerName: via.Hostname()})
	}
	request := "CONNECT " + address + " HTTP/1.1\r\nHost: " + address + "\r\n"
	if via.User != nil {
		password, _ := via.User.Password()
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)) + "\r\n"
	}
	if _, err := io.WriteString(c, request+"\r\n"); err != nil {
		return nil, err
	}
	// Byte by byte: what follows the header is the server's, and stays in the socket for splice.
	var head []byte
	for b := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")); head = append(head, b[0]) {
		if _, err := io.ReadFull(c, b); err != nil || len(head) > maxHeaderBytes {
			return nil, fmt.Errorf("no answer to CONNECT: %w", cmp.Or(err, bufio.ErrTooLong))
		}
	}
	statusLine, _, _ := strings.Cut(string(head), "\n")
	version, status, _ := strings.Cut(strings.TrimSpace(statusLine), " ")
	if !strings.HasPrefix(version, "HTTP/1.") || !strings.HasPrefix(status, "2") {
		return nil, fmt.Errorf("%.1000s", text.Line(status))
	}
	return c, nil
}

// dialled is a dialler whose connection is already made.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(string, string) (net.Conn, error) { return d.conn, nil }
