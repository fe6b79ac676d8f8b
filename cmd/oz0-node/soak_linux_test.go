package main

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
)

var soakSessions = flag.Int("sessions", 32, "how many sessions the soak runs on each tier")

// Each session's first act is a request through its proxy. It then uses the shared repository, whose
// protection must hold while the others come and go.
const soakScript = `curl -sSf --noproxy '' "$1" && git status --porcelain >/dev/null && ! (echo x > absent || echo x >> .git/config) 2>/dev/null`

func TestSoak(t *testing.T) {
	const atOnce = 32
	onEachSandbox(t, func(r *rig) {
		var served, next atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			served.Add(1)
			n, _ := strconv.Atoi(req.URL.Path[1:])
			fmt.Fprint(w, n)
		}))
		defer server.Close()
		r.must(os.WriteFile(r.data+"/tenant.yaml", fmt.Appendf(nil, "egress: [%q]\n", server.Listener.Addr()), 0o600))
		limits := r.limits()
		var workers sync.WaitGroup
		for range atOnce {
			workers.Go(func() {
				for n := next.Add(1); n <= int64(*soakSessions) && !r.Failed(); n = next.Add(1) {
					out, err := r.command(slices.Concat(
						[]string{"run", "--protect", "absent"}, [][]string{nil, limits}[n%2],
						[]string{"--", "sh", "-c", soakScript, r.work, fmt.Sprint(server.URL, "/", n)},
					)...).CombinedOutput()
					if err != nil || string(out) != fmt.Sprint(n) {
						r.Errorf("session %d: %v: %s", n, err, out)
					}
				}
			})
		}
		workers.Wait()
		if served.Load() != int64(*soakSessions) {
			r.Errorf("%d requests came from %d sessions", served.Load(), *soakSessions)
		}
		r.assertClean()
		r.Logf("%d sessions, %d at a time; limits on every other: %q", *soakSessions, atOnce, limits)
	})
}
