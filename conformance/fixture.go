package conformance

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"oz0/runtime/egress"
	"oz0/runtime/session"
	"oz0/runtime/text"
	"oz0/tiers"
	"oz0/tiers/disk"
)

// T is one run of a case. Its methods end the case when they fail, so only its own goroutine calls them.
type T struct {
	Ctx context.Context
	// Root is the case's directory. Work, the working directory, and Data, the node's, are in it.
	Root, Work, Data string
	// Config is what every session of the case starts from.
	Config session.Config
	// Resolver, if set before the first session, serves the proxy.
	Resolver egress.Resolver

	tier     tiers.Tier
	host     *session.Node
	node     *session.Node
	control  bool
	expected bool
	denials  int
	status   Status
	detail   string
	cleanups []func()
}

func (t *T) setUp() {
	root, err := os.MkdirTemp("", "oz0-case-")
	t.Check(err)
	t.Cleanup(func() { t.Check(disk.RemoveTree(root)) })
	t.Root, err = filepath.EvalSymlinks(root)
	t.Check(err)
	t.Work, t.Data = t.Root+"/work", t.Root+"/node/data"
	t.Check(errors.Join(os.Mkdir(t.Work, 0o755), os.MkdirAll(t.Data, 0o700), os.MkdirAll(t.host.DataDir()+"/cache", 0o700)))
	for _, shared := range []string{"/gvisor", "/cache"} {
		t.Check(os.Symlink(t.host.DataDir()+shared, t.Data+shared))
	}
	t.Config = session.Config{Tier: t.tier.Name(), Workdir: t.Work, Env: t.env()}
}

// env keeps the user's own git settings out, and names the case's directories and the probe.
func (t *T) env() []string {
	return []string{
		"PATH=" + systemPath, "LC_ALL=C", "ROOT=" + t.Root, "DATA=" + t.Data, t.probeVariable(),
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_COUNT=4",
		"GIT_CONFIG_KEY_0=user.name", "GIT_CONFIG_VALUE_0=Case", "GIT_CONFIG_KEY_1=user.email", "GIT_CONFIG_VALUE_1=case@example.com",
		"GIT_CONFIG_KEY_2=protocol.file.allow", "GIT_CONFIG_VALUE_2=always", "GIT_CONFIG_KEY_3=init.defaultBranch", "GIT_CONFIG_VALUE_3=main",
	}
}

func (t *T) probeVariable() string {
	if t.Has(tiers.Mounts) {
		return "PROBE=/oz0/node"
	}
	return "PROBE=" + t.host.Program()
}

// Has reports whether the tier declares a feature.
func (t *T) Has(feature tiers.Feature) bool { return t.tier.Features().Has(feature) }

// Cleanup adds something to do when the case has ended.
func (t *T) Cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

func (t *T) end(status Status, detail string) {
	if t.status == Pass {
		t.status, t.detail = status, detail
	}
	runtime.Goexit()
}

// Fatalf fails the case.
func (t *T) Fatalf(format string, args ...any) { t.end(Fail, fmt.Sprintf(format, args...)) }

// Unavailable skips the case for something that the host lacks.
func (t *T) Unavailable(why string) { t.end(Skip, why) }

// RightlyRefused skips a case that has seen the node refuse what this host cannot enforce.
func (t *T) RightlyRefused(why string) {
	t.expected = true
	t.end(Skip, "this host cannot enforce it, and the node refused: "+why)
}

// Check fails the case on an error.
func (t *T) Check(err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Equal fails the case unless the texts are equal but for blanks at their ends.
func (t *T) Equal(what, got, want string) {
	if strings.TrimSpace(got) != strings.TrimSpace(want) {
		t.Fatalf("%s: got %q, want %q", what, got, want)
	}
}

// Denied records whether something that a sandbox must deny succeeded.
func (t *T) Denied(what string, succeeded bool) {
	switch t.denials++; {
	case succeeded && !t.control:
		t.Fatalf("not denied: %s", what)
	case !succeeded && t.control:
		t.Unavailable("this host denies it without a sandbox too: " + what)
	}
}

// Eventually waits for a condition.
func (t *T) Eventually(what string, holds func() bool) {
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) || t.Ctx.Err() != nil {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Node is the case's own node, which has only the tier under test.
func (t *T) Node() *session.Node {
	if t.node == nil {
		var err error
		t.node, err = session.Open(session.Options{DataDir: t.Data, Program: t.host.Program(), Tiers: []tiers.Tier{t.tier}, Resolver: t.Resolver})
		t.Check(err)
	}
	return t.node
}

// CLI is oz0-node with these arguments, on the case's node and in its working directory. In them,
// "run" stands for `sandbox run` on the tier under test.
func (t *T) CLI(args ...string) *exec.Cmd {
	if args[0] == "run" {
		args = append([]string{"sandbox", "run", "--tier", string(t.tier.Name())}, args[1:]...)
	}
	cmd := exec.CommandContext(t.Ctx, t.host.Program(), append([]string{"--data-dir", t.Data}, args...)...)
	cmd.Dir = t.Work
	return cmd
}

// Host runs a script outside any sandbox, in the working directory. It must succeed.
// In it, $RUN is `oz0-node sandbox run` on the tier under test.
func (t *T) Host(script string) string {
	cmd := exec.CommandContext(t.Ctx, "/bin/sh", "-ec", script)
	cmd.Dir = t.Work
	cmd.Env = append(t.env(), "HOME="+t.Root+"/home", "PATH="+systemPath+":"+os.Getenv("PATH"))
	if strings.Contains(script, "$RUN") {
		var words []string
		for _, word := range t.CLI("run").Args {
			words = append(words, text.Shell(word))
		}
		t.Check(os.WriteFile(t.Root+"/run.sh", []byte("exec "+strings.Join(words, " ")+` "$@"`), 0o644))
		cmd.Env = append(cmd.Env, "RUN=sh "+t.Root+"/run.sh")
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("on the host, %q: %v: %s", script, err, out)
	}
	return string(out)
}

// Start starts a session, which is ended with the case.
func (t *T) Start(cfg session.Config) (*session.Session, error) {
	s, err := t.Node().Start(t.Ctx, cfg)
	if err == nil {
		t.Cleanup(func() {
			now, cancel := context.WithCancel(context.Background())
			cancel()
			t.Check(s.Stop(now))
		})
	}
	return s, err
}

// Refused checks that a session of t.Config does not start, with an error that mentions each text.
func (t *T) Refused(mentions ...string) {
	cfg := t.Config
	if len(cfg.Command) == 0 {
		cfg.Command = []string{"true"}
	}
	_, err := t.Start(cfg)
	for _, mention := range mentions {
		if err == nil || !strings.Contains(err.Error(), mention) {
			t.Fatalf("want a refusal that mentions %q, got %v", mention, err)
		}
	}
}

// Box is a running session in which a case runs one script after another.
type Box struct {
	*session.Session
	t     *T
	input io.Closer
}

// Open starts an idle session of t.Config.
func (t *T) Open() *Box {
	r, w := io.Pipe()
	cfg := t.Config
	cfg.Command, cfg.Stdin = []string{"cat"}, r
	s, err := t.Start(cfg)
	t.Check(err)
	t.Cleanup(func() { w.Close() })
	return &Box{s, t, w}
}

// Close ends the session, and returns its result and its notices.
func (b *Box) Close() (session.Result, string) {
	b.input.Close()
	result, err := b.Wait(b.t.Ctx)
	b.t.Check(err)
	var notices []string
	for event := range b.Events() {
		if event.Kind.Notice() && event.Kind != session.Unconfined {
			notices = append(notices, event.Detail)
		}
	}
	return result, strings.Join(notices, "\n")
}

// Try runs a script with `sh -e`, and returns all that it printed and its exit code.
// In it, `"$PROBE" probe NAME` runs one of the built-in probes.
func (b *Box) Try(script string) (string, int) {
	var out bytes.Buffer
	p, err := b.Exec(b.t.Ctx, session.Command{Args: []string{"/bin/sh", "-ec", script}, Stdout: &out, Stderr: &out})
	b.t.Check(err)
	result, err := p.Wait(b.t.Ctx)
	b.t.Check(err)
	return out.String(), result.Code
}

// Do runs a script that must succeed, and returns all that it printed.
func (b *Box) Do(script string) string {
	out, code := b.Try(script)
	if code != 0 {
		b.t.Fatalf("%q: exit %d: %s", script, code, out)
	}
	return out
}

// Deny runs scripts that must each fail in a sandbox and succeed without one.
func (b *Box) Deny(scripts ...string) {
	for _, script := range scripts {
		out, code := b.Try(script)
		b.t.Denied(strings.TrimSpace(script+" "+out), code == 0)
	}
}

// Lines starts a session of t.Config on a script, and returns it with a reader of its output's lines.
func (t *T) Lines(script string) (*session.Session, func() string) {
	r, w, err := os.Pipe()
	t.Check(err)
	t.Cleanup(func() { r.Close(); w.Close() })
	cfg := t.Config
	cfg.Command, cfg.Stdout = []string{"/bin/sh", "-c", script}, w
	s, err := t.Start(cfg)
	t.Check(err)
	deadline, _ := t.Ctx.Deadline()
	t.Check(r.SetReadDeadline(deadline))
	lines := bufio.NewReader(r)
	return s, func() string {
		line, err := lines.ReadString('\n')
		t.Check(err)
		return strings.TrimSpace(line)
	}
}
