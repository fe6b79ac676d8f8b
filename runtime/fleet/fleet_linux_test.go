package fleet_test

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"oz0/runtime/job"
	"oz0/runtime/node"
	"oz0/runtime/sessiontest"
)

const where = "echo $NODE $OZ0_TIER"

// TestFleet is one story, because starting Temporal is what takes the time.
func TestFleet(t *testing.T) {
	c := newCluster(t)
	for name, fields := range map[string]string{
		"plain": "", "traced": "sandbox: {ptrace: true}", "kept": "keep_for: 30d", "local": "data: local",
		"scorer": "decides_about_subject: true\npurposes: [ads]",
	} {
		c.write(name+".yaml", "command: [sh, -c]\n"+fields+"\n")
	}
	c.write("p/plugin.yaml", "harness: {command: [sh, -c]}\n")
	c.write("p/agents/strict.yaml", "harness: p\nsandbox: {isolation: gvisor}\nverify: ./verify.sh\n")
	c.write("p/verify.sh", "echo verified in $OZ0_TIER; touch litter\n")
	if out := c.shell(`git init -q repo; cd repo; commit() { echo $1 >file; git add -A; git -c user.name=t -c user.email=t@example.com commit -qm $1; }
		touch doomed; commit one; git tag v1; commit two`); out.Code != 0 {
		t.Fatal(out)
	}
	step := func(name string, f func(c cluster)) {
		if !t.Run(name, func(t *testing.T) { f(cluster{t, c.address, c.data, c.dir}) }) {
			t.FailNow()
		}
	}

	// Nodes join from the weakest up, so each job has had its chance to go to the wrong one.
	abandoned := c.submit("plain.yaml", "true", "--job", "abandoned")
	strict := c.submit("p/agents/strict.yaml", where)
	event := c.submit("plain.yaml", where, "--outside-event")
	abandoned.await("no node is taking jobs").signal(syscall.SIGINT).ends(143, "stopped")
	tier0, tier1, tier2 := sessiontest.Dir(t), sessiontest.DataDir(t), sessiontest.DataDir(t)
	c.check(os.RemoveAll(tier1 + "/gvisor"))
	c.worker("zero", tier0, false)
	c.submit("plain.yaml", where).prints("zero none\n")
	event.await("no node with sandbox.tier>=1")
	one := c.worker("one", tier1, true, "--jobs", "1")
	event.prints("one bwrap\n")
	strict.await("no node with isolation.gvisor-sandbox=ready")
	if _, err := job.NewStore(tier0).Read("abandoned"); err == nil {
		t.Error("a job that was cancelled in its queue ran")
	}

	step("input and result", inputAndResult)
	step("the worker's own policy", func(c cluster) {
		c.write(tier1+"/tenant.yaml", "purposes: [support]\nagents: {plain: {keep_for: 7y}}\n")
		c.write("keyed/plugin.yaml", "harness: {command: [sh, -c], credential: {name: HOME, header: x-key, host: api.example.com}}\n")
		c.write("keyed/agents/a.yaml", "harness: keyed\n")
		c.submit("scorer.yaml", "true", "--outside-event", "--purpose", "ads").ends(125, "node one", "the tenant has no purpose")
		c.submit("plain.yaml", "true", "--outside-event").ends(125, "node one", "--retention 2562d")
		c.submit("keyed/agents/a.yaml", "true").ends(125, "asks for the key HOME")
		c.submit("plain.yaml", "true", "--repo", c.dir+"/p").ends(125, "--allow-repo")
		c.check(os.Remove(tier1 + "/tenant.yaml"))
	})
	step("history retention", func(c cluster) {
		refused := c.submit("kept.yaml", "true")
		refused.ends(125, "kept for 30d")
		if out := c.shell(strings.Split(refused.read("stderr"), "`")[1]); out.Code != 0 {
			c.Fatal(out)
		}
		c.submit("kept.yaml", "true").ends(0)
	})
	step("local data", func(c cluster) {
		c.address = "no server"
		c.submit("local.yaml", "echo here$NODE; cat file", "--job", "local", "--repo", c.dir+"/repo").prints("here\ntwo\n")
		c.submit("plain.yaml", "echo here$NODE", "--from", "local").prints("here\n")
	})
	step("TLS and an API key", throughGateway)
	step("a full node and cancelling", func(c cluster) {
		first := c.submit("scorer.yaml", "echo started; exec sleep 600", "--outside-event", "--job", "first", "--subject", "p").await("started")
		second := c.submit("traced.yaml", "true", "--outside-event", "--job", "second")
		third := c.submit("plain.yaml", "true", "--outside-event", "--job", "third", "--from", "first").await("waiting for a free node")
		c.oz0("fleet", "cancel", "second").ends(0)
		second.ends(143)
		first.signal(syscall.SIGINT).ends(143, "stopped")
		third.ends(0)
		if stopped, next := show(c, tier1, "first"), show(c, tier1, "third"); stopped.Decisions[0].Outcome.Reason != job.Stopped ||
			next.Started.Before(stopped.Last().End.Time) || next.Subject != "p" || next.Origin.Name != "scorer" {
			c.Errorf("%+v, then %+v", stopped, next.Record)
		}
	})

	lost := c.submit("scorer.yaml", "echo started; exec sleep 600", "--outside-event", "--job", "lost", "--subject", "p", "--lost-after", "3s").await("started")
	one.kill()
	one = c.worker("one", tier1, true)
	retried := c.submit("plain.yaml", "echo $OZ0_JOB on $NODE; test $NODE = two || exec sleep 600", "--outside-event", "--job", "again", "--retries", "1", "--lost-after", "5s").await("again on one")
	one.kill()
	two := c.worker("two", tier2, false)
	strict.prints("two gvisor\nverified in gvisor\n")
	retried.prints("again on one\nagain.2 on two\n")
	lost.ends(125, "was lost with node one")
	d := show(c, tier1, "lost")
	if _, err := os.Stat(d.Last().Scratch); err == nil || d.Decisions[0].Outcome.Reason != job.Lost || lost.read("stdout") != "started\n" {
		t.Errorf("%+v; its checkout is left: %v", d, err == nil)
	}
	c.submit("traced.yaml", where, "--outside-event").prints("two gvisor\n")
	stopped := c.submit("plain.yaml", "echo started; exec sleep 600", "--outside-event").await("started")
	two.signal(syscall.SIGTERM).ends(0)
	stopped.ends(125, "was lost with node two")

	// The worker finishes an erasure that a period had deferred.
	store := job.NewStore(tier1)
	if erasure, err := store.Erase("p", &node.Tenant{Agents: map[string]node.Override{"scorer": {KeepFor: "1d"}}}); err != nil || erasure.Deferred[0].Jobs != 2 {
		t.Fatal(erasure, err)
	}
	c.worker("one", tier1, true).await("erased=2")
}

func show(c cluster, data, id string) (d job.Details) {
	c.data = data
	c.check(json.Unmarshal([]byte(c.oz0("job", "show", id, "--json").ends(0)), &d))
	return d
}

func inputAndResult(c cluster) {
	c.write("edit.yaml", "command: [sh, -c]\nverify: touch litter\n")
	const edit = `cat file; echo warning >&2; echo changed >file; git -c user.name=t -c user.email=t@example.com commit -qam x; rm doomed; head -c 600000 /dev/urandom >binary`
	if out := c.submit("edit.yaml", edit, "--repo", c.dir+"/repo", "--rev", "v1", "--job", "edit", "--outside-event").ends(0, "warning", "edit.patch"); out != "one\n" {
		c.Errorf("printed %q", out)
	}
	c.submit("edit.yaml", "true", "--job", "edit").ends(125, "already has job edit")
	c.oz0("fleet", "wait", "edit", "--patch", "again.patch").prints("one\n")
	c.oz0("fleet", "wait", "unknown").ends(125, "no such job")
	if out := c.shell("cmp edit.patch again.patch; git clone -qb v1 repo clone; cd clone; git apply ../edit.patch; cat file; ls"); out.Stdout != "changed\nbinary\nfile\n" {
		c.Errorf("%+v", out)
	}
	c.submit("plain.yaml", "true", "--repo", c.dir+"/repo", "--rev", "absent").ends(125, "absent")
	if out := c.submit("plain.yaml", "seq 1000000; exit 3").ends(3); len(out) > 3<<20 || !strings.HasPrefix(out, "1\n2\n") ||
		!strings.HasSuffix(out, "\n1000000\n") || !strings.Contains(out, "bytes left out") {
		c.Errorf("%d bytes of output", len(out))
	}
}

// throughGateway reaches the server through a proxy that asks for TLS and a key, as a hosted Temporal does.
func throughGateway(c cluster) {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: c.address})
	proxy.Transport = transport
	gateway := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer right" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	gateway.EnableHTTP2 = true
	gateway.StartTLS()
	defer gateway.Close()
	c.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: gateway.Certificate().Raw})))
	c.address = gateway.Listener.Addr().String()
	for key, code := range map[string]int{"right": 0, "wrong": 125} {
		cmd := exec.Command(sessiontest.Program(c, "oz0"), "--data-dir", c.data, "run", "plain.yaml", "--fleet", "--", "true")
		c.start(cmd, "TEMPORAL_API_KEY="+key, "TEMPORAL_TLS_SERVER_CA_CERT_PATH=ca.pem").ends(code)
	}
}
