package conformance

import (
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"oz0/runtime/guest"
)

func limitProbes() map[string]probe { return map[string]probe{"hold": holdMemory, "fork": forkMany} }

// holdMemory fills a number of MiB. With a further argument it keeps them.
func holdMemory(args []string) error {
	size, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	memory, err := syscall.Mmap(-1, 0, size<<20, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err != nil {
		return err
	}
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	fmt.Printf("holding %d MiB\n", size)
	if len(args) > 1 {
		time.Sleep(caseTime)
	}
	return nil
}

// forkMany starts up to a number of processes, and says how far it got. With a further argument it keeps them.
func forkMany(args []string) error {
	most, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	guest.SpareThreads()
	var children []int
	for err == nil && len(children) < most {
		var pid int
		if pid, err = syscall.ForkExec(Tool("sleep"), []string{"sleep", "120"}, nil); err == nil {
			children = append(children, pid)
		}
	}
	if err != nil {
		fmt.Printf("%d started, then %v\n", len(children), err)
	} else {
		fmt.Println(most, "started")
	}
	if len(args) > 1 {
		time.Sleep(caseTime)
	}
	for _, pid := range children {
		_ = syscall.Kill(pid, syscall.SIGKILL)
		_, _ = syscall.Wait4(pid, nil, 0, nil)
	}
	return nil
}
