package sock

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFileCrossesASocketWithALongPath(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 200))
	check(os.Mkdir(dir, 0o700))
	l, err := Listen(dir, "socket")
	check(err)
	defer l.Close()
	client, err := Dial(dir, "socket")
	check(err)
	server, err := l.AcceptUnix()
	check(err)
	defer server.Close()
	sent, err := os.Create(filepath.Join(dir, "sent"))
	check(err)
	defer sent.Close()
	check(SendFile(client, sent))
	client.Close()
	got, err := ReceiveFile(server)
	check(err)
	defer got.Close()
	want, _ := sent.Stat()
	if info, _ := got.Stat(); !os.SameFile(info, want) || got.Name() != sent.Name() {
		t.Errorf("received %s", got.Name())
	}
	if _, err := ReceiveFile(server); err == nil {
		t.Error("a closed socket gave a file")
	}
}
