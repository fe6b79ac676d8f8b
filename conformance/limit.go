package conformance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"oz0/oci"
	"oz0/runtime/session"
	"oz0/tiers"
)

func limitCases() []Case {
	limited := []tiers.Feature{tiers.ResourceLimits}
	return slices.Concat([]Case{
		{Name: "limits/memory", Guarantee: Limits, Needs: limited, Run: enforced(memoryLimit)},
		{Name: "limits/processes", Guarantee: Limits, Needs: limited, Run: enforced(pidsLimit)},
		{Name: "limits/cpu", Guarantee: Limits, Needs: limited, Run: enforced(cpuLimit)},
		{Name: "limits/exec-shares-them", Guarantee: Limits, Needs: limited, Run: enforced(execSharesLimits)},
		{Name: "limits/flags-only-tighten", Guarantee: Limits, Needs: limited, Run: flagsTighten},
		{Name: "limits/too-small-to-start", Guarantee: Limits, Needs: limited, Run: limitsTooSmall},
		{Name: "limits/timeout", Guarantee: Limits, Run: timeoutEnds},
	}, lifetimeCases(), ptraceCases())
}

// enforced runs a case where this user can have limits. Elsewhere it checks the refusal.
func enforced(run func(*T)) func(*T) {
	return func(t *T) {
		cfg := t.Config
		cfg.Command, cfg.Limits = []string{"touch", "ran"}, oci.Limits{Memory: 1 << 30, Pids: 4096, CPUs: 1}
		s, err := t.Start(cfg)
		if problem, refused := errors.AsType[*tiers.Problem](err); refused {
			report, checkErr := t.Node().Check(t.Ctx)
			t.Check(checkErr)
			if _, statErr := os.Stat(t.Work + "/ran"); statErr == nil || problem.Fix == "" || report.Limits.State == session.Ready {
				t.Fatalf("want a refusal with a fix, nothing run and check to agree; got %v, and check says %s", err, report.Limits.State)
			}
			t.RightlyRefused(problem.Cause)
		}
		t.Check(err)
		_, err = s.Wait(t.Ctx)
		t.Check(err)
		t.Cleanup(func() {
			if left, _ := filepath.Glob(t.Data + "/cgroups/*"); len(left) > 0 {
				t.Fatalf("a cgroup is left: %s", left)
			}
		})
		run(t)
	}
}

// ended runs the command line, and returns its exit code and all that it printed.
func (t *T) ended(args ...string) (string, string) {
	cmd := t.CLI(args...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Check(err)
	}
	return strconv.Itoa(cmd.ProcessState.ExitCode()), string(out)
}

func memoryLimit(t *T) {
	t.Config.Limits.Memory = 128 << 20
	s, line := t.Lines(`"$PROBE" probe hold 16 && exec "$PROBE" probe hold 256`)
	t.Equal("within the limit", line(), "holding 16 MiB")
	result, err := s.Wait(t.Ctx)
	t.Check(err)
	t.Equal("past the limit", fmt.Sprint(result.Code, " ", result.Reason), "137 "+session.OutOfMemory)
	var notices string
	for event := range s.Events() {
		if event.Kind == session.CutShort {
			notices += event.Detail
		}
	}
	t.mentions("the notices", notices, "out of memory: the session was killed at its limit of 128 MiB")

	s, _ = t.Lines(`kill -KILL $$`)
	result, err = s.Wait(t.Ctx)
	t.Check(err)
	t.Equal("another SIGKILL", fmt.Sprint(result.Code, " ", result.Reason), "137")
}

func pidsLimit(t *T) {
	t.Config.Limits.Pids = t.least("--pids", oci.Limits{Pids: 2}) + 60
	box := t.Open()
	t.Equal("within the limit", box.Do(`"$PROBE" probe fork 3`), "3 started")
	out := box.Do(`"$PROBE" probe fork ` + strconv.FormatInt(t.Config.Limits.Pids, 10))
	t.mentions("the output", out, "started, then resource temporarily unavailable")
	// With every place taken, further commands fail and the init lives on.
	s, line := t.Lines(`exec "$PROBE" probe fork ` + strconv.FormatInt(t.Config.Limits.Pids, 10) + " on")
	line()
	var execs sync.WaitGroup
	errs := make([]error, 8)
	for i := range errs {
		execs.Go(func() { _, errs[i] = s.Exec(t.Ctx, session.Command{Args: []string{"true"}}) })
	}
	execs.Wait()
	for _, err := range errs {
		if !errors.Is(err, syscall.EAGAIN) {
			t.Fatalf("a command in a full session: got %v, want %v", err, syscall.EAGAIN)
		}
	}
	t.Equal("afterwards", box.Do("echo alive"), "alive")
	result, _ := box.Close()
	t.Equal("the session's end", fmt.Sprint(result.Code, result.Reason), "0")
}

func cpuLimit(t *T) {
	t.Config.Limits.CPUs = 0.1 // less than even a busy host would give it
	s, line := t.Lines("echo spinning; while :; do :; done")
	line()
	before := s.LimitsHit().CPU
	t.Eventually("the kernel has held the session back", func() bool { return s.LimitsHit().CPU > before })
}

func execSharesLimits(t *T) {
	t.Check(os.WriteFile(t.Data+"/node.yaml", []byte("limits: {memory: 256m}\n"), 0o600))
	s, line := t.Lines(`"$PROBE" probe hold 140 on`)
	t.Equal("the first command", line(), "holding 140 MiB")
	// Either would fit alone.
	t.ended("sandbox", "exec", s.ID(), "--", "sh", "-c", `exec "$PROBE" probe hold 140`)
	if s.LimitsHit().Memory == 0 {
		t.Fatalf("two commands held 280 MiB within a limit of 256")
	}
}

func flagsTighten(t *T) {
	t.Check(os.WriteFile(t.Data+"/node.yaml", []byte("limits: {memory: 1g, pids: 4096, cpus: 1}\n"), 0o600))
	for name, more := range map[string]string{"memory": "2g", "pids": "4097", "cpus": "1.5"} {
		code, out := t.ended("run", "--"+name, more, "--", "true")
		t.Equal("--"+name+" above the node's", code, "125")
		t.mentions("the output", out, "limits."+name+" in node.yaml")
	}
	code, out := t.ended("sandbox", "bundle", t.Root+"/bundle", "--tier", string(t.tier.Name()), "--memory", "512m", "--", "true")
	t.Equal("--memory below the node's: "+out, code, "0")
	spec, err := os.ReadFile(t.Root + "/bundle/config.json")
	t.Check(err)
	for _, want := range []string{`"limit": 536870912`, `"swap": 536870912`, `"limit": 4096`, `"quota": 100000`} {
		t.mentions("the bundle", string(spec), want)
	}
}

// least returns the number that the refusal of too small a limit recommends.
func (t *T) least(flag string, tooSmall oci.Limits) (enough int64) {
	cfg := t.Config
	cfg.Command, cfg.Limits = []string{"true"}, tooSmall
	_, err := t.Start(cfg)
	t.mentions("the refusal", fmt.Sprint(err), "raise "+flag)
	_, advice, _ := strings.Cut(err.Error(), "node.yaml, to ")
	_, err = fmt.Sscanf(advice, "%d", &enough)
	t.Check(err)
	return enough
}

func limitsTooSmall(t *T) {
	t.least("--cpus", oci.Limits{CPUs: 0.001})
	least := oci.Limits{Memory: t.least("--memory", oci.Limits{Memory: 1 << 20}) << 20, Pids: t.least("--pids", oci.Limits{Pids: 2})}
	enforced(func(t *T) {
		t.Config.Limits = least
		_, line := t.Lines("exec 2>&1; echo enough | cat")
		t.Equal("at the least limits", line(), "enough")
	})(t)
}

func timeoutEnds(t *T) {
	code, out := t.ended("run", "--timeout", "200ms", "--", "sleep", "600")
	t.Equal("the exit code", code, "124")
	t.mentions("the output", out, "timed out after 200ms")
	t.Config.Timeout = time.Hour
	result, _ := t.Open().Close()
	t.Equal("a command that ends in time", fmt.Sprint(result.Code, result.Reason), "0")
}
