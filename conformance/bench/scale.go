package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"oz0/conformance/measure"
	"oz0/runtime/egress"
	"oz0/runtime/job"
	"oz0/runtime/session"
	"oz0/tiers"
)

const (
	addWorktrees  = `for i in $(seq "$1"); do git worktree add -q --detach "out/tree$i"; done`
	addSubmodules = `git clone -q --bare . out/origin
		for i in $(seq "$1"); do git submodule add -q "$PWD/out/origin" "modules/$i"; done; git commit -qm Modules`
)

func (b *bench) scale() error {
	many, some := b.size(100000), b.size(300)
	small, smallErr := b.smallRepository()
	large, largeErr := b.repository("large", many, many, "")
	worktrees, worktreesErr := b.repository("worktrees", some, 1, addWorktrees)
	submodules, submodulesErr := b.repository("submodules", some, 1, addSubmodules)
	old, err := b.oldJobs(many)
	if err := errors.Join(smallErr, largeErr, worktreesErr, submodulesErr, err); err != nil {
		return err
	}
	t := b.table("Scale", "Cold start of `true`.", oursBwrap, oursGVisor)
	starts := func(n measure.Node, dir string) []measure.Trial {
		return []measure.Trial{n.Run(b.host(dir), tiers.Bwrap).Wall(nothing), n.Run(b.host(dir), tiers.GVisor).Wall(nothing)}
	}
	figures := measure.Interleave(b.ctx, b.rounds(21), append(append(starts(b.node, small), starts(b.node, large)...), starts(old, small)...))
	base := t.add("start among 100 files", measure.Seconds, figures[:2])
	for _, r := range []row{t.add("start among 100,000 files", measure.Seconds, figures[2:4]), t.add("start with 100,000 old jobs", measure.Seconds, figures[4:])} {
		for _, c := range t.columns {
			r.within(c, "a small one", base.of(c), 20)
		}
	}
	figures = measure.Interleave(b.ctx, b.rounds(3), append(starts(b.node, worktrees), starts(b.node, submodules)...))
	for _, r := range []row{t.add("start with 300 worktrees", measure.Seconds, figures[:2]), t.add("start with 300 submodules", measure.Seconds, figures[2:])} {
		for _, c := range t.columns {
			r.judge(c, "-", "starts", measure.Seconds.Format(r.of(c).Median), true, r.of(c))
		}
	}
	return nil
}

// inputs are those of the other commands, at one size.
type inputs struct {
	node                measure.Node
	plugin, agent, work string
	grants              []string
	sessions            int
}

func (b *bench) inputs(times int) (in inputs, err error) {
	if in.node, err = b.oldJobs(b.size(1000) * times); err != nil {
		return in, err
	}
	if in.work, err = b.smallRepository(); err != nil {
		return in, err
	}
	in.plugin, err = b.fixture("plugin", times, func(dir string) error {
		var hosts strings.Builder
		for i := range 10 * times {
			fmt.Fprintf(&hosts, "  - host%d.example.com\n", i)
		}
		err := write(dir+"/plugin.yaml", "name: bench\nversion: 1.0.0\ndescription: Agents that do nothing.\negress:\n"+hosts.String())
		for i := range 10 * times {
			err = errors.Join(err, write(fmt.Sprintf("%s/grants/%d/file", dir, i), ""), write(fmt.Sprintf("%s/agents/agent%d.yaml", dir, i),
				fmt.Sprintf("name: agent%d\nversion: 1.0.0\ndescription: Does nothing.\ncommand: \"true\"\nverify: \"true\"\n", i)))
		}
		j, beginErr := job.NewStore(b.node.DataDir).Begin(job.Start{ID: fmt.Sprint("refused", times), Command: []string{"true"}})
		if beginErr != nil {
			return beginErr
		}
		for i := range 50 * times {
			err = errors.Join(err, egress.AppendLog(j.Dir(), egress.Refusal{Host: fmt.Sprintf("host%d.example.com", i), Port: 443, Reason: egress.NotListed, Count: 1}))
		}
		return errors.Join(err, j.End(job.Outcome{}))
	})
	for i := range 10 * times {
		in.grants = append(in.grants, "--read", fmt.Sprintf("%s/grants/%d", in.plugin, i))
	}
	in.agent, in.sessions = in.plugin+"/agents/agent0.yaml", times
	return in, err
}

func (b *bench) commands() error {
	const small, tenfold contender = "small", "tenfold"
	usual, usualErr := b.inputs(1)
	more, err := b.inputs(10)
	if err := errors.Join(usualErr, err); err != nil {
		return err
	}
	node, err := session.Open(session.Options{DataDir: b.node.DataDir, Program: b.node.Program})
	if err != nil {
		return err
	}
	t := b.table("Other commands", "From start to exit, on the input named and on ten times as much.", small, tenfold)
	add := func(name string, trial func(inputs) measure.Trial) {
		t.add(name, measure.Seconds, measure.Interleave(b.ctx, b.rounds(7), []measure.Trial{trial(usual), trial(more)}))
	}
	host := b.host(usual.work)
	oz0 := func(n measure.Node) measure.Launcher { return host.Under(b.prefix+"/bin/oz0", "--data-dir", n.DataDir) }
	add("`sandbox check`, 1,000 old jobs", func(in inputs) measure.Trial { return in.node.CLI(host).Wall("sandbox", "check") })
	add("`plugin lint`, 10 agents", func(in inputs) measure.Trial { return oz0(b.node).Wall("plugin", "lint", in.plugin) })
	add("`egress learn`, 50 hosts", func(in inputs) measure.Trial {
		return oz0(b.node).Wall("egress", "learn", fmt.Sprint("refused", in.sessions))
	})
	add("`job ls`, 1,000 jobs", func(in inputs) measure.Trial { return oz0(in.node).Wall("job", "ls") })
	add("`oz0 run` with verify, 10 agents and hosts", func(in inputs) measure.Trial { return oz0(b.node).Wall("run", in.agent, "--workdir", in.work) })
	for _, tier := range []tiers.Name{tiers.Bwrap, tiers.GVisor} {
		add(fmt.Sprintf("`oci run` on %s, 10 further mounts", tier), func(in inputs) measure.Trial { return b.ociRun(host, tier, in) })
		add(fmt.Sprintf("Go API on %s, 1 session", tier), func(in inputs) measure.Trial {
			return measure.Timed(func(ctx context.Context) error { return runSessions(ctx, node, tier, in) })
		})
	}
	return nil
}

func (b *bench) ociRun(host measure.Launcher, tier tiers.Name, in inputs) measure.Trial {
	cli, bundle := b.node.CLI(host), b.dir+"/bundle"
	return func(ctx context.Context) (float64, error) {
		if err := os.RemoveAll(bundle); err != nil {
			return 0, err
		}
		if _, err := cli.Under("sandbox", "bundle", bundle, "--tier", string(tier)).Under(in.grants...).Wall("--", nothing)(ctx); err != nil {
			return 0, err
		}
		return cli.Wall("oci", "--tier", string(tier), "--root", b.dir+"/containers", "run", "--bundle", bundle, container())(ctx)
	}
}

func runSessions(ctx context.Context, node *session.Node, tier tiers.Name, in inputs) error {
	for range in.sessions {
		s, err := node.Start(ctx, session.Config{Tier: tier, Workdir: in.work, Command: []string{nothing}})
		if err != nil {
			return err
		}
		if result, err := s.Wait(ctx); err != nil || result.Code != 0 {
			return errors.Join(fmt.Errorf("exit %d", result.Code), err)
		}
	}
	return nil
}
