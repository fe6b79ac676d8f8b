package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"oz0/cmd/internal/cli"
	"oz0/runtime/fleet"
	"oz0/runtime/job"
	"oz0/runtime/runner"
)

const patchUsage = "the `file` for the job's changes (default JOB.patch)"

func fleetCommand(g *cli.Globals) *cobra.Command {
	return cli.Group("fleet", "Run jobs across nodes, on Temporal", fleetWorker(g), fleetWait(g), fleetCancel(g))
}

// untilSignal ends with the first signal. A second one ends the program.
func untilSignal(cmd *cobra.Command) context.Context {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}

func connected(g *cli.Globals, cmd *cobra.Command, run func(*fleet.Fleet, []string) error) *cobra.Command {
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		f, err := fleet.Dial(cmd.Context(), g.Log)
		if err != nil {
			return err
		}
		defer f.Close()
		return run(f, args)
	}
	return cmd
}

func fleetWorker(g *cli.Globals) *cobra.Command {
	var n fleet.Node
	cmd := &cobra.Command{Use: "worker", Short: "Take the jobs that this node's sandboxes allow", Args: cobra.NoArgs}
	cmd.Flags().StringVar(&n.Name, "name", "", "the node's name in the fleet (default: its host name)")
	cmd.Flags().IntVar(&n.Jobs, "jobs", 2, "how many jobs to run at once")
	cmd.Flags().StringArrayVar(&n.AllowRepos, "allow-repo", nil, "fetch only from URLs with this `prefix` (default: any https or ssh URL)")
	return connected(g, cmd, func(f *fleet.Fleet, _ []string) (err error) {
		host, _ := os.Hostname()
		n.Name = cmp.Or(n.Name, host)
		if n.Sandboxes, err = g.Open(); err != nil {
			return err
		}
		return f.Serve(untilSignal(cmd), n)
	})
}

func fleetWait(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{Use: "wait JOB", Short: "Print a job's output, wait for its end, and exit with its code", Args: cobra.ExactArgs(1)}
	patch := cmd.Flags().String("patch", "", patchUsage)
	return connected(g, cmd, func(f *fleet.Fleet, args []string) error {
		result, err := f.Wait(cmd.Context(), args[0], os.Stdout, os.Stderr)
		return deliver(g, result, err, *patch)
	})
}

func fleetCancel(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{Use: "cancel JOB", Short: "Stop a job, or take it out of its queue", Args: cobra.ExactArgs(1)}
	return connected(g, cmd, func(f *fleet.Fleet, args []string) error { return f.Cancel(cmd.Context(), args[0]) })
}

func submit(cmd *cobra.Command, g *cli.Globals, j fleet.Job, patch string) error {
	if _, err := os.Stat(filepath.Dir(patch)); err != nil {
		return fmt.Errorf("--patch: %w", err)
	}
	if j.StaysLocal() {
		n, err := g.Open()
		if err != nil {
			return err
		}
		result, err := fleet.RunHere(untilSignal(cmd), runner.Runner{Node: n, Log: g.Log}, j)
		return deliver(g, result, err, patch)
	}
	const why = "does not travel with --fleet: the input is --repo and --rev, and the node's own files set the rest"
	if err := refuseFlags(cmd, why, "workdir", "tier", "read", "write", "env"); err != nil {
		return err
	}
	result, err := fleet.Run(untilSignal(cmd), g.DataDir, g.Log, j)
	return deliver(g, result, err, patch)
}

// deliver writes a job's patch. A file that was asked for is written even if empty, so that it is never an older job's.
func deliver(g *cli.Globals, result fleet.Result, err error, patch string) error {
	if reason := result.Outcome.Reason; err == nil && (reason == job.Timeout || reason == job.OutOfMemory || reason == job.Stopped) {
		err = fmt.Errorf("job %s: %s", result.Job, result.Outcome)
	}
	if len(result.Patch) > 0 || patch != "" && result.Job != "" {
		patch = cmp.Or(patch, result.Job+".patch")
		if writeErr := os.WriteFile(patch, result.Patch, 0o600); writeErr != nil {
			err = errors.Join(err, fmt.Errorf("%w: fetch the patch with `oz0 fleet wait %s --patch FILE`", writeErr, result.Job))
		} else if len(result.Patch) > 0 {
			g.Log.Info("the job's changes are ready for git apply", "patch", patch)
		}
	}
	return exitWith(result.Outcome, err)
}
