// Command oz0-node runs and manages this machine's sandboxes. It is also the init inside each of them.
package main

import (
	"fmt"
	"os"

	"oz0/cmd/internal/cli"
	"oz0/conformance"
	"oz0/runtime/container"
	"oz0/runtime/guest"
	"oz0/runtime/protect"
	"oz0/seatbelt"
)

func main() {
	guest.Dispatch()
	seatbelt.Dispatch()
	conformance.Dispatch()
	container.Dispatch()
	if len(os.Args) > 1 && os.Args[1] == protect.HookCommand {
		if err := protect.RunHook(os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, "oz0-node:", err)
			os.Exit(cli.Refused)
		}
		return
	}
	root, g := cli.Root("oz0-node", "Run and manage this machine's sandboxes")
	g.Program, _ = os.Executable()
	root.AddCommand(cli.Group("sandbox", "Run commands in a sandbox, and set up and check the tiers",
		setupCommand(g), checkCommand(g), runCommand(g), bundleCommand(g), execCommand(g), lsCommand(g), stopCommand(g),
		conformanceCommand(g), compareCommand(g),
	))
	root.AddCommand(ociCommand(g))
	cli.Main(root)
}
