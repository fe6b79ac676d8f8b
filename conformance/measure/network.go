package measure

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"syscall"
	"time"
)

// Route is how a client reaches the Server.
type Route string

// The routes.
const (
	Direct Route = "direct"
	Tunnel Route = "tunnel" // CONNECT to the proxy in HTTPS_PROXY, whatever NO_PROXY says
)

const chunk = 128 << 10

// Server is the far end of the network workloads. A client sends the line "UP DOWN" and then UP bytes,
// and is answered with the number that arrived and DOWN bytes.
type Server struct{ net.Listener }

// Serve starts a Server on loopback.
func Serve() (Server, error) {
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return Server{}, err
	}
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go answer(conn)
		}
	}()
	return Server{l}, nil
}

// Download gives the rate at which size bytes arrive.
func (s Server) Download(route Route, size int64) Workload { return s.workload(route, 0, size) }

// Upload gives the rate at which size bytes leave.
func (s Server) Upload(route Route, size int64) Workload { return s.workload(route, size, 0) }

// Connect gives the time to open a connection and get one answer.
func (s Server) Connect(route Route) Workload { return s.workload(route, 0, 0) }

func (s Server) workload(route Route, up, down int64) Workload {
	return Workload{"transfer", string(route), s.Addr().String(), strconv.FormatInt(up, 10), strconv.FormatInt(down, 10)}
}

func answer(conn net.Conn) {
	defer conn.Close()
	r := bufio.NewReader(conn)
	var up, down int64
	if _, err := fmt.Fscanln(r, &up, &down); err == nil {
		fmt.Fprintln(conn, receive(r, up))
		_ = send(conn, down) // the client counts what arrives
		// Some proxies drop what they have buffered when the server closes first.
		_, _ = r.ReadByte()
	}
}

func send(w io.Writer, size int64) error {
	buffer := make([]byte, min(size, chunk))
	for ; size > 0; size -= chunk {
		if _, err := w.Write(buffer[:min(size, chunk)]); err != nil {
			return err
		}
	}
	return nil
}

// receive reads up to size bytes, and returns how many came. io.Discard would read 8 KiB at a time.
func receive(r io.Reader, size int64) int64 {
	n, _ := io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(r, size), make([]byte, min(size, chunk)+1))
	return n
}

func transferWork(route Route, addr, upText, downText string) (float64, error) {
	up, upErr := strconv.ParseInt(upText, 10, 64)
	down, err := strconv.ParseInt(downText, 10, 64)
	if err := errors.Join(upErr, err); err != nil {
		return 0, err
	}
	// A peer's proxy may start to listen after its command does.
	for tries := 0; tries < 100 && errors.Is(transfer(route, addr, 0, 0), syscall.ECONNREFUSED); tries++ {
		time.Sleep(10 * time.Millisecond)
	}
	seconds, err := repeat(nil, func() error { return transfer(route, addr, up, down) })
	if up+down == 0 {
		return seconds, err
	}
	return float64(up+down) / seconds, err
}

func transfer(route Route, addr string, up, down int64) error {
	via := &url.URL{Host: addr}
	if route == Tunnel {
		var err error
		if via, err = url.Parse(os.Getenv("HTTPS_PROXY")); err != nil || via.Host == "" {
			return errors.New("HTTPS_PROXY names no proxy")
		}
	}
	conn, err := net.Dial("tcp", via.Host)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(5 * time.Minute)); err != nil {
		return err
	}
	r := bufio.NewReader(conn)
	if route == Tunnel {
		if err := connect(conn, r, via.User, addr); err != nil {
			return err
		}
	}
	fmt.Fprintln(conn, up, down)
	if err := send(conn, up); err != nil {
		return err
	}
	var sent int64
	if _, err := fmt.Fscanln(r, &sent); err != nil {
		return fmt.Errorf("the server's answer: %w", err)
	}
	if received := receive(r, down); sent != up || received != down {
		return fmt.Errorf("%d of %d bytes went up, and %d of %d came down", sent, up, received, down)
	}
	return nil
}

func connect(w io.Writer, r *bufio.Reader, user *url.Userinfo, addr string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: addr}, Host: addr, Header: http.Header{}}
	if password, ok := user.Password(); ok {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(w); err != nil {
		return err
	}
	response, err := http.ReadResponse(r, request) //nolint:bodyclose // the body is the tunnel
	if err == nil && response.StatusCode != http.StatusOK {
		return fmt.Errorf("the proxy answered %s", response.Status)
	}
	return err
}
