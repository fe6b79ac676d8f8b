package guest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"oz0/runtime/egress/relay"
)

// MaxWaiting is how many connections to one port may be waiting for the node to take them.
const MaxWaiting = 128

// ports serves the loopback ports that lead to the node.
type ports struct {
	control *Channel
	waiting map[uint16]chan net.Conn
	sending atomic.Int32 // connections whose client's bytes are not all with the node yet
}

// flush waits a little for the last bytes of clients that have ended.
func (p *ports) flush() {
	for deadline := time.Now().Add(5 * time.Second); p.sending.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(100 * time.Microsecond)
	}
}

// open listens on the ports and reports that the session is ready.
func (p *ports) open(boot Message) error {
	p.waiting = map[uint16]chan net.Conn{}
	var files []*os.File
	defer func() { CloseAll(files) }()
	for _, port := range boot.Ports {
		f, err := listen(port)
		if err != nil {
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
		p.waiting[port] = make(chan net.Conn, MaxWaiting)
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

func (p *ports) accept(l net.Listener, port uint16, waiting chan<- net.Conn) {
	for {
		conn, err := l.Accept()
		if err != nil {
			time.Sleep(50 * time.Millisecond) // out of descriptors, until a connection ends
			continue
		}
		p.sending.Add(1)
		waiting <- conn
		if p.control.Send(Message{Kind: Want, Port: port}) != nil {
			return
		}
	}
}

// join relays the oldest waiting connection to stream, or drops it if stream is nil.
func (p *ports) join(port uint16, stream *net.UnixConn) {
	conn := <-p.waiting[port]
	if stream == nil {
		p.sending.Add(-1)
		conn.Close()
		return
	}
	client, node := plain{conn.(*net.TCPConn)}, plain{stream}
	go relay.Join(client, node, func() error {
		defer p.sending.Add(-1)
		return relay.Copy(node, client)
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
	relay.Pipe(plain{conn.(*net.TCPConn)}, plain{stream})
}

// plain keeps the relay from splicing, which under gVisor is slower than copying.
type plain struct{ halfCloser }

type halfCloser interface {
	net.Conn
	CloseWrite() error
}
