package bwrap

import (
	"bytes"
	"cmp"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/bpf"
	"gvisor.dev/gvisor/pkg/seccomp"
	"pgregory.net/rapid"

	"oz0/oci"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// verdict reads the profile itself, as the runtime spec words it.
func verdict(profile *specs.LinuxSeccomp, name string, args [6]uint64) uint32 {
	fails := func(c specs.LinuxSeccompArg) bool {
		v := args[c.Index]
		return !map[specs.LinuxSeccompOperator]bool{
			specs.OpEqualTo: v == c.Value, specs.OpNotEqual: v != c.Value, specs.OpLessThan: v < c.Value, specs.OpLessEqual: v <= c.Value,
			specs.OpGreaterThan: v > c.Value, specs.OpGreaterEqual: v >= c.Value, specs.OpMaskedEqual: v&c.Value == c.ValueTwo,
		}[c.Op]
	}
	action, errno := profile.DefaultAction, profile.DefaultErrnoRet
	for _, rule := range profile.Syscalls {
		if slices.Contains(rule.Names, name) && !slices.ContainsFunc(rule.Args, fails) {
			action, errno = rule.Action, rule.ErrnoRet
			break
		}
	}
	if action == specs.ActAllow {
		return unix.SECCOMP_RET_ALLOW
	}
	return unix.SECCOMP_RET_ERRNO | uint32(*cmp.Or(errno, new(uint(unix.EPERM))))
}

func interpreter(t rapid.TB, profile *specs.LinuxSeccomp) func(linux.SeccompData) uint32 {
	instructions, err := Compile(profile)
	if err != nil {
		t.Fatal(err)
	}
	program, err := bpf.Compile(instructions, false)
	if err != nil {
		t.Fatal(err)
	}
	return func(data linux.SeccompData) uint32 {
		data.Arch = cmp.Or(data.Arch, seccomp.LINUX_AUDIT_ARCH)
		result, err := bpf.Exec[bpf.NativeEndian](program, seccomp.DataAsBPFInput(&data, make([]byte, data.SizeBytes())))
		if err != nil {
			t.Fatal(err)
		}
		return result
	}
}

// arguments lie at and beside the values that matter, with and without high bits.
func arguments(near []uint64) *rapid.Generator[[6]uint64] {
	return rapid.Custom(func(t *rapid.T) (args [6]uint64) {
		for i := range args {
			args[i] = rapid.SampledFrom(near).Draw(t, "near")
			if bit := rapid.IntRange(-32, 63).Draw(t, "bit"); bit >= 0 {
				args[i] ^= 1 << bit
			}
		}
		return args
	})
}

func TestFilterAgreesWithTheSessionProfile(t *testing.T) {
	table, _ := arch.GetInfo("")
	names := slices.Sorted(maps.Keys(table.SyscallNames))
	for _, ptrace := range []bool{false, true} {
		profile := oci.Seccomp(ptrace)
		run := interpreter(t, profile)
		check := func(t rapid.TB, name string, args [6]uint64) {
			if got, want := run(linux.SeccompData{Nr: int32(table.SyscallNames[name]), Args: args}), verdict(profile, name, args); got != want {
				t.Fatalf("%s%#x gives %#x, want %#x", name, args, got, want)
			}
		}
		for _, name := range names {
			check(t, name, [6]uint64{})
		}
		near, conditional := []uint64{0, unix.TIOCSTI, unix.TIOCLINUX}, []string{}
		for _, rule := range profile.Syscalls {
			for _, c := range rule.Args {
				near, conditional = append(near, c.Value, c.ValueTwo), append(conditional, rule.Names...)
			}
		}
		slices.Sort(conditional)
		rapid.Check(t, func(t *rapid.T) {
			args := arguments(near).Draw(t, "args")
			for _, name := range append(slices.Compact(slices.Clone(conditional)), rapid.SampledFrom(names).Draw(t, "name")) {
				check(t, name, args)
			}
		})
		ioctl := func(request uint64) uint32 {
			return run(linux.SeccompData{Nr: unix.SYS_IOCTL, Args: [6]uint64{0, request}})
		}
		if ioctl(unix.TIOCGWINSZ) != unix.SECCOMP_RET_ALLOW || ioctl(unix.TIOCSTI|1<<32) == unix.SECCOMP_RET_ALLOW {
			t.Error("ioctl is not filtered on the low bits of its request")
		}
		if got := run(linux.SeccompData{Nr: unix.SYS_READ | 0x40000000}); got != unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS) {
			t.Errorf("an x32 call gives %#x", got)
		}
		if got := run(linux.SeccompData{Nr: unix.SYS_READ, Arch: unix.AUDIT_ARCH_I386}); got != unix.SECCOMP_RET_KILL_PROCESS {
			t.Errorf("a foreign call gives %#x", got)
		}
	}
}

func TestFilterAgreesWithAnyProfile(t *testing.T) {
	near := []uint64{0, 1, 7, 1 << 31, 1<<32 - 1, 1 << 32, 1<<32 + 7, 1<<64 - 1}
	operators := []specs.LinuxSeccompOperator{specs.OpEqualTo, specs.OpNotEqual, specs.OpLessThan, specs.OpLessEqual, specs.OpGreaterThan, specs.OpGreaterEqual, specs.OpMaskedEqual}
	rapid.Check(t, func(t *rapid.T) {
		profile := &specs.LinuxSeccomp{DefaultAction: specs.ActAllow}
		for i := range uint(rapid.IntRange(1, 4).Draw(t, "rules")) {
			rule := specs.LinuxSyscall{Names: []string{"read"}, Action: specs.ActErrno, ErrnoRet: new(i + 1)}
			for index := range uint(rapid.IntRange(0, 2).Draw(t, "conditions")) {
				c := specs.LinuxSeccompArg{Index: index, Op: rapid.SampledFrom(operators).Draw(t, "op"), Value: rapid.SampledFrom(near).Draw(t, "value")}
				c.ValueTwo = c.Value & rapid.SampledFrom(near).Draw(t, "masked")
				rule.Args = append(rule.Args, c)
			}
			profile.Syscalls = append(profile.Syscalls, rule)
		}
		run := interpreter(t, profile)
		for _, args := range rapid.SliceOfN(arguments(near), 8, 8).Draw(t, "calls") {
			if got, want := run(linux.SeccompData{Nr: unix.SYS_READ, Args: args}), verdict(profile, "read", args); got != want {
				t.Fatalf("read%#x gives %#x, want %#x, under %+v", args, got, want, profile.Syscalls)
			}
		}
	})
}

func TestDamagedFilterIsReplaced(t *testing.T) {
	dir, profile := t.TempDir(), &specs.LinuxSeccomp{DefaultAction: specs.ActErrno}
	first, err := filter(dir, profile)
	cached, _ := filepath.Glob(filepath.Join(dir, "*"))
	if err != nil || len(cached) != 1 {
		t.Fatal(cached, err)
	}
	if err := os.WriteFile(cached[0], make([]byte, 64), 0o600); err != nil {
		t.Fatal(err)
	}
	if second, err := filter(dir, profile); err != nil || !bytes.Equal(first, second) {
		t.Errorf("got %x, %v; want %x", second, err, first)
	}
}
