package main

import (
	"errors"
	"fmt"
	"time"

	"oz0/conformance/measure"
)

// nothing is the command whose time is all overhead.
const nothing = "/bin/true"

func (b *bench) start() error {
	dir, err := b.smallRepository()
	if err != nil {
		return err
	}
	r := b.table("Cold start", "From start to exit of `true` in a new sandbox. Codex is shown as npm installs it, and without that Node wrapper.",
		noSandbox, oursBwrap, oursGVisor, codex, codexNative, srt, bareBwrap, bareRunsc,
	).measure("cold start", measure.Seconds, 21, func(c contender) measure.Trial { return b.launcher(c, setting{dir: dir}).Wall(nothing) })
	r.faster(oursBwrap, codex, 2)
	r.faster(oursBwrap, codexNative, 2)
	r.faster(oursGVisor, srt, 3)
	r.faster(oursGVisor, bareRunsc, 1)
	return nil
}

// live is a set of idle sandboxes, with the launchers of commands in them.
type live struct {
	idle map[contender]*measure.Idle
	in   map[contender]measure.Launcher
}

// withLive calls use while each contender has an idle sandbox, in a repository of its own.
func (b *bench) withLive(contenders []contender, use func(live)) (err error) {
	l := live{map[contender]*measure.Idle{}, map[contender]measure.Launcher{}}
	for i, c := range contenders {
		dir, openErr := b.repository(fmt.Sprint("live", i), 100, 100, "")
		if openErr != nil {
			return openErr
		}
		if c.tier() != "" {
			l.idle[c], l.in[c], openErr = b.node.Open(b.ctx, b.host(dir), c.tier())
		} else {
			l.idle[c], openErr = b.launcher(c, setting{dir: dir}).Idle(b.ctx)
		}
		if openErr != nil {
			return fmt.Errorf("%s: %w", c, openErr)
		}
		defer func() { err = errors.Join(err, l.idle[c].Close()) }()
		if c == bareRunsc {
			l.in[c] = b.runsc(setting{dir: dir}).Under("exec", container())
		}
	}
	use(l)
	return nil
}

func (b *bench) exec() error {
	dir, err := b.smallRepository()
	if err != nil {
		return err
	}
	return b.withLive([]contender{oursBwrap, oursGVisor, bareRunsc}, func(l live) {
		r := b.table("Exec", "`true` in a live session. Codex has none, and starts a sandbox for each command.",
			noSandbox, oursBwrap, oursGVisor, codex, codexNative, bareRunsc,
		).measure("exec", measure.Seconds, 31, func(c contender) measure.Trial {
			if in := l.in[c]; in != nil {
				return in.Wall(nothing)
			}
			return b.launcher(c, setting{dir: dir}).Wall(nothing)
		})
		for _, peer := range []contender{codex, codexNative} {
			r.faster(oursBwrap, peer, 6)
			r.faster(oursGVisor, peer, 3)
		}
	})
}

func (b *bench) network() error {
	dir, err := b.smallRepository()
	if err != nil {
		return err
	}
	size := int64(b.size(500e6))
	t := b.table("Network", "One client and one loopback server for all, through a CONNECT tunnel of each proxy, with the bytes counted. "+
		"The bare runtimes have no proxy, and Codex's workspace profile has no network.", noSandbox, oursBwrap, oursGVisor, srt)
	add := func(name string, unit measure.Unit, w func(measure.Route) measure.Workload) row {
		return t.measure(name, unit, 5, func(c contender) measure.Trial {
			return b.launcher(c, setting{dir: dir}).Inside(b.node.Program, w(c.route()))
		})
	}
	for _, r := range []row{
		add("download, 500 MB", measure.Rate, func(route measure.Route) measure.Workload { return b.server.Download(route, size) }),
		add("upload, 500 MB", measure.Rate, func(route measure.Route) measure.Workload { return b.server.Upload(route, size) }),
	} {
		r.faster(oursBwrap, srt, 4)
		r.faster(oursGVisor, srt, 2)
	}
	add("new connection and one answer", measure.Seconds, b.server.Connect)
	return nil
}

func (b *bench) memory() error {
	const limit, settle = 12e6, time.Second
	all := []contender{oursBwrap, oursGVisor, codexNative, srt, bareBwrap, bareRunsc}
	t := b.table("Memory", "Proportional set size, with one sandbox running at a time. Our own processes are the supervisor and the init; "+
		"under gVisor the init is part of the runtime's memory.", all...)
	names := []string{"idle, all processes", "idle, our own", "after 10 GB, all processes", "after 10 GB, our own"}
	figures := make([][]measure.Figure, len(names))
	for _, c := range all {
		column := make([]measure.Figure, len(names))
		err := b.withLive([]contender{c}, func(l live) {
			trials := []measure.Trial{l.idle[c].Memory()}
			if c.tier() != "" {
				trials = append(trials, l.idle[c].Memory(b.node.Program, b.prefix+"/libexec/oz0/oz0-init"))
			}
			time.Sleep(settle)
			if copy(column, measure.Interleave(b.ctx, 1, trials)); c.tier() == "" {
				return
			}
			size := int64(b.size(500e6))
			for range 10 {
				for _, w := range []measure.Workload{b.server.Download(c.route(), size), b.server.Upload(c.route(), size)} {
					if _, err := l.in[c].Inside(b.node.Program, w)(b.ctx); err != nil {
						column[2].Error = err.Error()
						return
					}
				}
			}
			time.Sleep(settle)
			copy(column[2:], measure.Interleave(b.ctx, 1, trials))
		})
		if err != nil {
			return err
		}
		for i, f := range column {
			figures[i] = append(figures[i], f)
		}
	}
	var rows []row
	for i, name := range names {
		rows = append(rows, t.add(name, measure.Bytes, figures[i]))
	}
	for _, c := range []contender{oursBwrap, oursGVisor} {
		for _, r := range []row{rows[1], rows[3]} {
			r.judge(c, "-", "under 12 MB", measure.Bytes.Format(r.of(c).Median), r.of(c).Median < limit, r.of(c))
		}
		rows[3].within(c, "idle", rows[1].of(c), 20)
	}
	return nil
}
