package egress

import (
	"errors"
	"io"
	"slices"
)

const (
	recordChangeCipher = 0x14
	recordAlert        = 0x15
	recordHandshake    = 0x16
	recordData         = 0x17
	recordHeader       = 5
	typeClientHello    = 1

	maxHello = 128 << 10 // on the wire, with its records' headers

	// maxPreamble is how many reads of something else may come before a hello that is still checked:
	// SMTP, IMAP and PostgreSQL talk in the clear before they start TLS.
	maxPreamble = 8

	alertAccessDenied = "\x15\x03\x03\x00\x02\x02\x31"
)

var errBadHello = errors.New("not a well-formed TLS hello")

// screenHello passes the start of a client's stream, early and then src, on to dst. It holds back a TLS hello
// until check has accepted its name ("" if it has none) or been told why it cannot be read. Whatever it has
// read it has also written when it returns nil.
func screenHello(dst io.Writer, src io.Reader, early []byte, check func(name string, unreadable error) error) error {
	in := &lookahead{src: src, held: early}
	for i := 0; i < maxPreamble && in.need(1); i++ {
		if startsTLS(in, i == 0) {
			if err := check(readHello(in)); err != nil {
				return err
			}
			break
		}
		if err := send(dst, in.held); err != nil {
			return err
		}
		in.held = in.held[:0]
	}
	return send(dst, in.held)
}

// lookahead holds what has been read and not yet passed on. A read error recurs for the next reader of src.
type lookahead struct {
	src  io.Reader
	held []byte
	err  error
}

// need reads until n bytes are held.
func (l *lookahead) need(n int) bool {
	for len(l.held) < n && l.err == nil {
		var got int
		l.held = slices.Grow(l.held, 4096)
		got, l.err = l.src.Read(l.held[len(l.held):cap(l.held)])
		l.held = l.held[:len(l.held)+got]
	}
	return len(l.held) >= n
}

// startsTLS waits for more bytes only while those held could begin a TLS record. At the very start it is as
// lenient as TLS servers are, which skip some records and ignore the version; later, any bytes may occur.
func startsTLS(in *lookahead, first bool) bool {
	kind := in.held[0]
	if !first {
		return kind == recordHandshake && in.need(2) && in.held[1] == 3 && in.need(6) && in.held[2] <= 4 && in.held[5] == typeClientHello
	}
	if kind < recordChangeCipher || kind > recordData || !in.need(2) || in.held[1] >= 0x10 {
		return false
	}
	// 1 is both the type of a hello and the level of a warning.
	return in.held[1] == 3 || (kind == recordHandshake || kind == recordAlert) && in.need(6) && in.held[5] == 1
}

// readHello joins as many records as the hello spans and returns its server name.
func readHello(in *lookahead) (string, error) {
	var message []byte
	for at := 0; len(message) < 4 || len(message) < 4+bigEndian(message[1:4]); {
		body := at + recordHeader
		if !in.need(body) || in.held[at] != recordHandshake {
			return "", errBadHello
		}
		at = body + bigEndian(in.held[body-2:body])
		if at == body || at > maxHello || !in.need(at) {
			return "", errBadHello
		}
		if message = append(message, in.held[body:at]...); message[0] != typeClientHello {
			return "", errBadHello
		}
	}
	return serverName(message[4 : 4+bigEndian(message[1:4])])
}

// serverName refuses a hello with two names, since servers differ on which one counts.
func serverName(hello []byte) (name string, err error) {
	broken := false
	take := func(b *[]byte, n int) (field []byte) {
		if n > len(*b) {
			broken, n = true, len(*b)
		}
		field, *b = (*b)[:n], (*b)[n:]
		return field
	}
	counted := func(b *[]byte, width int) []byte { return take(b, bigEndian(take(b, width))) }

	take(&hello, 2+32) // version, random
	counted(&hello, 1) // session
	counted(&hello, 2) // cipher suites
	counted(&hello, 1) // compression
	var extensions []byte
	if len(hello) > 0 {
		extensions = counted(&hello, 2)
	}
	for len(extensions) > 0 {
		if kind, data := bigEndian(take(&extensions, 2)), counted(&extensions, 2); kind == 0 {
			names := counted(&data, 2)
			nameType, found := bigEndian(take(&names, 1)), counted(&names, 2)
			broken = broken || name != "" || nameType != 0 || len(found) == 0 || len(names)+len(data) > 0
			name = string(found)
		}
	}
	if broken || len(hello) > 0 {
		return "", errBadHello
	}
	return name, nil
}

func bigEndian(b []byte) (n int) {
	for _, digit := range b {
		n = n<<8 | int(digit)
	}
	return n
}
