package conformance

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"oz0/tiers"
)

// alone runs a probe as a session's own command, and returns what it printed once the session is gone.
func (t *T) alone(probe string) string {
	var out strings.Builder
	cfg := t.Config
	cfg.Command, cfg.Stdout, cfg.Stderr = []string{"/bin/sh", "-c", "exec " + probe}, &out, &out
	s, err := t.Start(cfg)
	t.Check(err)
	result, err := s.Wait(t.Ctx)
	t.Check(err)
	if result.Code != 0 {
		t.Fatalf("%s: exit %d: %s", probe, result.Code, &out)
	}
	return out.String()
}

func firstRequest(t *T) {
	plain, _ := t.serveWeb(pages)
	t.allow(site + ":" + plain)
	for range 3 {
		t.Equal("a session's first act", t.alone(probing("get", "http://"+site+":"+plain)), "served")
	}
}

func proxyStreams(t *T) {
	plain, secure := t.serveWeb(pages)
	banner := site + ":" + t.serveTCP(bannerEcho)
	t.allow(site+":"+plain, site+":"+secure, banner)
	box := t.Open()
	for _, route := range []string{"http", "socks5"} {
		t.Equal("banner and half-close by "+route, box.Do(probing("talk", route, banner)), talked)
	}
	t.Equal("ssh's ProxyCommand", box.Do(`echo word | "$PROBE" connect `+strings.Replace(banner, ":", " ", 1)), talked)
	for _, url := range []string{"http://" + site + ":" + plain, "https://" + site + ":" + secure} {
		t.Equal("WebSocket at "+url, box.Do(probing("websocket", url+"/socket")), "echo")
		for _, size := range []int{8 << 10, 4 << 20} {
			t.Equal("a slow reader of "+url, box.Do(probing("download", fmt.Sprint(url, "/noise?", size))), checksum(noise(size), 0))
		}
	}
}

// lastBytes has a session end while its upload, which the server reads slowly, is still on its way.
func lastBytes(t *T) { uploadAndExit(t, 8<<20, time.Millisecond) }

func uploadAndExit(t *T, size int, pause time.Duration) {
	received := make(chan string, 1)
	raw := site + ":" + t.serveTCP(func(c net.Conn) { received <- checksum(c, pause) })
	t.allow(raw)
	t.alone(probing("upload", "http", raw, "", strconv.Itoa(size)))
	t.Eventually("the server has the upload", func() bool { return len(received) > 0 })
	t.Equal("what the server got", <-received, checksum(noise(size), 0))
}

func curlAndGit(t *T) {
	box := t.openWeb(pages)
	t.Equal("curl", box.Do(`curl -sS "$HTTPS" "$HTTP"; curl -sS -x "socks5h${ALL_PROXY#http}" "$HTTPS"`), "served\nserved\nserved")
	t.mentions("git", box.Do(`git ls-remote "$HTTPS/repo"`), "refs/heads/served")
	if t.Has(tiers.PrivateNetwork) { // the address that many servers print as their own
		t.Equal("a server in the session", box.Do(`{ "$PROBE" probe serve :3000 own & } | { read -r _; curl -sS 0.0.0.0:3000; }`), "own")
	}
	box.fails(`curl -sS "$NO"`, "403")
	box.fails(`git ls-remote "$NO/repo"`, "403")
}
