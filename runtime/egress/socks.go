package egress

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
)

// From RFC 1928 and RFC 1929.
const (
	socksVersion = 5
	socksConnect = 1

	socksNoAuth   = 0
	socksPassword = 2
	socksNoMethod = 0xff

	socksIPv4 = 1
	socksName = 3
	socksIPv6 = 4

	socksSucceeded   = 0
	socksNotAllowed  = 2
	socksUnreachable = 4
	socksConnRefused = 5
	socksBadCommand  = 7
	socksBadAddress  = 8
)

var errSOCKS = errors.New("not an acceptable SOCKS5 request")

func (p *Proxy) serveSOCKS(c net.Conn, r *bufio.Reader) {
	name, port, err := readSOCKS(r, c, p.acceptsPassword)
	if err != nil {
		return
	}
	h, err := parseHost(name)
	if err != nil || port == 0 {
		_ = p.refuseMalformed(name)
		_ = socksReply(c, socksNotAllowed)
		return
	}
	p.tunnel(c, unread(r), target{h, port}, func(err error) { _ = socksReply(c, socksCode(err)) })
}

func socksCode(dialErr error) byte {
	_, refused := errors.AsType[refusedError](dialErr)
	switch {
	case dialErr == nil:
		return socksSucceeded
	case refused:
		return socksNotAllowed
	case errors.Is(dialErr, syscall.ECONNREFUSED):
		return socksConnRefused
	}
	return socksUnreachable
}

func socksReply(w io.Writer, code byte) error {
	return send(w, []byte{socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0})
}

// readSOCKS holds the dialogue up to the client's CONNECT request, and leaves the reply to that to the caller.
func readSOCKS(r io.Reader, w io.Writer, accepts func(password string) bool) (name string, port uint16, err error) {
	in := &fields{r: r}
	if err := greetSOCKS(in, w, accepts); err != nil {
		return "", 0, err
	}
	head := in.take(4)
	if in.err != nil || head[0] != socksVersion {
		return "", 0, errSOCKS
	}
	switch head[3] {
	case socksIPv4:
		name = netip.AddrFrom4([4]byte(in.take(4))).String()
	case socksIPv6:
		name = netip.AddrFrom16([16]byte(in.take(16))).String()
	case socksName:
		name = string(in.counted())
	default:
		return "", 0, errors.Join(errSOCKS, socksReply(w, socksBadAddress))
	}
	port = binary.BigEndian.Uint16(in.take(2))
	if in.err == nil && head[1] != socksConnect {
		return "", 0, errors.Join(errSOCKS, socksReply(w, socksBadCommand))
	}
	return name, port, in.err
}

func greetSOCKS(in *fields, w io.Writer, accepts func(password string) bool) error {
	version, methods := in.take(1)[0], in.counted()
	switch {
	case in.err != nil || version != socksVersion:
		return errSOCKS
	case slices.Contains(methods, socksNoAuth) && accepts(""):
		return send(w, []byte{socksVersion, socksNoAuth})
	case !slices.Contains(methods, socksPassword):
		return errors.Join(errSOCKS, send(w, []byte{socksVersion, socksNoMethod}))
	}
	if err := send(w, []byte{socksVersion, socksPassword}); err != nil {
		return err
	}
	version, _, password := in.take(1)[0], in.counted(), in.counted()
	if in.err != nil || version != 1 || !accepts(string(password)) {
		return errors.Join(errSOCKS, send(w, []byte{1, 1}))
	}
	return send(w, []byte{1, 0})
}

// fields reads a binary message. After an error it yields zeros, so that one check serves several reads.
type fields struct {
	r   io.Reader
	err error
}

func (f *fields) take(n int) []byte {
	b := make([]byte, n)
	if f.err == nil {
		_, f.err = io.ReadFull(f.r, b)
	}
	return b
}

// counted reads a field whose length is in the byte before it.
func (f *fields) counted() []byte { return f.take(int(f.take(1)[0])) }
