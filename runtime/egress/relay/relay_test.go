package relay

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func pair(t *testing.T, network string) (near, far net.Conn) {
	address := "127.0.0.1:0"
	if network == "unix" {
		dir := must(os.MkdirTemp("", "relay")) // a test's own directory can be too long for a socket
		defer os.RemoveAll(dir)
		address = filepath.Join(dir, "s")
	}
	l := must(net.Listen(network, address))
	defer l.Close()
	near = must(net.Dial(network, l.Addr().String()))
	_ = near.SetDeadline(time.Now().Add(time.Minute))
	t.Cleanup(func() { near.Close() })
	return near, must(l.Accept())
}

// overEach runs test on a client and a server joined by Pipe, and waits for Pipe to return.
func overEach(t *testing.T, test func(t *testing.T, client, server net.Conn)) {
	for _, network := range []string{"tcp", "unix"} {
		t.Run(network, func(t *testing.T) {
			t.Parallel()
			client, a := pair(t, network)
			server, b := pair(t, "tcp")
			done := make(chan struct{})
			go func() {
				Pipe(a, b)
				close(done)
			}()
			test(t, client, server)
			client.Close()
			select {
			case <-done:
			case <-time.After(drainTime / 2):
				t.Error("Pipe outlived its client")
			}
		})
	}
}

func random(n int) []byte {
	b := make([]byte, n)
	must(rand.Read(b))
	return b
}

func TestBulkBothWaysAcrossSpliceTurns(t *testing.T) {
	sent := random(25 << 20)
	overEach(t, func(t *testing.T, client, server net.Conn) {
		go func() {
			got, _ := io.ReadAll(server) // answers only after the half-close
			_, _ = server.Write(got)
			server.Close()
		}()
		must(client.Write(sent))
		time.Sleep(spliceTurn + 50*time.Millisecond)
		must(client.Write(sent))
		CloseWrite(client)
		time.Sleep(spliceTurn + 200*time.Millisecond)
		if got := must(io.ReadAll(client)); !bytes.Equal(got, bytes.Repeat(sent, 2)) {
			t.Errorf("got %d other bytes", len(got))
		}
	})
}

func TestSlowReaderThatKeepsSendingGetsEverything(t *testing.T) {
	sent := random(1 << 20)
	overEach(t, func(t *testing.T, client, server net.Conn) {
		go func() {
			_, _ = server.Write(sent)
			CloseWrite(server)
			_, _ = io.CopyN(io.Discard, server, 1)
			server.Close()
		}()
		var got bytes.Buffer
		for {
			if _, err := io.CopyN(&got, client, 8<<10); err != nil {
				break
			}
			if got.Len() > len(sent)/2 {
				_, _ = client.Write([]byte("ack"))
			}
			time.Sleep(2 * time.Millisecond)
		}
		if !bytes.Equal(got.Bytes(), sent) {
			t.Errorf("got %d bytes of %d", got.Len(), len(sent))
		}
	})
}

func TestAbandonedDownloadEnds(t *testing.T) {
	overEach(t, func(t *testing.T, client, server net.Conn) {
		go func() { _, _ = io.CopyN(server, rand.Reader, 1<<40) }()
		if _, err := io.CopyN(io.Discard, client, 1<<20); err != nil {
			t.Error(err)
		}
	})
}
