package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"

	"oz0/cmd/internal/cli"
	"oz0/conformance"
	"oz0/runtime/text"
	"oz0/tiers"
)

func conformanceCommand(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "conformance",
		Short: "Test every guarantee on every ready tier",
		Long: `Test every guarantee on every ready tier, and print a matrix of them. Tier "none" is the control:
what a sandbox must deny has to succeed there. The suite uses only files and servers of its own.

The exit code is 1 when a case fails, a tier named with --tier is not ready, or no sandbox is.`,
		Example: "  oz0-node sandbox conformance\n  oz0-node sandbox conformance --tier gvisor --case git --junit > report.xml",
		Args:    cobra.NoArgs,
	}
	f := cmd.Flags()
	names := f.StringSlice("tier", nil, "test only this `tier`, which must be ready")
	filters := f.StringArray("case", nil, "run only the cases with this `text` in their name or guarantee")
	list := f.Bool("list", false, "list the cases, and run none")
	asJSON, asTAP, asJUnit := cli.JSONFlag(cmd), f.Bool("tap", false, "print TAP"), f.Bool("junit", false, "print JUnit XML")
	cmd.MarkFlagsMutuallyExclusive("json", "tap", "junit", "list")
	cmd.RunE = interruptible(func(ctx context.Context, out io.Writer, p *progress, _ []string) error {
		cases, err := conformance.Select(*filters)
		if err != nil {
			return err
		}
		if *list {
			table := cli.NewTable(out, "GUARANTEE", "CASE")
			for _, c := range cases {
				table.Row(string(c.Guarantee), c.Name)
			}
			return table.Flush()
		}
		n, err := g.Open()
		if err != nil {
			return err
		}
		var asked []tiers.Name
		for _, name := range *names {
			asked = append(asked, tiers.Name(name))
		}
		ready, absent, err := conformance.Ready(ctx, n, asked)
		if err != nil {
			return err
		}
		results := conformance.Run(ctx, n, ready, cases, func(done, total int, latest conformance.Result) { p.show(done, total, "testing "+string(latest.Tier)) })
		p.clear()
		switch report := conformance.NewReport(ready, absent, cases, results); {
		case ctx.Err() != nil:
			return ctx.Err()
		case *asJSON:
			return exitUnless(report.OK, cli.JSON(out, report))
		case *asTAP:
			return exitUnless(report.OK, write(out, report.TAP()))
		case *asJUnit:
			return exitUnless(report.OK, write(out, report.JUnit()))
		default:
			return exitUnless(report.OK, printConformance(out, report))
		}
	})
	return cmd
}

func write(w io.Writer, s string) error {
	_, err := io.WriteString(w, s)
	return err
}

func exitUnless(ok bool, err error) error {
	if err == nil && !ok {
		return cli.Exit(1)
	}
	return err
}

// interruptible lets a long command clean up after a signal, and gives it a line for its progress.
func interruptible(run func(ctx context.Context, out io.Writer, p *progress, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		p := &progress{terminal: isatty.IsTerminal(os.Stderr.Fd())}
		err := run(ctx, cmd.OutOrStdout(), p, args)
		if p.clear(); err != nil && ctx.Err() != nil {
			return errors.New("interrupted")
		}
		return err
	}
}

// progress is one line on a terminal, and elsewhere a line for each tenth of the work.
type progress struct {
	terminal, shown bool
	tenth           int
}

func (p *progress) show(done, total int, doing string) {
	line, tenth := fmt.Sprintf("[%d/%d] %s", done, total, doing), 10*done/total
	if p.terminal {
		fmt.Fprint(os.Stderr, "\r\x1b[K", line)
	} else if !p.shown || tenth != p.tenth {
		fmt.Fprintln(os.Stderr, line)
	}
	p.shown, p.tenth = true, tenth
}

func (p *progress) clear() {
	if p.terminal && p.shown {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
	p.shown = false
}

func printConformance(w io.Writer, r *conformance.Report) error {
	if len(r.Matrix) > 0 {
		header := []string{"GUARANTEE"}
		for _, tier := range r.Tiers {
			header = append(header, string(tier))
		}
		table := cli.NewTable(w, header...)
		for _, row := range r.Matrix {
			cells := []string{string(row.Guarantee)}
			for _, cell := range row.Cells {
				cells = append(cells, cell.String())
			}
			table.Row(cells...)
		}
		if err := table.Flush(); err != nil {
			return err
		}
	}
	var out strings.Builder
	list := func(heading string, results []conformance.Result) {
		if len(results) > 0 {
			fmt.Fprintf(&out, "\n%s:\n", heading)
		}
		for _, result := range results {
			fmt.Fprintf(&out, "  %s: %s: %s\n", result.Tier, result.Case, strings.ReplaceAll(text.Lines(strings.TrimSpace(result.Detail)), "\n", "\n      "))
		}
	}
	list("Skipped", r.With(conformance.Skip))
	list("Failed", r.With(conformance.Fail))
	for _, a := range r.Absent {
		fmt.Fprintf(&out, "\n%s is not ready: %s\n", a.Tier, text.Line(a.Why))
	}
	if len(r.Results) > 0 {
		fmt.Fprintf(&out, "\n%d passed, %d failed, %d skipped", r.Count(conformance.Pass), r.Count(conformance.Fail), r.Count(conformance.Skip))
		if open := r.Count(conformance.Open); open > 0 {
			fmt.Fprintf(&out, ", %d not enforced in the control", open)
		}
		out.WriteString("\n")
	}
	return write(w, out.String())
}
