package session

import (
	"errors"
	"net"
	"sync"
	"time"

	"oz0/runtime/guest"
)

// relayedListener stands for a listener inside a sandbox that lets no descriptor out. A socket is
// made only when it is accepted, so a session that asks for many gains nothing.
type relayedListener struct {
	control *guest.Channel
	port    uint16
	wanted  chan struct{}
	closed  chan struct{}
	once    sync.Once
}

func newRelayedListener(control *guest.Channel, port uint16) *relayedListener {
	return &relayedListener{control: control, port: port, wanted: make(chan struct{}, guest.MaxWaiting), closed: make(chan struct{})}
}

func (l *relayedListener) want() {
	select {
	case l.wanted <- struct{}{}:
	default: // more than our init ever asks for
	}
}

func (l *relayedListener) Accept() (net.Conn, error) {
	select {
	case <-l.wanted:
		conn, err := openStream(l.control, guest.Stream, l.port)
		if err != nil {
			l.want() // the connection still waits
			return nil, err
		}
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *relayedListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *relayedListener) Addr() net.Addr {
	return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(l.port)}
}

// acceptAll serves each connection in a goroutine, until l is closed.
func acceptAll(l net.Listener, serve func(net.Conn)) {
	for {
		conn, err := l.Accept()
		switch {
		case err == nil:
			go serve(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default: // out of descriptors, until a connection ends
			time.Sleep(50 * time.Millisecond)
		}
	}
}
