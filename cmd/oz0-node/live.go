package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"oz0/cmd/internal/cli"
	"oz0/runtime/session"
)

func attach(g *cli.Globals, id string) (*session.Remote, error) {
	n, err := g.Open()
	if err != nil {
		return nil, err
	}
	return n.Attach(id)
}

func execCommand(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec JOB [flags] -- COMMAND...",
		Short: "Run another command in a job's running session",
	}
	env := cmd.Flags().StringArray("env", nil, "set `NAME=VALUE`, or pass NAME on")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) < 2 || cmd.ArgsLenAtDash() == 0 {
			return errors.New("name a job and a command: oz0-node sandbox exec JOB -- COMMAND")
		}
		remote, err := attach(g, args[0])
		if err != nil {
			return err
		}
		return cli.ExitWith(cli.ForegroundExec(cmd.Context(), remote, session.Command{Args: args[1:], Env: *env}))
	}
	return cmd
}

func stopCommand(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop JOB",
		Short: "End a job's session: SIGTERM, a wait, then SIGKILL",
		Args:  cobra.ExactArgs(1),
	}
	grace := cmd.Flags().Duration("grace", session.StopGrace, "the `time` between SIGTERM and SIGKILL")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		remote, err := attach(g, args[0])
		if err != nil {
			return err
		}
		return remote.Stop(cmd.Context(), *grace)
	}
	return cmd
}

func lsCommand(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List the running sessions", Args: cobra.NoArgs}
	asJSON := cli.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		n, err := g.Open()
		if err != nil {
			return err
		}
		sessions, err := n.List(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return cli.JSON(cmd.OutOrStdout(), sessions)
		}
		table := cli.NewTable(cmd.OutOrStdout(), "JOB", "TIER", "AGE", "MEMORY", "REFUSALS", "COMMAND")
		for _, s := range sessions {
			if s.Tier == "" {
				table.Row(s.Job, "-", "-", "-", "-", "(suspended)")
				continue
			}
			table.Row(s.Job, string(s.Tier), time.Since(s.Started).Round(time.Second).String(),
				fmt.Sprintf("%.1f MiB", float64(s.Memory)/(1<<20)), strconv.Itoa(s.Refusals), fmt.Sprintf("%.60s", strings.Join(s.Command, " ")))
		}
		return table.Flush()
	}
	return cmd
}
