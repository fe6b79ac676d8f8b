package session

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/hashicorp/go-hclog"

	"oz0/runtime/agent"
	"oz0/runtime/egress"
	"oz0/runtime/job"
	"oz0/tiers"
)

// Options say which node to open.
type Options struct {
	DataDir string
	// Program is the oz0-node program, which sessions need. By default it is the one
	// beside the running program, or else the one on PATH.
	Program string
	Log     hclog.Logger
	// Tiers replaces this system's tiers.
	Tiers []tiers.Tier
	// Resolver replaces the system's for the names that sessions may reach.
	Resolver egress.Resolver
}

// Node starts and finds sessions. It may be used from several goroutines.
type Node struct {
	dataDir, program string
	log              hclog.Logger
	tiers            []tiers.Tier
	jobs             *job.Store
	resolver         egress.Resolver
}

// Open returns the node in a data directory, which it makes if need be, and cleans up after
// sessions that died.
func Open(options Options) (*Node, error) {
	if options.DataDir == "" {
		return nil, errors.New("no data directory is named")
	}
	n := &Node{log: options.Log, tiers: options.Tiers, resolver: options.Resolver}
	if n.log == nil {
		n.log = hclog.NewNullLogger()
	}
	if n.tiers == nil {
		n.tiers = Tiers()
	}
	err := os.MkdirAll(filepath.Join(options.DataDir, "run"), 0o700)
	if err == nil {
		n.dataDir, err = canonical(options.DataDir)
	}
	if err != nil {
		return nil, fmt.Errorf("the data directory: %w; choose another with --data-dir", err)
	}
	if n.program, err = findProgram(options.Program); err != nil {
		return nil, err
	}
	n.jobs = job.NewStore(n.dataDir)
	return n, sweep(n.dataDir, n.log)
}

// DataDir is the node's data directory, with links resolved.
func (n *Node) DataDir() string { return n.dataDir }

// Program is the node's oz0-node.
func (n *Node) Program() string { return n.program }

// libexec is a path in the installation's private directory.
func (n *Node) libexec(name string) string {
	return filepath.Join(filepath.Dir(n.program), "..", "libexec", "oz0", name)
}

// initProgram is the installation's small init. An oz0-node that stands alone serves as its own.
func (n *Node) initProgram() string {
	if path, err := filepath.EvalSymlinks(n.libexec("oz0-init")); err == nil {
		return path
	}
	return n.program
}

func canonical(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	path, err = filepath.EvalSymlinks(path)
	return tiers.Respell(path), err
}

func findProgram(program string) (string, error) {
	if program == "" {
		self, err := os.Executable()
		if err != nil {
			return "", err
		}
		if program, err = exec.LookPath(filepath.Join(filepath.Dir(self), "oz0-node")); err != nil {
			if program, err = exec.LookPath("oz0-node"); err != nil {
				return "", fmt.Errorf("oz0-node is neither beside %s nor on PATH; install it", self)
			}
		}
	}
	return canonical(program)
}

// Choose returns the tier that Start would use.
func (n *Node) Choose(cfg Config) (tiers.Name, error) {
	p, err := n.plan(cfg)
	if err != nil {
		return "", err
	}
	return p.tier.Name(), nil
}

// choose starts nothing: it goes by what is installed and by what the last check found.
func (n *Node) choose(cfg Config, host tiers.Host) (tier tiers.Tier, program string, err error) {
	need := tiers.NeedAny
	switch {
	case cfg.Agent != nil && cfg.Agent.Sandbox.Isolation == agent.IsolationGVisor:
		need = tiers.NeedGVisor
	case cfg.OutsideEvent || cfg.Agent != nil && cfg.Agent.Harness != nil:
		need = tiers.NeedTier1
	case cfg.Agent == nil:
		need = tiers.NeedBest
	}
	var broken map[tiers.Name]*tiers.Problem
	if cfg.Tier == "" || cfg.Tier == tiers.Auto {
		broken = n.lastCheck().Broken
	}
	tier, err = tiers.Choose(n.tiers, cfg.Tier, need, func(t tiers.Tier) (err error) {
		if program, err = t.Locate(host); err == nil && broken[t.Name()] != nil {
			return fmt.Errorf("%w; then run: oz0-node sandbox check", broken[t.Name()])
		}
		return err
	})
	if err == nil && cfg.Agent != nil && cfg.Agent.Sandbox.Ptrace {
		if problem := ptraceProblem(tier); problem != nil {
			return nil, "", fmt.Errorf("the agent sets sandbox.ptrace, which tier %s cannot allow here: %w", tier.Name(), problem)
		}
	}
	return tier, program, err
}
