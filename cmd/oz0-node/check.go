package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"oz0/cmd/internal/cli"
	"oz0/runtime/session"
	"oz0/runtime/text"
)

func checkCommand(g *cli.Globals) *cobra.Command {
	return reportCommand(g, &cobra.Command{
		Use:   "check",
		Short: "Start each tier, and say which work here and how to mend the rest",
		Long:  "Start each tier and confirm that a forbidden write fails. The exit code is 1 when no sandbox works.",
	}, func(ctx context.Context, n *session.Node, _ io.Writer) (*session.Report, error) { return n.Check(ctx) })
}

func setupCommand(g *cli.Globals) *cobra.Command {
	return reportCommand(g, &cobra.Command{
		Use:   "setup",
		Short: "Give this node its own gVisor, then check",
		Long: `Give this node its own gVisor, copied from the installation or else built, and then check.
As root it also installs bubblewrap and AppArmor profiles where needed; otherwise it prints the commands.`,
	}, func(ctx context.Context, n *session.Node, progress io.Writer) (*session.Report, error) {
		return n.Setup(ctx, progress)
	})
}

func reportCommand(g *cli.Globals, cmd *cobra.Command, run func(context.Context, *session.Node, io.Writer) (*session.Report, error)) *cobra.Command {
	cmd.Args = cobra.NoArgs
	asJSON := cli.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		n, err := g.Open()
		if err != nil {
			return err
		}
		report, err := run(cmd.Context(), n, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		if *asJSON {
			err = cli.JSON(cmd.OutOrStdout(), report)
		} else {
			err = printReport(cmd.OutOrStdout(), report)
		}
		if err == nil && report.Tier == 0 {
			return cli.Exit(1)
		}
		return err
	}
	return cmd
}

func printReport(w io.Writer, report *session.Report) error {
	table := cli.NewTable(w, "TIER", "LEVEL", "STATE", "VERSION", "CAUSE", "FIX")
	for _, t := range report.Tiers {
		cause, fix := "-", "-"
		if t.Problem != nil {
			cause, fix = t.Cause, t.Fix
		}
		table.Row(string(t.Name), strconv.Itoa(t.Level), string(t.State), cmp.Or(t.Version, "-"), cause, fix)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(w, "\nThis node's tier: %d\nLabels:\n", report.Tier)
	for _, name := range slices.Sorted(maps.Keys(report.Labels)) {
		fmt.Fprintf(w, "  %s=%s\n", name, text.Line(report.Labels[name]))
	}
	fmt.Fprintf(w, "Limits on memory, processes and CPU: %s\n", possible(report.Limits))
	fmt.Fprintln(w, "Sessions with sandbox.ptrace:")
	for _, t := range report.Tiers {
		if t.State == session.Ready && t.Level > 0 {
			fmt.Fprintf(w, "  %s: %s\n", t.Name, possible(t.Ptrace))
		}
	}
	return nil
}

func possible(f session.Finding) string {
	if f.Problem == nil {
		return "possible"
	}
	return "not possible: " + text.Line(f.Error())
}
