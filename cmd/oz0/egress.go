package main

import (
	"io"

	"github.com/spf13/cobra"

	"oz0/cmd/internal/cli"
	"oz0/runtime/egress"
	"oz0/runtime/job"
	"oz0/runtime/node"
)

func egressCommand(g *cli.Globals) *cobra.Command {
	learn := &cobra.Command{
		Use:   "learn JOB",
		Short: "Propose allowlist entries from what a job was refused",
		Long: "Propose allowlist entries from what a job was refused, as YAML to paste.\n" +
			"The session chose these hosts, so read them before you allow them.",
		Args: cobra.ExactArgs(1),
	}
	asJSON := cli.JSONFlag(learn)
	learn.RunE = func(cmd *cobra.Command, args []string) error {
		dir, err := job.NewStore(g.DataDir).Dir(args[0])
		if err != nil {
			return err
		}
		tenant, err := node.LoadTenant(g.DataDir)
		if err != nil {
			return err
		}
		refusals, err := egress.ReadLog(dir)
		if err != nil {
			return err
		}
		lesson := egress.Learn(refusals, egress.NewList(tenant.Egress...))
		if *asJSON {
			return cli.JSON(cmd.OutOrStdout(), lesson)
		}
		_, err = io.WriteString(cmd.OutOrStdout(), lesson.YAML())
		return err
	}
	return cli.Group("egress", "Work with the hosts that sessions may reach", learn)
}
