package egress

import (
	"bytes"
	"io"
	"strings"
	"testing"
)

const socksGreeting, socksDone = "\x05\x01\x00", "\x00\x01\x00\x00\x00\x00\x00\x00"

func TestSOCKS(t *testing.T) {
	port := tcpServer(t, bannerEcho)
	w := newWorld(t, "a.test:"+port+" "+publicAddr+":"+port, Config{})
	byName := socksRequest("A.test.", port)
	portBytes := byName[len(byName)-2:]
	for request, want := range map[string]string{
		byName + "early": "\x00" + socksDone + "banner\ngot early",
		"\x05\x01\x00\x01\x0b\x16\x21\x2c" + portBytes:                                           "\x00" + socksDone + "banner\ngot ",
		"\x05\x01\x00\x04" + strings.Repeat("\x00", 10) + "\xff\xff\x0b\x16\x21\x2c" + portBytes: "\x00" + socksDone + "banner\ngot ",
		socksRequest("b.test", port):                                                             "\x02" + socksDone,
		socksRequest("b.test\x00.a.test", port):                                                  "\x02" + socksDone,
		"\x05\x03" + byName[2:]:                                                                  "\x07" + socksDone,
		"\x05\x01\x00\x09":                                                                       "\x08" + socksDone,
	} {
		equal(t, request, exchange(t, w.addr, socksGreeting+request), "\x05\x00\x05"+want)
	}
}

func FuzzSOCKS(f *testing.F) {
	f.Add([]byte(socksGreeting + socksRequest("a.test", "443")))
	f.Add([]byte("\x05\x02\x00\x02\x01\x01u\x05token\x05\x01\x00\x01\x01\x02\x03\x04\x00\x50"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		in := bytes.NewReader(wire)
		name, port, err := readSOCKS(in, io.Discard, func(password string) bool { return password == "token" })
		if err != nil {
			return
		}
		read := wire[:len(wire)-in.Len()]
		equal(t, "the password was sent", bytes.Contains(read, []byte("\x05token")), true)
		equal(t, "reading stops at the port", bigEndian(read[len(read)-2:]), int(port))
		equal(t, "the name is bounded", len(name) <= 255, true)
	})
}
