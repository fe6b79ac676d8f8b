package bwrap

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/bpf"
	"gvisor.dev/gvisor/pkg/seccomp"

	"oz0/tiers"
)

// compilerVersion is part of a cached filter's name. Raise it when Compile's output changes.
const compilerVersion = 1

// Compile turns a profile into a BPF program for this machine's ABI. As in runsc, the first rule
// that matches decides, and names that this ABI lacks are passed over.
func Compile(profile *specs.LinuxSeccomp) ([]bpf.Instruction, error) {
	table, err := arch.GetInfo("")
	if err != nil {
		return nil, err
	}
	program := &seccomp.Program{Options: seccomp.ProgramOptions{BadArchAction: seccomp.KillProcess}}
	if program.Options.DefaultAction, err = action(profile.DefaultAction, profile.DefaultErrnoRet); err != nil {
		return nil, err
	}
	for _, call := range profile.Syscalls {
		set := seccomp.RuleSet{Rules: seccomp.NewSyscallRules()}
		if set.Action, err = action(call.Action, call.ErrnoRet); err != nil {
			return nil, err
		}
		rule, err := conditions(call.Args)
		if err != nil {
			return nil, err
		}
		for _, name := range call.Names {
			if number, ok := table.SyscallNames[name]; ok {
				set.Rules.Add(uintptr(number), rule)
			}
		}
		program.RuleSets = append(program.RuleSets, set)
	}
	body, _, err := program.Build()
	if err != nil {
		return nil, err
	}
	newest := 0
	for number := range table.SyscallNumbers {
		if number < 512 { // x32's own numbers start there
			newest = max(newest, number)
		}
	}
	// Calls newer than the table, and all of x32's, fail as on a kernel that lacks them.
	return append([]bpf.Instruction{
		bpf.Stmt(bpf.Ld|bpf.Abs|bpf.W, 0),
		bpf.Jump(bpf.Jmp|bpf.Jgt|bpf.K, uint32(newest), 0, 1),
		bpf.Stmt(bpf.Ret|bpf.K, uint32(linux.SECCOMP_RET_ERRNO.WithReturnCode(uint16(unix.ENOSYS)))),
	}, body...), nil
}

func action(name specs.LinuxSeccompAction, errno *uint) (seccomp.Action, error) {
	code := uint16(unix.EPERM)
	if errno != nil {
		code = uint16(*errno)
	}
	switch name {
	case specs.ActAllow:
		return seccomp.Allow, nil
	case specs.ActErrno:
		return seccomp.ReturnError.Code(code), nil
	case specs.ActTrace:
		return seccomp.Trace.Code(code), nil
	case specs.ActKill, specs.ActKillThread:
		return seccomp.KillThread, nil
	case specs.ActKillProcess:
		return seccomp.KillProcess, nil
	case specs.ActTrap:
		return seccomp.Trap, nil
	case specs.ActLog:
		return seccomp.Log, nil
	}
	return "", &tiers.UnsupportedError{Tier: tiers.Bwrap, Fields: []string{fmt.Sprintf("linux.seccomp (action %q)", name)}}
}

// conditions must all hold, unless two are on one argument: runc then takes any of them.
func conditions(args []specs.LinuxSeccompArg) (seccomp.SyscallRule, error) {
	if len(args) == 0 {
		return seccomp.MatchAll{}, nil
	}
	var all seccomp.PerArg
	var either seccomp.Or
	repeated := false
	for _, arg := range args {
		value := uintptr(arg.Value)
		matcher := map[specs.LinuxSeccompOperator]seccomp.ValueMatcher{
			specs.OpEqualTo: seccomp.EqualTo(value), specs.OpNotEqual: seccomp.NotEqual(value),
			specs.OpLessThan: seccomp.LessThan(value), specs.OpLessEqual: seccomp.LessThanOrEqual(value),
			specs.OpGreaterThan: seccomp.GreaterThan(value), specs.OpGreaterEqual: seccomp.GreaterThanOrEqual(value),
			specs.OpMaskedEqual: seccomp.MaskedEqual(value, uintptr(arg.ValueTwo)),
		}[arg.Op]
		if matcher == nil || arg.Index > 5 {
			return nil, fmt.Errorf("linux.seccomp: no such condition: %s on argument %d", arg.Op, arg.Index)
		}
		repeated = repeated || all[arg.Index] != nil
		var alone seccomp.PerArg
		all[arg.Index], alone[arg.Index] = matcher, matcher
		either = append(either, alone)
	}
	if repeated {
		return either, nil
	}
	return all, nil
}

// filter returns the compiled profile. Compiling takes longer than all the rest of a start, so the
// result is kept in dir, followed by a digest that ties it to the profile.
func filter(dir string, profile *specs.LinuxSeccomp) ([]byte, error) {
	source, err := json.Marshal(profile)
	if err != nil {
		return nil, err
	}
	key := sha256.Sum256(source)
	seal := func(program []byte) [sha256.Size]byte { return sha256.Sum256(append(key[:], program...)) }
	path := filepath.Join(dir, fmt.Sprintf("seccomp-%d-%s-%x", compilerVersion, runtime.GOARCH, key[:8]))
	if data, err := os.ReadFile(path); err == nil && len(data) > sha256.Size {
		if n := len(data) - sha256.Size; seal(data[:n]) == [sha256.Size]byte(data[n:]) {
			return data[:n], nil
		}
	}
	instructions, err := Compile(profile)
	if err != nil {
		return nil, err
	}
	program := bpf.ToBytecode(instructions)
	sum := seal(program)
	// A torn write fails the digest, and is then replaced.
	return program, errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(path, append(program[:len(program):len(program)], sum[:]...), 0o600))
}
