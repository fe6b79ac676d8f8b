package runner_test

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"oz0/runtime/job"
	"oz0/runtime/sessiontest"
)

// site is a node, a directory of definitions and a working directory.
type site struct {
	*testing.T
	data, agents, work string
}

func newSite(t *testing.T) site {
	t.Parallel()
	return site{t, sessiontest.DataDir(t), sessiontest.Dir(t), sessiontest.Dir(t)}
}

func (s site) write(dir, name, content string) string {
	s.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		s.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
		s.Fatal(err)
	}
	return path
}

// agent writes an agent whose argument is a shell script.
func (s site) agent(name, fields string) string {
	return s.write(s.agents, name+".yaml", "command: [sh, -c]\n"+fields+"\n")
}

func (s site) command(args ...string) *exec.Cmd {
	cmd := exec.Command(sessiontest.Program(s, "oz0"), append([]string{"--data-dir", s.data}, args...)...)
	cmd.Dir = s.work
	return cmd
}

// oz0 runs a command that has to end with that code, and returns all that it printed.
func (s site) oz0(code int, args ...string) string {
	s.Helper()
	out := sessiontest.Run(s, s.command(args...))
	if out.Code != code {
		s.Fatalf("oz0 %q: want exit %d, got %+v", args, code, out)
	}
	return out.Stdout + out.Stderr
}

func (s site) has(text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func decode[T any](s site, args ...string) (v T) {
	s.Helper()
	if err := json.Unmarshal([]byte(s.oz0(0, append(args, "--json")...)), &v); err != nil {
		s.Fatal(err)
	}
	return v
}

func TestVerifyRunsUnderTheSamePolicyAndDecidesTheJob(t *testing.T) {
	for _, tier := range sessiontest.Sandboxes() {
		t.Run(string(tier), func(t *testing.T) {
			s := newSite(t)
			s.write(s.work, "Makefile", "")
			s.write(s.agents, "verify.sh", "echo verify $OZ0_TIER $(cat ~/state)\n(echo x >Makefile) 2>/dev/null && exit 9\necho x >allowed && exit $(cat result)\n")
			run := []string{"run", s.agent("a", "verify: ./verify.sh\nsandbox: {protect: [Makefile]}"), "--tier", string(tier), "--job", "j", "--"}
			if out := s.oz0(0, append(run, "echo work $OZ0_TIER; echo kept >~/state; echo 0 >result")...); out != "work "+string(tier)+"\nverify "+string(tier)+" kept\n" {
				t.Errorf("printed %q", out)
			}
			s.has(s.oz0(3, append(run, "echo 3 >result")...), "job j failed its verify")
			if d := decode[job.Details](s, "job", "show", "j"); d.State != job.StateFailed || d.Last().End.Reason != job.VerifyFailed {
				t.Errorf("%+v", d.Last().End)
			}
			if out := s.oz0(7, append(run, "test -d ~ && ! ls "+s.data+"/jobs/j/record.json 2>/dev/null && exit 7")...); out != "" {
				t.Errorf("a job that failed printed %q", out)
			}
		})
	}
}

func TestAJobCannotRewriteItsOwnVerifyScript(t *testing.T) {
	s := newSite(t)
	s.agents = s.work
	s.write(s.work, "verify.sh", "exit 4\n")
	path := s.agent("a", "verify: ./verify.sh")
	s.oz0(4, "run", path, "--", "echo exit 0 >verify.sh; true")
	s.has(s.oz0(1, "run", path, "--tier", "none", "--", "echo exit 0 >verify.sh"), "changed while the agent worked")
}

func TestPurposes(t *testing.T) {
	s := newSite(t)
	path := s.agent("a", "purposes: [support, quality]")
	flow := s.write(s.agents, "f.yaml", "agent: a\npurposes: [intake]\ntrigger: {purpose: intake, webhook: true}\n")
	s.has(s.oz0(125, "run", path, "--purpose", "ads", "--", "touch ran"), "name one of support, quality", path)
	s.has(s.oz0(125, "run", flow, "--purpose", "support", "--", "touch ran"), "flow f", "name one of intake")
	s.has(s.oz0(125, "run", path, "--subject", "", "--", "touch ran"), "--subject is empty")
	s.has(s.oz0(125, "run", path, "--outside-event", "--tier", "none", "--", "touch ran"), "tier")
	s.write(s.data, "tenant.yaml", "purposes: [support, intake]\n")
	s.has(s.oz0(125, "run", path, "--purpose", "quality", "--", "touch ran"), "tenant.yaml")
	if left, _ := os.ReadDir(s.work); len(left) > 0 {
		t.Error("a refused job ran")
	}
	s.oz0(0, "run", path, "--purpose", "support", "--", "true")
	s.oz0(0, "run", flow, "--outside-event", "--", "true")
	s.oz0(0, "run", path, "--", "true")
	s.has(s.oz0(0, "job", "ls"), "support", "intake", "1 of 3 starts named no purpose")
}

func TestADecisionFromItsStartToItsErasure(t *testing.T) {
	s := newSite(t)
	s.write(s.data, "tenant.yaml", "purposes: {hiring: contract}\n")
	s.write(s.work, "cv", "first")
	path := s.agent("scorer", "version: 2.0.0\nmodel: local/m\ndecides_about_subject: true\npurposes: [hiring]\nverify: [\"true\"]")
	cmd := s.command("run", path, "--subject", "p", "--purpose", "hiring", "--", `set -e; cat
		report() { to=$1; shift; curl -sS -o /dev/null -w '%{http_code} ' "$OZ0_REPORT_URL/$to" "$@"; }
		report step -d name=score; report approval -d name=ok -d role=recruiter; report outcome -d "name=$(printf 'no\033[2J')"
		report rule -d name=forged; report step -d name=x -d claimed=false; report step -d name=x -d digest=md5:1
		OZ0_REPORT_URL=${OZ0_REPORT_URL%/*/report}/report report step -d name=x`)
	cmd.Stdin = strings.NewReader("piped ")
	if out := sessiontest.Run(t, cmd); out != (sessiontest.Output{Stdout: "piped 204 204 204 400 400 400 404 "}) {
		t.Fatalf("%+v", out)
	}
	s.write(s.work, "cv", "second")
	s.oz0(124, "run", path, "--subject", "p", "--timeout", "100ms", "--", "sleep 60")
	decisions := decode[[]job.Decision](s, "subject", "decisions", "p")
	if len(decisions) != 2 {
		t.Fatalf("%+v", decisions)
	}
	find := func(events []job.Event, name string) job.Event {
		t.Helper()
		i := slices.IndexFunc(events, func(e job.Event) bool { return e.Name == name })
		if i < 0 {
			t.Fatalf("no %s in %+v", name, events)
		}
		return events[i]
	}
	d := decisions[0]
	if find(d.Inputs, "standard input").Digest != job.Digest([]byte("piped ")) || find(d.Rules, "legal basis").Detail != "contract" ||
		find(d.Inputs, "working directory").Digest == find(decisions[1].Inputs, "working directory").Digest ||
		len(d.Steps) != 1 || !d.Steps[0].Claimed || !find(d.Approvals, "ok").Claimed || find(d.Approvals, "verify").Claimed ||
		d.Agent.Version != "2.0.0" || d.Agent.Models[0].Name != "local/m" || decisions[1].Outcome.Reason != job.Timeout {
		t.Errorf("%+v", decisions)
	}
	s.has(s.oz0(0, "subject", "decisions", "p"), `no\x1b[2J`)
	s.oz0(0, "subject", "contest", "p", "--decision", d.ID, "--reason", "an old CV")
	s.has(s.oz0(0, "subject", "bundle", "p"), "an old CV", d.ID, decisions[1].ID)

	s.oz0(0, "retention", "keep-for", "scorer", "7y")
	s.has(s.oz0(0, "subject", "erase", "p"), "deferred 2 jobs of scorer until", "erased 0 jobs")
	s.has(s.oz0(0, "retention", "sweep"), "erased 0, kept 2")
	s.oz0(0, "retention", "keep-for", "scorer", "unset")
	s.has(s.oz0(0, "retention", "sweep"), "erased 2, kept 0")
	if data, _ := os.ReadFile(filepath.Join(s.work, "cv")); string(data) != "second" {
		t.Errorf("the working directory holds %q", data)
	}
}

func TestAJobThatIsSignalledOrKilledIsStillDecided(t *testing.T) {
	s := newSite(t)
	path := s.agent("a", "decides_about_subject: true\nverify: touch verified")
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		cmd := s.command("run", path, "--job", "j", "--subject", "p", "--", "echo ready; exec sleep 60")
		stdout, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		_, _ = bufio.NewReader(stdout).ReadString('\n')
		s.has(s.oz0(125, "run", path, "--job", "j", "--", "true"), "already running")
		_ = cmd.Process.Signal(signal)
		_ = cmd.Wait()
	}
	s.has(s.oz0(0, "job", "ls", "--state", "lost"), "1 of 1 job shown")
	d := decode[[]job.Decision](s, "subject", "decisions", "p")
	if _, err := os.Stat(filepath.Join(s.work, "verified")); err == nil || len(d) != 2 || d[0].Outcome.Signal != syscall.SIGTERM || d[1].Outcome.Reason != job.Lost {
		t.Errorf("%+v; verified: %v", d, err == nil)
	}
	s.oz0(0, "run", path, "--job", "j", "--", "true")
}
