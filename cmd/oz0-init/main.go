// Command oz0-init is the init inside a sandbox. oz0-node can do its job too, but this one is a
// quarter of the size and has no C library to set up, and under gVisor that shows in every start.
//
//go:debug containermaxprocs=0
//go:debug decoratemappings=0
//go:debug updatemaxprocs=0
package main

import (
	"fmt"
	"os"

	"oz0/runtime/guest"
)

func main() {
	guest.Dispatch()
	fmt.Fprintln(os.Stderr, "oz0-init: only oz0-node starts this program")
	os.Exit(2)
}
