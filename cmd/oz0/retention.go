package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"oz0/cmd/internal/cli"
	"oz0/runtime/agent"
	"oz0/runtime/job"
	"oz0/runtime/node"
	"oz0/runtime/text"
)

func retentionCommand(g *cli.Globals) *cobra.Command {
	return cli.Group("retention", "Say how long jobs are kept, and remove the rest", retentionKeepFor(g), retentionSweep(g))
}

func retentionKeepFor(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "keep-for AGENT PERIOD", Short: "Override an agent's keep_for, for its past jobs too", Args: cobra.ExactArgs(2),
		Long:    "Override an agent's keep_for, for its past jobs too.\nAGENT is the agent's name. PERIOD is such as 30d, 12w or 7y, or `unset` to remove the override.",
		Example: "  oz0 retention keep-for bookkeeper 7y",
	}
	cli.JSONFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		override := struct {
			Agent   string       `json:"agent"`
			KeepFor agent.Period `json:"keep_for"`
		}{Agent: args[0]}
		message := "are kept as its definition says"
		if args[1] != "unset" {
			if override.KeepFor, err = agent.ParsePeriod(args[1]); err != nil {
				return err
			}
			message = "are kept for at least " + args[1]
		}
		if err := node.SetKeepFor(g.DataDir, override.Agent, override.KeepFor); err != nil {
			return err
		}
		return report(cmd, override, nil, func(w io.Writer) error {
			_, err := fmt.Fprintln(w, "the jobs of", text.Line(override.Agent), message)
			return err
		})
	}
	return cmd
}

func retentionSweep(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{Use: "sweep", Short: "Remove the jobs whose time is up, and finish deferred erasures", Args: cobra.NoArgs}
	dryRun := cmd.Flags().Bool("dry-run", false, "only count")
	return withTenant(g, cmd, func(store *job.Store, tenant *node.Tenant, _ []string) error {
		swept, err := store.Sweep(tenant, *dryRun)
		return report(cmd, swept, err, func(w io.Writer) error {
			format := "removed %s, erased %d, kept %d\n"
			if *dryRun {
				format = "would remove %s, erase %d and keep %d\n"
			}
			_, err := fmt.Fprintf(w, format, count(swept.Removed, "job"), swept.Erased, swept.Kept)
			return err
		})
	})
}
