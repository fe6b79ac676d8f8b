package main

import (
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"oz0/cmd/internal/cli"
	"oz0/runtime/job"
	"oz0/runtime/node"
	"oz0/runtime/text"
)

func subjectCommand(g *cli.Globals) *cobra.Command {
	return cli.Group("subject", "Answer a person's requests about their data on this node",
		subjectDecisions(g), subjectBundle(g), subjectContest(g), subjectErase(g))
}

func subjectDecisions(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{Use: "decisions SUBJECT", Short: "List the decision records about a person", Args: cobra.ExactArgs(1)}
	cli.JSONFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		decisions, err := job.NewStore(g.DataDir).Decisions(args[0])
		if err != nil && len(decisions) == 0 {
			return err
		}
		return report(cmd, decisions, err, func(w io.Writer) error {
			table := cli.NewTable(w, "DECISION", "CLOSED", "AGENT", "PURPOSE", "OUTCOME", "CONTESTS", "CLAIMED OUTCOME")
			for _, d := range decisions {
				claimed := "-"
				if d.ClaimedOutcome != nil {
					claimed = d.ClaimedOutcome.Name
				}
				table.Row(d.ID, when(d.Outcome.Time), d.Agent.Name, orDash(d.Purpose), d.Outcome.String(), strconv.Itoa(len(d.Contests)), claimed)
			}
			return table.Flush()
		})
	}
	return cmd
}

func subjectBundle(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "bundle SUBJECT", Short: "Print every record about a person as one JSON document", Args: cobra.ExactArgs(1),
		Example: "  oz0 subject bundle customer:4711 > records.json",
	}
	return withTenant(g, cmd, func(store *job.Store, tenant *node.Tenant, args []string) error {
		return store.Bundle(cmd.OutOrStdout(), args[0], tenant)
	})
}

func subjectContest(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{Use: "contest SUBJECT", Short: "Record that a person disputes a decision", Args: cobra.ExactArgs(1)}
	cli.JSONFlag(cmd)
	decision := cmd.Flags().String("decision", "", "the decision's ID, if there is more than one")
	reason := cmd.Flags().String("reason", "", "what the person says is wrong")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		id, err := job.NewStore(g.DataDir).Contest(args[0], *decision, *reason)
		if err != nil {
			return err
		}
		return report(cmd, map[string]string{"contested": id}, nil, func(w io.Writer) error {
			_, err := fmt.Fprintf(w, "decision %s is on record as contested\n", text.Line(id))
			return err
		})
	}
	return cmd
}

func subjectErase(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{Use: "erase SUBJECT", Short: "Erase the jobs about a person, now or when their period ends", Args: cobra.ExactArgs(1)}
	return withTenant(g, cmd, func(store *job.Store, tenant *node.Tenant, args []string) error {
		if err := job.CheckSubject(args[0]); err != nil {
			return err
		}
		erasure, err := store.Erase(args[0], tenant)
		return report(cmd, erasure, err, func(w io.Writer) error {
			for _, d := range erasure.Deferred {
				fmt.Fprintf(w, "deferred %s of %s until %s, under its keep_for\n", count(d.Jobs, "job"), text.Line(d.Agent), when(d.Until))
			}
			if erasure.Running > 0 {
				fmt.Fprintf(w, "deferred %s until the first sweep after the run ends\n", count(erasure.Running, "running job"))
			}
			_, err := fmt.Fprintln(w, "erased", count(erasure.Erased, "job"))
			return err
		})
	})
}
