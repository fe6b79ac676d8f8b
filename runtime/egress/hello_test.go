package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

// tape is a connection that replays in and records out.
type tape struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (c *tape) Read(b []byte) (int, error)  { return c.in.Read(b) }
func (c *tape) Write(b []byte) (int, error) { return c.out.Write(b) }

func helloFor(name string) []byte {
	c := &tape{in: strings.NewReader("")}
	_ = tls.Client(c, &tls.Config{ServerName: name, CurvePreferences: []tls.CurveID{tls.X25519}}).Handshake()
	return c.out.Bytes()
}

func inRecords(hello []byte, size int) (wire []byte) {
	for part := range slices.Chunk(hello[recordHeader:], size) {
		wire = append(append(wire, recordHandshake, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
	}
	return wire
}

// screen refuses every hello, and returns its name and what got past.
func screen(src io.Reader) (name string, passed []byte, err error) {
	var out bytes.Buffer
	err = screenHello(&out, src, nil, func(found string, unreadable error) error {
		name = found
		return errors.Join(unreadable, errors.ErrUnsupported)
	})
	return name, out.Bytes(), err
}

func TestHelloIsFoundHoweverItIsSplit(t *testing.T) {
	hello := helloFor("a.example.test")
	rapid.Check(t, func(t *rapid.T) {
		var segments []io.Reader
		preamble := rapid.SliceOfN(rapid.SampledFrom([]string{"EHLO x\r\n", "STARTTLS\r\n"}), 0, 3).Draw(t, "preamble")
		for _, line := range preamble {
			segments = append(segments, strings.NewReader(line))
		}
		for part := range slices.Chunk(inRecords(hello, rapid.IntRange(1, 400).Draw(t, "record")), rapid.IntRange(1, 400).Draw(t, "segment")) {
			segments = append(segments, bytes.NewReader(part))
		}
		if name, passed, _ := screen(io.MultiReader(segments...)); name != "a.example.test" || string(passed) != strings.Join(preamble, "") {
			t.Fatalf("found %q, passed %q", name, passed)
		}
	})
}

func TestTunnelChecksTheHello(t *testing.T) {
	port := tcpServer(t, bannerEcho)
	w := newWorld(t, "*.example.test:"+port+" !no.example.test "+publicAddr+":"+port, Config{})
	for _, c := range []struct {
		name, to string
		sent     []byte
		passes   bool
	}{
		{"another allowed name", "a.example.test", helloFor("B.example.test"), true},
		{"no name", "a.example.test", helloFor(publicAddr), true},
		{"a length that looks like a record", "a.example.test", []byte("\x16\x01\x00\x00\x07\x00\x00\x00"), true},
		{"an address", publicAddr, helloFor("other.test"), true},
		{"an unlisted name", "a.example.test", inRecords(helloFor("other.test"), 3), false},
		{"a denied name", "a.example.test", helloFor("no.example.test"), false},
		{"a warning first", "a.example.test", append([]byte("\x15\x03\x01\x00\x02\x01\x5a"), helloFor("other.test")...), false},
		{"cut short", "a.example.test", helloFor("a.example.test")[:60], false},
	} {
		conn := w.open(t, c.to+":"+port)
		r := bufio.NewReader(conn)
		equal(t, c.name, readLine(r), "banner\n")
		must(conn.Write(c.sent))
		check(conn.(*net.TCPConn).CloseWrite())
		want := alertAccessDenied
		if c.passes {
			want = "got " + string(c.sent)
		}
		equal(t, c.name, string(must(io.ReadAll(r))), want)
	}
	contains(t, Summary(w.Refused(), "j"), "other.test:"+port+" (once): named in a TLS hello to a.example.test", "!no.example.test", "(2 times): the name in its TLS hello")
}

// FuzzHello holds the reader against crypto/tls: a name that a server would see never passes unseen.
func FuzzHello(f *testing.F) {
	f.Add(helloFor("a.test"))
	f.Add(inRecords(helloFor("a.test"), 50))
	f.Add(append([]byte("\x15\x01\x01\x00\x02\x01\x5a"), helloFor("a.test")...))
	f.Add([]byte("SSH-2.0-x\r\n"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		var served string
		_ = tls.Server(&tape{in: bytes.NewReader(wire)}, &tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
			served = h.ServerName
			return nil, io.EOF
		}}).Handshake()
		name, passed, err := screen(iotest.HalfReader(bytes.NewReader(wire)))
		if served != "" && (len(passed) > 0 || name != served && !errors.Is(err, errBadHello)) {
			t.Errorf("a server sees %q; found %q and passed %d bytes", served, name, len(passed))
		}
		var out bytes.Buffer
		src := bytes.NewReader(wire)
		check(screenHello(&out, src, nil, func(string, error) error { return nil }))
		must(io.Copy(&out, src))
		equal(t, "accepted bytes arrive", out.String(), string(wire))
	})
}
