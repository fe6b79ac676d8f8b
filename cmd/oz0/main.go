// Command oz0 runs agents and manages their definitions and records.
package main

import "oz0/cmd/internal/cli"

func main() {
	root, g := cli.Root("oz0", "Run agents in a sandbox, and manage their definitions and records")
	root.AddCommand(runCommand(g), pluginCommand(g), egressCommand(g), jobCommand(g), retentionCommand(g), subjectCommand(g), fleetCommand(g))
	cli.Main(root)
}
