package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"oz0/cmd/internal/cli"
	"oz0/runtime/agent"
	"oz0/runtime/fleet"
	"oz0/runtime/job"
	"oz0/runtime/runner"
)

func runCommand(g *cli.Globals) *cobra.Command {
	var (
		j           fleet.Job
		from, patch string
		onFleet     bool
	)
	cmd := &cobra.Command{
		Use: "run AGENT_FILE [flags] [-- ARGS...]", Short: "Run an agent in a sandbox, and then its verify script",
		Example: "  oz0 run agents/fixer.yaml -- \"make the tests pass\"\n  oz0 run agents/fixer.yaml --fleet --repo https://git.example.com/team/app.git -- \"make the tests pass\"",
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash != 1 && (dash >= 0 || len(args) != 1) {
				return errors.New("name one agent's file, and put the job's arguments after --; see `oz0 run --help`")
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&j.Workdir, "workdir", "", "where the agent works (default: the current directory)")
	flags.StringVar(&j.JobID, "job", "", "name the job, or run an earlier one again with its HOME")
	flags.StringVar(&j.Purpose, "purpose", "", "what the job is for: one of the agent's purposes")
	flags.StringVar(&j.Subject, "subject", "", "the person that the job is about")
	flags.StringVar(&from, "from", "", "the job that hands off to this one")
	flags.BoolVar(&j.OutsideEvent, "outside-event", false, "an outside event started this job, so it needs tier 1")
	flags.DurationVar(&j.Timeout, "timeout", 0, "end a session after this long, such as 10m")
	flags.StringVar((*string)(&j.Tier), "tier", "auto", "auto, gvisor, bwrap, seatbelt or none")
	flags.StringArrayVar(&j.Read, "read", nil, "let the job read this `path`")
	flags.StringArrayVar(&j.Write, "write", nil, "let the job write this `path`")
	flags.StringArrayVar(&j.Env, "env", nil, "pass a variable, as `NAME[=VALUE]`")
	flags.BoolVar(&onFleet, "fleet", false, "run on a node of the fleet")
	flags.StringVar(&j.Source.URL, "repo", "", "with --fleet: the git `URL` of the job's input")
	flags.StringVar(&j.Source.Revision, "rev", "", "with --fleet: a branch, a tag or a whole commit ID (default HEAD)")
	flags.StringVar(&patch, "patch", "", "with --fleet: "+patchUsage)
	flags.IntVar(&j.Retries, "retries", 0, "with --fleet: how often to start again if the node is lost")
	flags.DurationVar(&j.LostAfter, "lost-after", time.Minute, "with --fleet: how long a node may be silent")

	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		if j.Agent, err = agent.Load(args[0], g.DataDir); err != nil {
			return err
		}
		if err := checkRunFlags(cmd, j.Timeout); err != nil {
			return err
		}
		if flags.Changed("from") {
			switch record, err := job.NewStore(g.DataDir).Read(from); {
			case err == nil:
				j.From = record.HandOff()
			case onFleet && errors.Is(err, job.ErrNotFound):
				j.FromID = from
			default:
				return fmt.Errorf("--from: %w", err)
			}
		}
		j.Args, j.Stdout, j.Stderr = args[1:], os.Stdout, os.Stderr
		if onFleet && (!j.StaysLocal() || j.Workdir == "" || j.FromID != "") {
			return submit(cmd, g, j, patch)
		}
		if err := refuseFlags(cmd, "needs --fleet, without --workdir", "repo", "rev", "patch", "retries", "lost-after"); err != nil {
			return err
		}
		return runHere(cmd, g, j.Request)
	}
	return cmd
}

func runHere(cmd *cobra.Command, g *cli.Globals, req runner.Request) error {
	n, err := g.Open()
	if err != nil {
		return err
	}
	// What is piped into a decision is one of its inputs, so it has to pass through the runner.
	if stdin, err := os.Stdin.Stat(); err == nil && stdin.Mode()&os.ModeCharDevice == 0 && req.Agent.DecidesAboutSubject {
		req.Stdin = os.Stdin
		return exitWith(runner.Runner{Node: n, Log: g.Log}.Run(untilSignal(cmd), req))
	}
	return exitWith(runner.Runner{Node: n, Log: g.Log, Attend: cli.Foreground}.Run(cmd.Context(), req))
}

// checkRunFlags catches an unset shell variable, which would otherwise run the job with less on record.
func checkRunFlags(cmd *cobra.Command, timeout time.Duration) error {
	for _, name := range []string{"workdir", "job", "purpose", "subject", "repo", "rev"} {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty: give it a value, or leave it out", name)
		}
	}
	if timeout < 0 {
		return errors.New("--timeout is negative: use a time such as 10m")
	}
	return nil
}

func refuseFlags(cmd *cobra.Command, why string, names ...string) error {
	for _, name := range names {
		if cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s %s", name, why)
		}
	}
	return nil
}

// failure is an error that ends the program with a job's exit code.
type failure struct {
	error
	code int
}

func (f failure) ExitStatus() int { return f.code }
func (f failure) Unwrap() error   { return f.error }

func exitWith(outcome job.Outcome, err error) error {
	switch {
	case err != nil && outcome.Code != 0:
		return failure{err, outcome.Code}
	case err != nil:
		return err
	case outcome.Code != 0:
		return cli.Exit(outcome.Code)
	}
	return nil
}
