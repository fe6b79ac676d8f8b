package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"oz0/cmd/internal/cli"
	"oz0/conformance"
	"oz0/conformance/compare"
	"oz0/runtime/text"
	"oz0/tiers"
)

func compareCommand(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "compare [flags] [-- COMMAND...]",
		Short: "Measure the tiers on this machine, and say which to use",
		Long: `Test each ready tier's guarantees, measure what it costs against no sandbox, and recommend one.

With a COMMAND, that is measured in place of the built-in work, and run's flags apply to it. It is run
several times in each tier, and as many times WITH NO SANDBOX unless you pass --no-baseline.

The exit code is 1 when no tier can be recommended.`,
		Example: "  oz0-node sandbox compare --html tiers.html\n  oz0-node sandbox compare --egress registry.example.com -- make test",
	}
	f := cmd.Flags()
	config := sessionFlags(cmd, g)
	var forCommand []string
	noBaseline := f.Bool("no-baseline", false, "never run COMMAND without a sandbox")
	f.VisitAll(func(flag *pflag.Flag) { forCommand = append(forCommand, flag.Name) })
	f.Lookup("tier").Usage = "measure only this `tier` against no sandbox"
	asJSON := cli.JSONFlag(cmd)
	htmlPath := f.String("html", "", "also write a page with charts to this `file`")
	runs := f.Int("runs", 5, "count this `number` of runs of each measurement, after one to warm up")
	speedOnly := f.Bool("speed-only", false, "do not test the guarantees, which takes most of the time")
	cmd.RunE = interruptible(func(ctx context.Context, out io.Writer, p *progress, args []string) error {
		switch stray := slices.IndexFunc(forCommand, func(name string) bool { return name != "tier" && f.Changed(name) }); {
		case len(args) > 0 && cmd.ArgsLenAtDash() != 0:
			return fmt.Errorf("%q comes before --; put the command to measure after it", args[0])
		case len(args) == 0 && stray >= 0:
			return fmt.Errorf("--%s applies to a command of your own; put one after --", forCommand[stray])
		case *runs < 1 || *runs > 1000:
			return fmt.Errorf("--runs is %d; give a number from 1 to 1000", *runs)
		}
		cfg, err := config(args)
		if err != nil {
			return err
		}
		o := compare.Options{Runs: *runs, Workload: cfg, Baseline: !*noBaseline, Progress: p.show}
		if cfg.Tier != tiers.Auto {
			o.Tier = cfg.Tier
		}
		if !*speedOnly {
			o.Cases = conformance.Cases()
		}
		n, err := g.Open()
		if err != nil {
			return err
		}
		var page *os.File
		if f.Changed("html") {
			// Opened now, so that a bad path fails at once and the command cannot put a link in its place.
			if page, err = os.OpenFile(*htmlPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666); err != nil {
				return fmt.Errorf("--html: %w", err)
			}
			defer page.Close()
		}
		if len(args) > 0 {
			unconfined := fmt.Sprintf("and %d times with no sandbox, where it can do all that you can (--no-baseline leaves those out)", *runs+1)
			if *noBaseline {
				unconfined = "and never without a sandbox"
			}
			fmt.Fprintf(os.Stderr, "Your command runs %d times in each tier, %s.\n", *runs+1, unconfined)
		}
		report, err := compare.Run(ctx, n, o)
		if p.clear(); err != nil {
			return err
		}
		if *asJSON {
			err = cli.JSON(out, report)
		} else {
			err = printComparison(out, report)
		}
		if page != nil {
			_ = page.Truncate(0) // a pipe cannot be, and need not
			err = errors.Join(err, write(page, report.HTML()), page.Close())
		}
		return exitUnless(report.Advice.Tier != "", err)
	})
	return cmd
}

func printComparison(w io.Writer, r *compare.Report) error {
	if err := printConformance(w, r.Conformance); err != nil {
		return err
	}
	if len(r.Conformance.Matrix)+len(r.Conformance.Absent) > 0 {
		fmt.Fprintln(w)
	}
	var failures strings.Builder
	table := cli.NewTable(w, "COST", "TIER", "MEDIAN", "OVERHEAD", "")
	for _, row := range r.Rows {
		name := row.Name
		for _, e := range row.Entries {
			if e.Samples == 0 {
				table.Row(name, e.Label(), "failed", "", "")
				fmt.Fprintf(&failures, "%s, %s: %s\n", row.Name, e.Label(), text.Line(e.Error))
			} else {
				table.Row(name, e.Label(), row.Unit.Format(e.Median), row.Overhead(e), bar(row.Share(e)))
			}
			name = ""
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if len(r.Conformance.Matrix) == 0 {
		failures.WriteString("The guarantees were not tested.\n")
	}
	return write(w, "\n"+failures.String()+text.Line(r.Advice.Text)+"\n")
}

// bar is at most 20 columns wide, in eighths of one.
func bar(share float64) string {
	eighths := max(int(math.Round(share*20*8)), 1)
	return strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
}
