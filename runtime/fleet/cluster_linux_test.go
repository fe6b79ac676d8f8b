package fleet_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"oz0/runtime/sessiontest"
)

// cluster is Temporal's dev server, and a machine that submits jobs to it.
type cluster struct {
	*testing.T
	address   string
	data, dir string
}

func (c cluster) check(errs ...error) {
	c.Helper()
	if err := errors.Join(errs...); err != nil {
		c.Fatal(err)
	}
}

func (c cluster) eventually(what string, done func() bool) {
	c.Helper()
	for range 3000 {
		if done() {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
	c.Fatal("gave up waiting for", what)
}

func newCluster(t *testing.T) cluster {
	c := cluster{T: t, data: sessiontest.DataDir(t), dir: sessiontest.Dir(t)}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	c.check(err)
	c.address = free.Addr().String()
	c.check(free.Close())
	c.start(exec.Command("temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", strconv.Itoa(free.Addr().(*net.TCPAddr).Port)))
	c.eventually("Temporal", func() bool { return c.shell("temporal operator namespace describe --namespace default").Code == 0 })
	return c
}

func (c cluster) environ() []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "TEMPORAL_") })
	return append(env, "TEMPORAL_ADDRESS="+c.address, "TEMPORAL_CONFIG_FILE="+os.DevNull)
}

func (c cluster) shell(script string) sessiontest.Output {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = c.dir, c.environ()
	return sessiontest.Run(c, cmd)
}

func (c cluster) write(path, content string) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(c.dir, path)
	}
	c.check(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o700))
}

// process is a program in the background, whose output can be read while it runs.
type process struct {
	cluster
	cmd    *exec.Cmd
	output string
}

func (c cluster) start(cmd *exec.Cmd, env ...string) *process {
	p := &process{c, cmd, sessiontest.Dir(c)}
	stdout, outErr := os.Create(p.output + "/stdout")
	stderr, errErr := os.Create(p.output + "/stderr")
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = c.dir, append(c.environ(), env...), stdout, stderr
	c.check(outErr, errErr, cmd.Start(), stdout.Close(), stderr.Close())
	c.Cleanup(func() {
		p.kill()
		if c.Failed() {
			c.Logf("%q:\n%.3000s", cmd.Args, p.read("stderr"))
		}
	})
	return p
}

func (c cluster) oz0(args ...string) *process {
	return c.start(exec.Command(sessiontest.Program(c, "oz0"), append([]string{"--data-dir", c.data}, args...)...))
}

// submit runs a shell script on the fleet, as the argument of an agent.
func (c cluster) submit(agent, script string, flags ...string) *process {
	return c.oz0(slices.Concat([]string{"run", agent, "--fleet"}, flags, []string{"--", script})...)
}

// worker starts a node, which has bwrap only if its PATH leads to it.
func (c cluster) worker(name, data string, bwrap bool, flags ...string) *process {
	bin := sessiontest.Dir(c)
	for _, tool := range []string{"git", "sh", "bwrap"} {
		path, err := exec.LookPath(tool)
		if c.check(err); bwrap || tool != "bwrap" {
			c.check(os.Symlink(path, filepath.Join(bin, tool)))
		}
	}
	c.write(data+"/node.yaml", "env: [PATH=/usr/bin:/bin, NODE="+name+"]\n")
	args := append([]string{"--data-dir", data, "fleet", "worker", "--name", name, "--allow-repo", c.dir + "/repo"}, flags...)
	return c.start(exec.Command(sessiontest.Program(c, "oz0"), args...), "PATH="+bin, "TMPDIR="+sessiontest.Dir(c)).await("taking jobs")
}

func (p *process) read(stream string) string {
	data, _ := os.ReadFile(filepath.Join(p.output, stream))
	return string(data)
}

func (p *process) await(text string) *process {
	p.Helper()
	p.eventually(fmt.Sprintf("%q from %q", text, p.cmd.Args), func() bool { return strings.Contains(p.read("stdout")+p.read("stderr"), text) })
	return p
}

func (p *process) signal(s syscall.Signal) *process {
	p.check(p.cmd.Process.Signal(s))
	return p
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// ends waits for an exit code and for texts on standard error, and returns standard output.
func (p *process) ends(code int, says ...string) string {
	p.Helper()
	defer time.AfterFunc(time.Minute, func() { _ = p.cmd.Process.Kill() }).Stop()
	_ = p.cmd.Wait()
	stderr := p.read("stderr")
	if got := p.cmd.ProcessState.ExitCode(); got != code || slices.ContainsFunc(says, func(s string) bool { return !strings.Contains(stderr, s) }) {
		p.Fatalf("%q: exit %d, want %d and %q:\n%s", p.cmd.Args, got, code, says, stderr)
	}
	return p.read("stdout")
}

func (p *process) prints(want string) {
	p.Helper()
	if got := p.ends(0); got != want {
		p.Errorf("%q printed %q, want %q", p.cmd.Args, got, want)
	}
}
