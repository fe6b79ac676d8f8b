package measure

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"oz0/tiers"
)

// Host launches commands with no sandbox, in dir and with only env.
func Host(dir string, env []string) Launcher {
	return func(ctx context.Context, command ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, command[0], command[1:]...)
		cmd.Dir, cmd.Env = dir, env
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that a sandbox cleans up
		cmd.WaitDelay = 15 * time.Second
		return cmd
	}
}

// Under returns a launcher that puts words before each command.
func (l Launcher) Under(words ...string) Launcher {
	return func(ctx context.Context, command ...string) *exec.Cmd {
		return l(ctx, slices.Concat(words, command)...)
	}
}

// Node is a node that is there only to be measured, through its command line.
type Node struct{ Program, DataDir string }

// Borrow lets the node use another's runtimes, and reach the servers on loopback.
func (n Node) Borrow(dataDir string, servers ...string) error {
	if err := errors.Join(os.MkdirAll(n.DataDir, 0o700), os.MkdirAll(filepath.Join(dataDir, "cache"), 0o700)); err != nil {
		return err
	}
	for _, name := range []string{"gvisor", "cache"} {
		if err := os.Symlink(filepath.Join(dataDir, name), filepath.Join(n.DataDir, name)); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	return os.WriteFile(filepath.Join(n.DataDir, "tenant.yaml"), fmt.Appendf(nil, "egress: [%s]\n", strings.Join(servers, ", ")), 0o600)
}

// CLI launches the arguments of oz0-node.
func (n Node) CLI(host Launcher) Launcher { return host.Under(n.Program, "--data-dir", n.DataDir) }

// Run launches each command in a new session, which can read the node's program.
func (n Node) Run(host Launcher, tier tiers.Name, flags ...string) Launcher {
	return n.CLI(host).Under("sandbox", "run", "--tier", string(tier), "--read", n.Program).Under(flags...).Under("--")
}

// Open starts an idle session, and returns it with the launcher of commands in it.
func (n Node) Open(ctx context.Context, host Launcher, tier tiers.Name) (*Idle, Launcher, error) {
	id := "idle-" + string(tier)
	idle, err := n.Run(host, tier, "--job", id).Idle(ctx)
	return idle, n.CLI(host).Under("sandbox", "exec", id, "--"), err
}

// Idle is a sandbox whose command only waits for the end of its input, and so ends with us at the latest.
type Idle struct {
	cmd    *exec.Cmd
	input  io.Closer
	stderr Tail
}

// Idle launches a command that waits, and returns once that runs.
func (l Launcher) Idle(ctx context.Context) (*Idle, error) {
	idle := &Idle{cmd: l(ctx, "/bin/sh", "-c", "echo; read -r line || :")}
	idle.cmd.Stderr = &idle.stderr
	input, inputErr := idle.cmd.StdinPipe()
	output, err := idle.cmd.StdoutPipe()
	if err := errors.Join(inputErr, err); err != nil {
		return nil, err
	}
	if err := idle.cmd.Start(); err != nil {
		return nil, err
	}
	idle.input = input
	if _, err := bufio.NewReader(output).ReadByte(); err != nil {
		return nil, errors.Join(errors.New("the sandbox did not start"), idle.Close())
	}
	return idle, nil
}

// Close ends the sandbox.
func (i *Idle) Close() error {
	i.input.Close()
	return i.stderr.Explain(i.cmd.Wait())
}
