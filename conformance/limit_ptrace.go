package conformance

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/runtime/agent"
	"oz0/runtime/session"
	"oz0/tiers"
)

const (
	straceChild = `strace -o trace -e trace=write echo traced && grep -q 'write(1, "traced' trace`
	gdbChild    = `gdb -nx -batch -iex 'set auto-solib-add off' -ex starti -ex 'x/i $pc' -ex continue --args /bin/true 2>&1 | grep 'exited normally'`
)

func ptraceCases() []Case {
	filtered, tracers := []tiers.Feature{tiers.SyscallFilter}, []string{"strace", "gdb"}
	return []Case{
		{Name: "ptrace/off-by-default", Guarantee: Syscalls, Needs: filtered, Tools: tracers, Denial: true, Run: func(t *T) {
			t.Open().Deny(straceChild, gdbChild)
		}},
		{Name: "ptrace/own-children-only", Guarantee: Syscalls, Needs: filtered, Tools: tracers, Run: traceChildren},
		{Name: "ptrace/only-the-filter-widens", Guarantee: Syscalls, Needs: filtered, Run: onlyFilterWidens},
	}
}

// askForPtrace gives the case an agent with sandbox.ptrace. Where this host cannot allow that, the case
// ends, and the session must be refused for the reason that check gives.
func (t *T) askForPtrace() {
	file := t.Root + "/tracer.yaml"
	t.Check(os.WriteFile(file, []byte("name: tracer\nversion: 1.0.0\ndescription: Traces.\ncommand: [sh]\nsandbox: {ptrace: true}\n"), 0o644))
	var err error
	t.Config.Agent, err = agent.Load(file, t.Data)
	t.Check(err)
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); t.Has(tiers.OwnKernel) || string(scope) >= "1" {
		return
	}
	report, err := t.Node().Check(t.Ctx)
	t.Check(err)
	found := report.Tiers[0].Ptrace
	if found.State == session.Ready {
		t.Fatalf("check allows ptrace with a ptrace_scope of 0")
	}
	t.Refused("sandbox.ptrace", "ptrace_scope", found.Cause, found.Fix)
	t.RightlyRefused(found.Cause)
}

func traceChildren(t *T) {
	t.askForPtrace()
	box := t.Open()
	box.Do(straceChild)
	box.Do(gdbChild)
	for whom, script := range map[string]string{"the init": "timeout 20 strace -p 1", "a sibling": "sleep 20 & trap 'kill $!' EXIT; strace -p $!"} {
		out, _ := box.Try(script)
		t.mentions("tracing "+whom, out, "Operation not permitted")
	}
}

func onlyFilterWidens(t *T) {
	t.askForPtrace()
	bundle := func() (spec specs.Spec) {
		t.Config.Command = []string{"true"}
		t.Check(t.Node().WriteBundle(t.Root+"/bundle", t.Config))
		data, err := os.ReadFile(t.Root + "/bundle/config.json")
		t.Check(err)
		t.Check(json.Unmarshal(data, &spec))
		t.Check(os.RemoveAll(t.Root + "/bundle"))
		return spec
	}
	with := bundle()
	t.Config.Agent.Sandbox.Ptrace = false
	without := bundle()
	filter := with.Linux.Seccomp
	rules := len(filter.Syscalls)
	filter.Syscalls = slices.DeleteFunc(filter.Syscalls, func(rule specs.LinuxSyscall) bool {
		return slices.Equal(rule.Names, []string{"ptrace", "process_vm_readv", "process_vm_writev"})
	})
	if len(filter.Syscalls) != rules-1 || !reflect.DeepEqual(with, without) {
		t.Fatalf("the bundles with and without sandbox.ptrace do not differ by just the rule for three calls")
	}
}
