package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"oz0/cmd/internal/cli"
	"oz0/runtime/agent"
	"oz0/runtime/node"
	"oz0/runtime/session"
	"oz0/runtime/trim"
)

// sessionFlags adds the flags that describe a session, and returns what turns them into a Config.
func sessionFlags(cmd *cobra.Command, g *cli.Globals) func(command []string) (session.Config, error) {
	var cfg session.Config
	var agentFile, memory string
	var publish []string
	f := cmd.Flags()
	f.StringVar(&agentFile, "agent", "", "take the sandbox fields and the allowlist from this agent `file`")
	f.StringVar((*string)(&cfg.Tier), "tier", "auto", "the `tier`: auto, gvisor, bwrap, seatbelt or none")
	f.StringVar(&cfg.Workdir, "workdir", "", "the writable working `directory` (default: the current one)")
	f.StringVar(&cfg.JobID, "job", "", "the job's `ID`, which keeps its HOME between runs")
	f.StringArrayVar(&cfg.Egress, "egress", nil, "allow this `entry`: host, *.host or an address, with an optional :port; !entry denies")
	f.StringArrayVar(&cfg.Read, "read", nil, "also let the session read this `path`")
	f.StringArrayVar(&cfg.Write, "write", nil, "also let the session write this `path`")
	f.StringArrayVar(&cfg.Env, "env", nil, "set `NAME=VALUE`, or pass NAME on")
	f.StringArrayVar(&cfg.Protect, "protect", nil, "keep this `path` below the working directory read-only")
	f.StringArrayVar(&cfg.Unprotect, "unprotect", nil, "let the session write this protected default `path`")
	f.StringArrayVar(&publish, "publish", nil, "expose a session's port on the host's loopback: `PORT` or HOST_PORT:SESSION_PORT")
	f.StringVar(&memory, "memory", "", "limit memory to this `size`, such as 2g")
	f.Int64Var(&cfg.Limits.Pids, "pids", 0, "limit processes and threads to this `number`")
	f.Float64Var(&cfg.Limits.CPUs, "cpus", 0, "limit CPU time to this `number` of cores")
	f.DurationVar(&cfg.Timeout, "timeout", 0, "end the session after this `time`, such as 10m")
	_ = cmd.RegisterFlagCompletionFunc("tier", cobra.FixedCompletions([]string{"auto", "gvisor", "bwrap", "seatbelt", "none"}, cobra.ShellCompDirectiveNoFileComp))
	return func(command []string) (_ session.Config, err error) {
		cfg.Command = command
		if f.Changed("agent") {
			if cfg.Agent, err = agent.Load(agentFile, g.DataDir); err != nil {
				return cfg, err
			}
		}
		if f.Changed("memory") {
			if cfg.Limits.Memory, err = node.ParseSize(memory); err != nil {
				return cfg, fmt.Errorf("--memory: %w", err)
			}
		}
		for _, name := range []string{"pids", "cpus"} {
			if f.Changed(name) && f.Lookup(name).Value.String() == "0" {
				return cfg, fmt.Errorf("--%s is 0; give a positive number, or leave it out", name)
			}
		}
		for _, text := range publish {
			port, err := session.ParsePort(text)
			if err != nil {
				return cfg, err
			}
			cfg.Publish = append(cfg.Publish, port)
		}
		return cfg, nil
	}
}

func runCommand(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a command in a new sandbox",
		Long: `Run a command in a new sandbox. It can write the working directory, a private HOME and /tmp,
and reach the hosts that are allowed.

The exit code is the command's, or 128+n for signal n. 124 is a timeout, 125 a refusal or failure
of the node, 126 a command that cannot be run and 127 one that is not found.`,
		Example: "  oz0-node sandbox run -- make test\n  oz0-node sandbox run --tier bwrap --egress api.example.com -- ./agent.sh",
	}
	cmd.Flags().SetInterspersed(false)
	config := sessionFlags(cmd, g)
	detach := cmd.Flags().Bool("detach", false, "print the job's ID once the session is ready, and leave it running")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *detach && !isDetached() {
			return startDetached()
		}
		cfg, err := config(args)
		if err != nil {
			return err
		}
		n, err := g.Open()
		if err != nil {
			return err
		}
		trim.Enable()
		if *detach {
			return runDetached(cmd.Context(), n, cfg)
		}
		return cli.ExitWith(cli.Foreground(cmd.Context(), n, cfg))
	}
	return cmd
}

func bundleCommand(g *cli.Globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bundle DIR [flags] -- COMMAND...",
		Short: "Write the OCI bundle that run would start",
	}
	config := sessionFlags(cmd, g)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || cmd.ArgsLenAtDash() == 0 {
			return errors.New("name a directory for the bundle, before --")
		}
		cfg, err := config(args[1:])
		if err != nil {
			return err
		}
		n, err := g.Open()
		if err != nil {
			return err
		}
		return n.WriteBundle(args[0], cfg)
	}
	return cmd
}
