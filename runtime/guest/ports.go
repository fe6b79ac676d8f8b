package guest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"

	"oz0/runtime/egress/relay"
)

// MaxWaiting is how many connections to one port may be waiting for the node to take them.
const MaxWaiting = 128

// ports serves the loopback ports that lead to the node.
type ports struct {
	control *Channel
	waiting map[uint16]chan client
	sending relay.Backlog
}

// client is a connection from inside the session.
type client struct {
	net.Conn
	sent func() // all its bytes are with the node
}

// open listens on the ports and reports that the session is ready.
func (p *ports) open(boot Message) error {
	p.waiting = map[uint16]chan client{}
	var files []*os.File
	defer func() { CloseAll(files) }()
	for _, port := range boot.Ports {
		f, err := listen(port)
		if errors.Is(err, syscall.EACCES) {
			return fmt.Errorf("localhost:%d cannot appear inside this tier's sessions, where ports below 1024 are privileged; in tenant.yaml, list a higher port, or a name for the node", port)
		} else if err != nil {
			return fmt.Errorf("listening on port %d inside the session: %w", port, err)
		}
		if boot.PassOut {
			files = append(files, f)
			continue
		}
		l, err := net.FileListener(f)
		f.Close()
		if err != nil {
			return err
		}
		p.waiting[port] = make(chan client, MaxWaiting)
		go p.accept(l, port, p.waiting[port])
	}
	return p.control.Send(Message{Kind: Ready}, files...)
}

// listen spares the start net.Listen's probes of the network stack.
func listen(port uint16) (*os.File, error) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), "listener")
	if err = syscall.Bind(fd, &syscall.SockaddrInet4{Port: int(port), Addr: [4]byte{127, 0, 0, 1}}); err == nil {
		err = syscall.Listen(fd, 4096)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (p *ports) accept(l net.Listener, port uint16, waiting chan<- client) {
	for {
		conn, err := l.Accept()
		if err != nil {
			time.Sleep(50 * time.Millisecond) // out of descriptors, until a connection ends
			continue
		}
		waiting <- client{conn, p.sending.Begin()}
		if p.control.Send(Message{Kind: Want, Port: port}) != nil {
			return
		}
	}
}

// join relays the oldest waiting connection to stream, or drops it if stream is nil.
func (p *ports) join(port uint16, stream *net.UnixConn) {
	conn := <-p.waiting[port]
	if stream == nil {
		conn.sent()
		conn.Close()
		return
	}
	go relay.Join(conn.Conn, stream, func() error {
		defer conn.sent()
		return p.sending.Copy(stream, conn.Conn)
	})
}

// dial relays stream to a server in the session, on whichever loopback address it chose.
func dial(port uint16, stream *net.UnixConn) {
	conn, err := net.Dial("tcp4", "127.0.0.1:"+strconv.Itoa(int(port)))
	if errors.Is(err, syscall.ECONNREFUSED) {
		conn, err = net.Dial("tcp6", "[::1]:"+strconv.Itoa(int(port)))
	}
	if err != nil {
		stream.Close()
		return
	}
	relay.Pipe(conn, stream)
}
