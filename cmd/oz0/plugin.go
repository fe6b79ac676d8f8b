package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"oz0/cmd/internal/cli"
	"oz0/runtime/agent"
	"oz0/runtime/document"
	"oz0/runtime/node"
)

type lintReport struct {
	Errors   int               `json:"errors"`
	Warnings int               `json:"warnings"`
	Findings document.Findings `json:"findings"`
}

func pluginCommand(g *cli.Globals) *cobra.Command {
	lint := &cobra.Command{
		Use:   "lint PATH...",
		Short: "Check a plugin's directory, or one agent's or flow's file",
		Long: "Check a plugin's directory, or one agent's or flow's file, by the rules that run applies.\n" +
			"Exits 1 if there are errors, and 0 on warnings alone.",
		Args: cobra.MinimumNArgs(1),
	}
	asJSON := cli.JSONFlag(lint)
	lint.RunE = func(cmd *cobra.Command, paths []string) error {
		tenant, err := node.LoadTenant(g.DataDir)
		if err != nil {
			return err
		}
		all := document.Findings{}
		for _, path := range paths {
			found, err := agent.Lint(path, g.DataDir, tenant.Vocabulary())
			if err != nil {
				return err
			}
			all = append(all, found...)
		}
		report := lintReport{len(all.Only(document.Error)), len(all.Only(document.Warning)), all}
		if *asJSON {
			err = cli.JSON(cmd.OutOrStdout(), report)
		} else {
			for _, finding := range all {
				fmt.Fprintln(cmd.OutOrStdout(), finding)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "errors: %d, warnings: %d\n", report.Errors, report.Warnings)
		}
		if err == nil && report.Errors > 0 {
			return cli.Exit(1)
		}
		return err
	}
	return cli.Group("plugin", "Work with plugins and agent definitions", lint)
}
