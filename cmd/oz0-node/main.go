// Command oz0-node runs and manages this machine's sandboxes.
//
//go:debug containermaxprocs=0
//go:debug decoratemappings=0
//go:debug updatemaxprocs=0
package main

import (
	"fmt"
	"os"

	"oz0/cmd/internal/cli"
	"oz0/conformance"
	"oz0/runtime/container"
	"oz0/runtime/egress"
	"oz0/runtime/guest"
	"oz0/runtime/job"
	"oz0/runtime/protect"
	"oz0/runtime/text"
	"oz0/seatbelt"
)

func main() {
	guest.Dispatch()
	seatbelt.Dispatch()
	conformance.Dispatch()
	container.Dispatch()
	switch args := os.Args[1:]; {
	case len(args) > 0 && args[0] == protect.HookCommand:
		finish(protect.RunHook(args[1:]))
	case len(args) == 3 && args[0] == "connect": // ssh's ProxyCommand in a session
		finish(egress.Connect(os.Getenv("HTTPS_PROXY"), args[1], args[2], os.Stdin, os.Stdout))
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

func finish(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "oz0-node:", text.Lines(err.Error()))
		os.Exit(job.OwnFailure)
	}
	os.Exit(0)
}
