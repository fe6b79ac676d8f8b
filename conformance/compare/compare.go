// Package compare measures this machine's tiers against no sandbox, and says which to use.
package compare

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"oz0/conformance"
	"oz0/conformance/measure"
	"oz0/runtime/session"
	"oz0/runtime/text"
	"oz0/tiers"
	"oz0/tiers/disk"
)

// Options say what to measure.
type Options struct {
	Tier  tiers.Name         // the one sandbox to measure, or empty for all
	Cases []conformance.Case // those that judge the guarantees
	Runs  int                // of each measurement, after one that is not counted
	// Workload, if it has a command, is measured in place of the built-in file, process and network work.
	Workload session.Config
	// Baseline lets that command run with no sandbox too.
	Baseline bool
	Progress func(done, total int, doing string)
}

// Kind identifies a row.
type Kind string

// The kinds of row.
const (
	Command  Kind = "command"
	Start    Kind = "start"
	Exec     Kind = "exec"
	Files    Kind = "files"
	Scratch  Kind = "tmp"
	Spawn    Kind = "process"
	Download Kind = "download"
	Upload   Kind = "upload"
	Connect  Kind = "connect"
	Memory   Kind = "memory"
)

// Row is one measurement on each tier. Tier "none" is the baseline, and comes first if it is there.
type Row struct {
	Kind    Kind         `json:"kind"`
	Name    string       `json:"name"`
	Method  string       `json:"method"`
	Unit    measure.Unit `json:"unit"`
	Entries []Entry      `json:"tiers"`
}

// Entry is one tier's figure.
type Entry struct {
	Tier tiers.Name `json:"tier"`
	measure.Figure
	// Cost is how many times worse the median is than the baseline's, if there is one.
	Cost float64 `json:"cost,omitempty"`
}

// Report is what was measured, and what follows from it.
type Report struct {
	Version     int                 `json:"version"`
	Machine     string              `json:"machine"`
	Time        time.Time           `json:"time"`
	Runs        int                 `json:"runs"`
	Advice      Advice              `json:"recommendation"`
	Rows        []Row               `json:"measurements"`
	Conformance *conformance.Report `json:"conformance"`
}

// Run measures the node's ready tiers.
func Run(ctx context.Context, node *session.Node, o Options) (*Report, error) {
	var asked []tiers.Name
	if o.Tier != "" {
		asked = []tiers.Name{o.Tier}
	}
	ready, absent, err := conformance.Ready(ctx, node, asked)
	if err != nil {
		return nil, err
	}
	// The weakest first, as they follow the baseline in every table.
	ready = slices.DeleteFunc(ready, func(t tiers.Tier) bool { return !t.Features().Has(tiers.Confinement) })
	slices.Reverse(ready)
	if len(ready) == 0 {
		problem := "there is no sandbox to compare with none"
		for _, a := range absent {
			problem += fmt.Sprintf("\n  %s: %s", a.Tier, a.Why)
		}
		return nil, errors.New(problem)
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	r := &Report{Version: 1, Time: time.Now(), Runs: o.Runs, Machine: fmt.Sprintf("%s, %s/%s, %d cores", host, runtime.GOOS, runtime.GOARCH, runtime.NumCPU())}
	m := &meter{Options: o, ctx: ctx, node: node, sandboxes: ready}
	if r.Rows, err = m.run(); err != nil {
		return nil, err
	}
	results := conformance.Run(ctx, node, ready, o.Cases, func(done, total int, _ conformance.Result) { o.Progress(done, total, "checking the guarantees") })
	r.Conformance = conformance.NewReport(ready, absent, o.Cases, results)
	r.Advice = Recommend(r)
	return r, ctx.Err()
}

// meter takes the measurements.
type meter struct {
	Options
	ctx       context.Context
	node      *session.Node
	sandboxes []tiers.Tier

	// The built-in work runs on a node of its own, which may reach the server and leaves no records behind.
	scratch measure.Node
	host    measure.Launcher
	server  measure.Server
	idle    map[tiers.Name]*measure.Idle
	in      map[tiers.Name]measure.Launcher
}

// plan is a row that is yet to be measured. Its trial is nil where it does not apply.
type plan struct {
	kind         Kind
	name, method string
	unit         measure.Unit
	trial        func(tiers.Name) measure.Trial
}

func (m *meter) run() (rows []Row, err error) {
	if m.ownCommand() { // a refusal should not wait for the measuring
		cfg := m.Workload
		cfg.Tier = m.sandboxes[len(m.sandboxes)-1].Name()
		if _, err := m.node.Choose(cfg); err != nil {
			return nil, err
		}
	}
	// Not in /tmp, which may be in memory where projects are not.
	root, err := os.MkdirTemp("/var/tmp", "oz0-compare-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, disk.RemoveTree(root)) }()
	if m.server, err = measure.Serve(); err != nil {
		return nil, err
	}
	defer m.server.Close()
	work := filepath.Join(root, "work")
	m.scratch = measure.Node{Program: m.node.Program(), DataDir: filepath.Join(root, "node")}
	m.host = measure.Host(work, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "TMPDIR=" + os.TempDir()})
	if err := errors.Join(os.Mkdir(work, 0o700), m.scratch.Borrow(m.node.DataDir(), m.server.Addr().String())); err != nil {
		return nil, err
	}
	m.idle, m.in = map[tiers.Name]*measure.Idle{}, map[tiers.Name]measure.Launcher{tiers.None: m.host}
	defer func() {
		for _, idle := range m.idle {
			_ = idle.Close() // one that ended early has shown in the figures
		}
	}()
	plans := m.plans()
	for i, p := range plans {
		m.Progress(i, len(plans), "measuring "+p.name)
		if p.kind == Memory { // no earlier: a cold start is measured with no other session in its directory
			if err := m.open(); err != nil {
				return nil, err
			}
		}
		if rows = append(rows, m.measure(p)); m.ctx.Err() != nil {
			return nil, m.ctx.Err()
		}
	}
	return rows, nil
}

func (m *meter) ownCommand() bool { return len(m.Workload.Command) > 0 }

func (m *meter) open() error {
	for _, tier := range m.sandboxes {
		idle, in, err := m.scratch.Open(m.ctx, m.host, tier.Name())
		if err != nil {
			return fmt.Errorf("%s: %w", tier.Name(), err)
		}
		m.idle[tier.Name()], m.in[tier.Name()] = idle, in
	}
	return nil
}

func (m *meter) plans() []plan {
	const size = 100e6
	nothing := []string{"/bin/sh", "-c", ":"}
	inside := func(w func(measure.Route) measure.Workload) func(tiers.Name) measure.Trial {
		return func(tier tiers.Name) measure.Trial {
			if tier == tiers.None {
				return m.host.Inside(m.scratch.Program, w(measure.Direct))
			}
			return m.in[tier].Inside(m.scratch.Program, w(measure.Tunnel))
		}
	}
	local := func(w measure.Workload) func(tiers.Name) measure.Trial {
		return inside(func(measure.Route) measure.Workload { return w })
	}
	plans := []plan{
		{Start, "cold start", "From start to exit of a shell that does nothing, in a new session.", measure.Seconds, func(tier tiers.Name) measure.Trial {
			if tier == tiers.None {
				return m.host.Wall(nothing...)
			}
			return m.scratch.Run(m.host, tier).Wall(nothing...)
		}},
		{Memory, "memory per session", "Proportional set size of an idle session, with its runtime.", measure.Bytes, func(tier tiers.Name) measure.Trial {
			if tier == tiers.None {
				return nil
			}
			return m.idle[tier].Memory()
		}},
		{Exec, "exec", "The same shell, sent into a session that is running.", measure.Seconds, func(tier tiers.Name) measure.Trial { return m.in[tier].Wall(nothing...) }},
	}
	if m.ownCommand() {
		var words []string
		for _, word := range m.Workload.Command {
			words = append(words, text.Shell(word))
		}
		return slices.Insert(plans, 0, plan{Command, "your command", "From start to exit, in a new session: " + strings.Join(words, " "), measure.Seconds, m.command})
	}
	return append(plans,
		plan{Files, "files in the workdir", "Create, rename, look up, read and remove 1,000 small files.", measure.Seconds, local(measure.Files("."))},
		plan{Scratch, "files in /tmp", "The same, where only the session looks.", measure.Seconds, local(measure.Files("$TMPDIR"))},
		plan{Spawn, "new process", "Start a shell from inside, and wait for it.", measure.Seconds, local(measure.Spawn())},
		plan{Download, "download", "100 MB from a server on loopback, through the session's proxy.", measure.Rate,
			inside(func(route measure.Route) measure.Workload { return m.server.Download(route, size) })},
		plan{Upload, "upload", "100 MB the other way.", measure.Rate,
			inside(func(route measure.Route) measure.Workload { return m.server.Upload(route, size) })},
		plan{Connect, "new connection", "Open a tunnel, and get one answer.", measure.Seconds, inside(m.server.Connect)},
	)
}

// command runs the operator's command on the operator's node. Its baseline is tier 0, which has the
// same variables and the same empty HOME, so that the caches in the real one do not count.
func (m *meter) command(tier tiers.Name) measure.Trial {
	if tier == tiers.None && !m.Baseline {
		return nil
	}
	return measure.Timed(func(ctx context.Context) error {
		var stderr measure.Tail
		cfg := m.Workload
		cfg.Tier, cfg.Stderr = tier, &stderr
		s, err := m.node.Start(ctx, cfg)
		if err != nil {
			return err
		}
		result, err := s.Wait(ctx)
		if err != nil {
			return errors.Join(err, s.Stop(ctx))
		}
		if result.Code != 0 {
			return stderr.Explain(errors.New(strings.TrimSpace(fmt.Sprintf("exit %d %s", result.Code, result.Reason))))
		}
		return nil
	})
}

func (m *meter) measure(p plan) Row {
	row := Row{Kind: p.kind, Name: p.name, Method: p.method, Unit: p.unit}
	names := []tiers.Name{tiers.None}
	for _, tier := range m.sandboxes {
		names = append(names, tier.Name())
	}
	var trials []measure.Trial
	for _, name := range names {
		trials = append(trials, p.trial(name))
	}
	figures := measure.Interleave(m.ctx, m.Runs, trials)
	for i, f := range figures {
		e := Entry{Tier: names[i], Figure: f}
		if i > 0 && f.Samples > 0 && figures[0].Samples > 0 {
			e.Cost = p.unit.Cost(f.Median, figures[0].Median)
		}
		if trials[i] != nil {
			row.Entries = append(row.Entries, e)
		}
	}
	return row
}
