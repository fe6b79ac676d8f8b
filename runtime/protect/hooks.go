package protect

import (
	"os"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// HookCommand is the first argument of a program that should hand the rest to RunHook.
const HookCommand = "stand-ins"

// NeedsStandIn reports whether the entry is absent, or there only while some session runs.
func (e Entry) NeedsStandIn() bool {
	info, err := os.Lstat(e.Path)
	return err != nil || isStandIn(info)
}

// AddStandInHooks protects absent paths in a bundle that another runtime will run. A mount would
// have that runtime leave an empty file behind, and an empty .git/commondir breaks git.
func AddStandInHooks(spec *specs.Spec, program string, absent []Entry) {
	if len(absent) == 0 {
		return
	}
	var list []string
	for _, e := range absent {
		list = append(list, strconv.Itoa(int(e.form)), e.Path)
		spec.Linux.ReadonlyPaths = append(spec.Linux.ReadonlyPaths, e.Path)
	}
	hook := func(verb string) []specs.Hook {
		return []specs.Hook{{Path: program, Args: append([]string{program, HookCommand, verb}, list...)}}
	}
	spec.Hooks = &specs.Hooks{CreateRuntime: hook("make"), Poststop: hook("remove")}
}
