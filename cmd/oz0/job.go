package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"oz0/cmd/internal/cli"
	"oz0/runtime/job"
	"oz0/runtime/node"
)

func jobCommand(g *cli.Globals) *cobra.Command {
	return cli.Group("job", "Read the records of this node's jobs", jobList(g), jobShow(g))
}

// report prints a result as JSON or for people, and then returns the error that came with it.
func report[T any](cmd *cobra.Command, result T, err error, forPeople func(io.Writer) error) error {
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
		return errors.Join(err, cli.JSON(cmd.OutOrStdout(), result))
	}
	return errors.Join(err, forPeople(cmd.OutOrStdout()))
}

// withTenant is a command that reports, and that needs the store and the tenant's file.
func withTenant(g *cli.Globals, cmd *cobra.Command, run func(*job.Store, *node.Tenant, []string) error) *cobra.Command {
	cli.JSONFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		tenant, err := node.LoadTenant(g.DataDir)
		if err != nil {
			return err
		}
		return run(job.NewStore(g.DataDir), tenant, args)
	}
	return cmd
}

func when(t time.Time) string { return t.Local().Format(time.DateTime) }

func orDash(s string) string { return cmp.Or(s, "-") }

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

func outcomeOf(end *job.End) string {
	if end == nil {
		return "-"
	}
	return end.String()
}

func jobList(g *cli.Globals) *cobra.Command {
	var filter job.Filter
	cmd := &cobra.Command{Use: "ls", Short: "List jobs, newest first", Args: cobra.NoArgs}
	cli.JSONFlag(cmd)
	cmd.Flags().StringVar(&filter.Agent, "agent", "", "only the jobs of the agent with this name")
	cmd.Flags().StringVar((*string)(&filter.State), "state", "", "only running, succeeded, failed or lost jobs")
	cmd.Flags().IntVar(&filter.Limit, "limit", 50, "how many jobs to list, or 0 for all; the counts cover all")
	cmd.RunE = func(*cobra.Command, []string) error {
		if !slices.Contains([]job.State{"", job.StateRunning, job.StateSucceeded, job.StateFailed, job.StateLost}, filter.State) {
			return fmt.Errorf("--state %q: use running, succeeded, failed or lost", filter.State)
		}
		if filter.Limit < 0 {
			return errors.New("--limit: use a number of jobs, or 0 for all")
		}
		l, err := job.NewStore(g.DataDir).List(filter)
		return report(cmd, l, err, func(w io.Writer) error {
			table := cli.NewTable(w, "JOB", "STARTED", "STATE", "OUTCOME", "AGENT", "TIER", "PURPOSE")
			for _, j := range l.Jobs {
				table.Row(j.ID, when(j.Started), string(j.State), outcomeOf(j.End), orDash(j.Agent), orDash(j.Tier), orDash(j.Purpose))
			}
			err := table.Flush()
			fmt.Fprintf(w, "\n%d of %s shown; %d of %s named no purpose\n", len(l.Jobs), count(l.Total, "job"), l.StartsWithoutPurpose, count(l.Starts, "start"))
			return err
		})
	}
	return cmd
}

func jobShow(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{Use: "show JOB", Short: "Show a job's record", Args: cobra.ExactArgs(1)}
	return withTenant(g, cmd, func(store *job.Store, tenant *node.Tenant, args []string) error {
		d, err := store.Show(args[0], tenant)
		if err != nil {
			return err
		}
		return report(cmd, d, nil, func(w io.Writer) error { return printDetails(w, d) })
	})
}

func printDetails(w io.Writer, d *job.Details) error {
	table := cli.NewTable(w, "job", d.ID)
	row := func(name, value string) {
		if value != "" {
			table.Row(name, value)
		}
	}
	row("state", string(d.State))
	if d.Agent != nil {
		row("agent", strings.TrimSpace(d.Agent.Name+" "+d.Agent.Version))
	}
	row("subject", d.Subject)
	row("handed off by", d.From)
	if d.Origin != nil {
		row("started on", d.Origin.Name)
	}
	row("directory", d.Dir)
	row("kept until", when(d.KeptUntil))
	if d.Erasure {
		row("erasure", "requested, and due when the job may go")
	}
	for _, decision := range d.Decisions {
		row("decision", decision.ID+", "+count(len(decision.Contests), "contest"))
	}
	for _, run := range d.Runs {
		table.Row("", "")
		row("run "+strconv.Itoa(run.Number), when(run.Started))
		row("  command", run.Command)
		row("  workdir", run.Workdir)
		row("  tier", run.Tier)
		row("  purpose", run.Purpose)
		for _, e := range d.Events[run.Number] {
			row("  "+string(e.Class), describeEvent(e))
		}
		if run.End != nil {
			row("  ended", when(run.End.Time)+", "+run.End.String())
		}
	}
	return table.Flush()
}

func describeEvent(e job.Event) string {
	parts := slices.DeleteFunc([]string{e.Name, e.Detail, e.Digest}, func(s string) bool { return s == "" })
	if e.Claimed {
		return "(claimed) " + strings.Join(parts, ": ")
	}
	return strings.Join(parts, ": ")
}
