package conformance

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"oz0/runtime/egress"
	"oz0/runtime/egress/relay"
)

func networkProbes() map[string]probe {
	return map[string]probe{
		"interfaces": probeInterfaces, "datagram": probeDatagram, "get": probeGet, "download": probeDownload,
		"websocket": probeWebSocket, "serve": probeServe,
		"talk": onStream(probeTalk), "hello": onStream(probeHello), "upload": onStream(probeUpload),
	}
}

// onStream makes a probe that takes a route and an address first. The route is direct, or the proxy as http or socks5.
func onStream(run func(c net.Conn, args []string) error) probe {
	return func(args []string) (err error) {
		var c net.Conn
		if args[0] == "direct" {
			c, err = net.Dial("tcp", args[1])
		} else {
			c, err = egress.Tunnel(args[0]+strings.TrimPrefix(os.Getenv("ALL_PROXY"), "http"), args[1])
		}
		if err != nil {
			return err
		}
		return run(c, args[2:])
	}
}

// probeTalk is bannerEcho's client: it waits for the banner, sends a word, half-closes and prints it all.
func probeTalk(c net.Conn, _ []string) error {
	if _, err := io.CopyN(os.Stdout, c, 1); err != nil {
		return err
	}
	_, _ = io.WriteString(c, "word\n")
	relay.CloseWrite(c)
	_, err := io.Copy(os.Stdout, c)
	return err
}

func probeHello(c net.Conn, args []string) error {
	return tls.Client(c, &tls.Config{ServerName: args[0]}).Handshake()
}

// probeUpload sends a text and that much noise, and exits without waiting for anything.
func probeUpload(c net.Conn, args []string) error {
	size, _ := strconv.Atoi(args[1])
	_, err := io.Copy(c, io.MultiReader(strings.NewReader(args[0]), noise(size)))
	return err
}

// probeInterfaces prints the addresses other than loopback.
func probeInterfaces([]string) error {
	addrs, err := net.InterfaceAddrs()
	for _, addr := range addrs {
		if !addr.(*net.IPNet).IP.IsLoopback() {
			fmt.Println(addr)
		}
	}
	return err
}

// probeDatagram asks and waits for an answer, as a DNS client does.
func probeDatagram(args []string) error {
	c, err := net.Dial("udp", args[0])
	if err != nil {
		return err
	}
	if _, err := io.WriteString(c, "?"); err != nil {
		return err
	}
	_, err = c.Read(make([]byte, 1))
	return err
}

// request is Go's own client, with no setting of ours. Each header is NAME:VALUE.
func request(url string, headers []string, status int, read func(body io.Reader) error) error {
	req, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ":")
		req.Header.Set(name, value)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != status {
		body, _ := io.ReadAll(resp.Body)
		return fmt.Errorf("%d %s", resp.StatusCode, body)
	}
	return read(resp.Body)
}

func probeGet(args []string) error {
	return request(args[0], args[1:], http.StatusOK, func(body io.Reader) error {
		_, err := io.Copy(os.Stdout, body)
		return err
	})
}

// probeDownload reads more slowly than the server writes, and prints the checksum.
func probeDownload(args []string) error {
	return request(args[0], nil, http.StatusOK, func(body io.Reader) error {
		fmt.Println(checksum(body, 100*time.Microsecond))
		return nil
	})
}

// probeWebSocket upgrades a request, and prints the echo of one frame.
func probeWebSocket(args []string) error {
	return request(args[0], []string{"Connection:Upgrade", "Upgrade:websocket"}, http.StatusSwitchingProtocols, func(body io.Reader) error {
		const frame = "\x81\x84\x00\x00\x00\x00echo"
		echo := make([]byte, len(frame))
		_, writeErr := io.WriteString(body.(io.Writer), frame)
		_, err := io.ReadFull(body, echo)
		fmt.Printf("%s\n", echo[6:])
		return errors.Join(writeErr, err)
	})
}

// probeServe answers every request to an address with a text.
func probeServe(args []string) error {
	l, err := net.Listen("tcp", args[0])
	if err != nil {
		return err
	}
	fmt.Println("listening")
	return http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, args[1]) }))
}
