package conformance

import (
	"fmt"
	"maps"
	"os"

	"oz0/conformance/measure"
)

// A probe does in a session what a shell cannot. It is part of oz0-node, so that the suite needs no compiler.
type probe func(args []string) error

func probes() map[string]probe {
	all := map[string]probe{
		"rename":      func(args []string) error { return os.Rename(args[0], args[1]) }, // mv would copy instead
		measure.Probe: measure.Work,
	}
	for _, more := range []map[string]probe{isolationProbes(), syscallProbes(), streamProbes(), networkProbes(), terminalProbes(), limitProbes()} {
		maps.Copy(all, more)
	}
	return all
}

// Dispatch takes over the process if it was started as `probe NAME ARGS...`.
func Dispatch() {
	if len(os.Args) < 3 || os.Args[1] != "probe" {
		return
	}
	run, ok := probes()[os.Args[2]]
	if !ok {
		fmt.Fprintf(os.Stderr, "there is no probe %q\n", os.Args[2])
		os.Exit(2)
	}
	if err := run(os.Args[3:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}
