package egress

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLearnFromTheLog(t *testing.T) {
	dir := t.TempDir()
	w := newWorld(t, "!no.test !half.test:80 inside.test", Config{OnRefusal: func(r Refusal) { check(AppendLog(dir, r)) }})
	w.answer("inside.test", "127.0.0.1")
	for _, to := range strings.Fields(`a.test:443 a.test:443 A.test:80 a.test:22 registry.example.com:443 [2600::1]:22 no.test:443
		half.test:80 half.test:443 inside.test:443 localhost:5432 later.test:443 granted.test:443`) {
		_, _ = w.route(t.Context(), w.cfg.List, must(parseTarget(to, 0)), forTunnel)
	}
	contains(t, exchange(t, w.addr, socksGreeting+socksRequest("x\n- y\x1b", "80")), "\x05\x02")
	w.Close()
	equal(t, "lesson", Learn(must(ReadLog(dir)), list("tenant: !later.test granted.test")).YAML(), `# For the agent's definition:
egress:
  - "[2600::1]:22"  # refused once
  - a.test  # refused 3 times
  - a.test:22  # refused once
  - half.test:443  # refused once
  - registry.example.com  # refused once; OZ-S022: package registry, serves files anyone can publish
---
# For tenant.yaml, since only the tenant's list reaches private addresses:
egress:
  - inside.test  # refused once
  - "localhost:5432"  # refused once
# Not proposed: no.test:443 (once): the entry !no.test denies it, whatever else is listed
# Not proposed: half.test:80 (once): the entry !half.test:80 denies it, whatever else is listed
# Not proposed: later.test:443 (once): the entry !later.test denies it, whatever else is listed
# Not proposed: granted.test:443 (once): it is allowed by now
# Not proposed: "x\n- y\x1b" (once): that is not a host and a port
`)
}

func TestLogSurvivesATornLine(t *testing.T) {
	dir := t.TempDir()
	equal(t, "no log", len(must(ReadLog(dir))), 0)
	path := filepath.Join(dir, LogName)
	check(os.WriteFile(path, []byte("\ufeff"+`{"version":1,"host":"a.test","count":1}`+"\r\n"+`{"version":1,"ho`), 0o600))
	check(AppendLog(dir, Refusal{Host: "a.test", Count: 2}))
	equal(t, "count", must(ReadLog(dir))[0].Count, 3)

	check(os.WriteFile(path, []byte("\n"+`{"version":2}`), 0o600))
	_, err := ReadLog(dir)
	contains(t, fmt.Sprint(err), LogName+":2", "version 2")
}
