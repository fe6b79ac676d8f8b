package session

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"oz0/oci"
	"oz0/runtime/agent"
	"oz0/runtime/egress"
	"oz0/runtime/job"
	"oz0/runtime/node"
	"oz0/runtime/protect"
	"oz0/tiers"
)

// plan is a Config joined with the tenant's and the node's files, and checked. Making one changes nothing.
type plan struct {
	Config
	node        *Node
	tenant      *node.Tenant
	env         []string // the node's and the caller's, as NAME=VALUE
	trustd      bool
	allowlist   *egress.List
	harness     agent.Installation
	view        *view
	protection  *protect.Plan
	host        tiers.Host
	tier        tiers.Tier
	runtimePath string
}

func (n *Node) plan(cfg Config) (*plan, error) {
	p := &plan{Config: cfg, node: n}
	if p.Record != nil {
		p.JobID = p.Record.ID()
	} else if p.JobID != "" {
		if err := job.CheckID(p.JobID); err != nil {
			return nil, err
		}
	}
	if p.Timeout < 0 {
		return nil, fmt.Errorf("the timeout is %v; give a positive one, such as 10m", p.Timeout)
	}
	settings, tenant, err := n.settings()
	if err != nil {
		return nil, err
	}
	if p.tenant = tenant; p.bare {
		settings, p.tenant = &node.Settings{}, &node.Tenant{}
	}
	if p.Limits, err = tighten(oci.Limits(settings.Limits), p.Limits); err != nil {
		return nil, err
	}
	if p.env, err = expandEnv(slices.Concat(settings.Env, p.Env)); err != nil {
		return nil, err
	}
	p.trustd = settings.Trustd
	p.Read, p.Write = slices.Concat(settings.Read, p.Read), slices.Concat(settings.Write, p.Write)
	if err := p.addAgent(); err != nil {
		return nil, err
	}
	if p.view, err = newView(n.dataDir, cmp.Or(p.Workdir, "."), p.Read, p.Write); err != nil {
		return nil, err
	}
	if p.protection, err = protect.Resolve(protect.Request{
		Workdir: p.view.workdir, Writable: p.view.writable, ReadOnly: slices.Concat(p.view.readable, definitionFiles(p.Agent)), Hidden: p.view.hidden,
		Protect: p.Protect, Unprotect: p.Unprotect, Home: p.view.home,
	}); err != nil {
		return nil, err
	}
	for _, dir := range p.protection.Granted {
		if err := p.view.grant(dir, oci.Writable); err != nil {
			return nil, err
		}
	}
	if err := p.checkKeyFiles(); err != nil {
		return nil, err
	}
	p.host = tiers.Host{DataDir: n.dataDir, Node: n.program, Writable: append([]string{p.view.workdir}, p.view.writable...)}
	p.tier, p.runtimePath, err = n.choose(p.Config, p.host)
	return p, err
}

func (n *Node) settings() (*node.Settings, *node.Tenant, error) {
	settings, settingsErr := node.LoadSettings(n.dataDir)
	tenant, err := node.LoadTenant(n.dataDir)
	return settings, tenant, errors.Join(settingsErr, err)
}

// addAgent adds what the agent's definition asks for, and completes the allowlist.
func (p *plan) addAgent() (err error) {
	entries := slices.Clone(p.tenant.Egress)
	for _, text := range p.Egress {
		entry, err := egress.ParseEntry(text, egress.Agent)
		if err != nil {
			return fmt.Errorf("--egress: %w", err)
		}
		entries = append(entries, entry)
	}
	if def := p.Agent; def != nil {
		entries = append(entries, def.Egress()...)
		p.Protect, p.Unprotect = slices.Concat(def.Sandbox.Protect, p.Protect), slices.Concat(def.Sandbox.Unprotect, p.Unprotect)
		if def.VerifyScript != "" {
			p.Read = append(p.Read, def.VerifyScript)
		}
		if def.Harness != nil {
			// A command of the caller's own, such as a shell, can do without the harness.
			if p.harness, err = def.Harness.Locate(os.Getenv("PATH")); err != nil && len(p.Command) == 0 {
				return err
			}
			p.Read = append(p.Read, p.harness.Mounts...)
		}
	} else if len(p.Command) == 0 {
		return errors.New("no command is given; put it after --")
	}
	p.allowlist = egress.NewList(entries...)
	return nil
}

// definitionFiles are what a session would edit to widen the sandbox of the next one.
func definitionFiles(def *agent.Definition) []string {
	if def == nil {
		return nil
	}
	files := []string{def.Path}
	if def.Flow != nil {
		files = append(files, def.Flow.Path)
	}
	if def.Plugin != nil && def.Plugin.Dir != "" {
		manifests, _ := fs.Glob(os.DirFS(def.Plugin.Dir), "plugin.*")
		for _, name := range manifests {
			files = append(files, filepath.Join(def.Plugin.Dir, name))
		}
	}
	var present []string
	for _, file := range files {
		if path, err := filepath.EvalSymlinks(file); err == nil && filepath.IsAbs(path) {
			present = append(present, path)
		}
	}
	return present
}

func (p *plan) checkKeyFiles() error {
	for _, c := range p.tenant.Credentials {
		if path, err := filepath.EvalSymlinks(c.FromFile); c.FromFile != "" && err == nil && p.view.shows(path) {
			return fmt.Errorf("the session could read %s, which holds the key %s; move that file into the data directory", path, c.Name)
		}
	}
	return nil
}

func (p *plan) has(f tiers.Feature) bool { return p.tier.Features().Has(f) }

// tighten applies the caller's limits within the node's.
func tighten(bound, asked oci.Limits) (oci.Limits, error) {
	memory, memoryErr := within("memory", bound.Memory, asked.Memory)
	pids, pidsErr := within("pids", bound.Pids, asked.Pids)
	cpus, cpusErr := within("cpus", bound.CPUs, asked.CPUs)
	return oci.Limits{Memory: memory, Pids: pids, CPUs: cpus}, errors.Join(memoryErr, pidsErr, cpusErr)
}

func within[T int64 | float64](name string, bound, asked T) (T, error) {
	switch {
	case asked == 0:
		return bound, nil
	case asked < 0 || math.IsNaN(float64(asked)):
		return 0, fmt.Errorf("--%s is %v; give a positive number", name, asked)
	case bound > 0 && asked > bound:
		return 0, fmt.Errorf("--%s is %v, above limits.%[1]s in node.yaml, which is %[3]v; a flag may only tighten a limit", name, asked, bound)
	}
	return asked, nil
}

// places are the session's own paths, as it sees them.
type places struct {
	home, tmp     string
	init, program string // the second is oz0-node
	files         string // read-only, written by the node
}

// ownRoot holds our own paths in a session. No host path is granted there.
const ownRoot = "/oz0"

func (p *plan) places(bundleDir, home string) places {
	if p.has(tiers.Mounts) {
		return places{home: ownRoot + "/home", tmp: "/tmp", init: ownRoot + "/init", program: ownRoot + "/node", files: ownRoot + "/etc"}
	}
	return places{
		home: cmp.Or(home, filepath.Join(bundleDir, "home")), tmp: filepath.Join(bundleDir, "tmp"),
		init: p.node.program, program: p.node.program, files: filepath.Join(bundleDir, "etc"),
	}
}
