package tiers_test

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
	"oz0/tiers"
)

func bundleWith(r *specs.LinuxResources) *oci.Bundle {
	return &oci.Bundle{Spec: &specs.Spec{Linux: &specs.Linux{Resources: r}}}
}

func TestOnlyTheLimitsThatAreEnforcedPass(t *testing.T) {
	r := oci.Limits{Memory: 1 << 30, Pids: 99, CPUs: 1}.Resources()
	if err := tiers.CheckFields(tiers.Bwrap, bundleWith(r), nil); err != nil {
		t.Error(err)
	}
	r.CPU.Cpus = "0"
	refusal, ok := errors.AsType[*tiers.UnsupportedError](tiers.CheckFields(tiers.Bwrap, bundleWith(r), nil))
	if !ok || !slices.Equal(refusal.Fields, []string{"linux.resources.cpu.cpus"}) {
		t.Errorf("got %v", refusal)
	}
}

// cgroupsOf returns the lines of /proc/self/cgroup as a runtime with these limits finds them first of all.
func cgroupsOf(t *testing.T, limits oci.Limits) ([]string, error) {
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	dataDir := t.TempDir()
	cmd := tiers.NewCommand(tiers.Launch{Host: tiers.Host{DataDir: dataDir}, Program: "/bin/cat", Bundle: bundleWith(limits.Resources()), Files: []*os.File{nil, out}})
	cmd.Args = append(cmd.Args, "/proc/self/cgroup")
	child, err := cmd.Start()
	if err == nil {
		err = child.Wait()
	}
	if left, _ := filepath.Glob(dataDir + "/*/*"); len(left) > 0 {
		t.Errorf("left behind: %s", left)
	}
	data, _ := os.ReadFile(out.Name())
	return strings.Fields(string(data)), err
}

func TestARuntimeStartsInItsCgroup(t *testing.T) {
	own, err := cgroupsOf(t, oci.Limits{})
	if err != nil || strings.Contains(strings.Join(own, ""), "/oz0-") {
		t.Fatalf("without limits: %q, %v", own, err)
	}
	limited, err := cgroupsOf(t, oci.Limits{Memory: 1 << 30, Pids: 99})
	if problem, ok := errors.AsType[*tiers.Problem](err); ok && problem.Fix != "" && len(limited) == 0 {
		return // refused, and nothing ran
	} else if err != nil || slices.Equal(own, limited) {
		t.Fatalf("with limits: %q, %v", limited, err)
	}
	for i, line := range limited {
		// A scope lies where systemd puts it, and a delegated cgroup's processes move down beside it.
		parent := strings.TrimSuffix(strings.TrimSuffix(own[i], "/oz0.node"), "/")
		if line != own[i] && !strings.HasSuffix(line, ".scope") && !strings.HasPrefix(line, parent+"/oz0-") {
			t.Errorf("%s is not below %s", line, own[i])
		}
	}
}

func TestEndStraysEndsOnlyThatBundles(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct {
		args, env []string
		stray     bool
	}{
		{[]string{"--bundle", dir}, nil, true},
		{[]string{"--bundle=" + dir}, nil, true},
		{nil, tiers.NewCommand(tiers.Launch{Bundle: &oci.Bundle{Dir: dir, Spec: &specs.Spec{}}}).Env, true},
		{[]string{"--bundle=" + dir + "2"}, nil, false},
		{[]string{dir}, nil, false},
	} {
		cmd := exec.Command("/bin/sh", append([]string{"-c", "echo; read -r _; exit 0", "sh"}, c.args...)...)
		cmd.Env, cmd.SysProcAttr = c.env, &syscall.SysProcAttr{Setsid: true}
		in, inErr := cmd.StdinPipe()
		out, outErr := cmd.StdoutPipe()
		if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
			t.Fatal(err)
		}
		_, err := bufio.NewReader(out).ReadByte()
		if err := errors.Join(err, tiers.EndStrays(dir), in.Close()); err != nil {
			t.Error(err)
		}
		if err := cmd.Wait(); (err != nil) != c.stray {
			t.Errorf("%+v: ended with %v", c, err)
		}
	}
}
