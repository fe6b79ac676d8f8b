// Package measure times sandboxes against each other. It holds what `sandbox compare` and the
// benchmark share: the method, the workloads that need no tools, and their server.
package measure

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Unit is what a figure counts.
type Unit string

// The units.
const (
	Seconds Unit = "seconds"
	Rate    Unit = "bytes/second"
	Bytes   Unit = "bytes"
)

// Format writes a value with about three digits.
func (u Unit) Format(v float64) string {
	switch {
	case u == Rate:
		return Digits(v/1e6) + " MB/s"
	case u == Bytes:
		return Digits(v/1e6) + " MB"
	case v >= 10:
		return Digits(v) + " s"
	}
	return Digits(v*1e3) + " ms"
}

// Digits writes a number with about three digits, and never an exponent.
func Digits(v float64) string {
	decimals := 0
	for limit := 100.0; v < limit && decimals < 2; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}

// Cost is how many times worse v is than base.
func (u Unit) Cost(v, base float64) float64 {
	if u == Rate {
		return base / v
	}
	return v / base
}

// Trial takes one sample.
type Trial func(context.Context) (float64, error)

// Figure sums up a trial's samples. Without samples it has an Error, or else the trial did not apply.
type Figure struct {
	Median  float64 `json:"median"`
	Min     float64 `json:"min"`
	Max     float64 `json:"max"`
	Samples int     `json:"samples"`
	Error   string  `json:"error,omitempty"`
}

// Summarise returns the figure of one sample or more.
func Summarise(samples ...float64) Figure {
	samples = slices.Sorted(slices.Values(samples))
	n := len(samples)
	return Figure{Median: (samples[(n-1)/2] + samples[n/2]) / 2, Min: samples[0], Max: samples[n-1], Samples: n}
}

// Interleave samples the trials in turn, so that a change in the machine's load hits them alike. A first
// round warms the caches and is not counted. A nil trial is passed over, and one that fails is dropped.
func Interleave(ctx context.Context, rounds int, trials []Trial) []Figure {
	figures, samples := make([]Figure, len(trials)), make([][]float64, len(trials))
	for round := range rounds + 1 {
		for turn := range trials {
			// Whoever follows a heavy trial pays for its clean-up, so the order changes.
			i := (turn + round/2) % len(trials)
			if round%2 == 1 {
				i = len(trials) - 1 - i
			}
			if trials[i] == nil || figures[i].Error != "" {
				continue
			}
			if v, err := trials[i](ctx); err != nil {
				figures[i] = Figure{Error: err.Error()}
			} else if round > 0 {
				samples[i] = append(samples[i], v)
				figures[i] = Summarise(samples[i]...)
			}
		}
	}
	return figures
}

// Timed is a trial of how long f takes.
func Timed(f func(context.Context) error) Trial {
	return func(ctx context.Context) (float64, error) {
		began := time.Now()
		err := f(ctx)
		return time.Since(began).Seconds(), err
	}
}

// Launcher makes the process that runs a command somewhere: in a new sandbox, a live one or none.
type Launcher func(ctx context.Context, command ...string) *exec.Cmd

// Wall is a trial of the time from start to exit.
func (l Launcher) Wall(command ...string) Trial {
	return func(ctx context.Context) (float64, error) {
		cmd := l(ctx, command...)
		return Timed(func(context.Context) error { _, err := Output(cmd); return err })(ctx)
	}
}

// Inside is a trial of a workload, which program runs and times where it is launched.
func (l Launcher) Inside(program string, w Workload) Trial {
	return func(ctx context.Context) (float64, error) {
		out, err := Output(l(ctx, append([]string{program, "probe", Probe}, w...)...))
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(strings.TrimSpace(out), 64)
	}
}

// Output runs cmd and returns what it printed. A failure quotes the end of its standard error.
func Output(cmd *exec.Cmd) (string, error) {
	var stdout bytes.Buffer
	var stderr Tail
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	return stdout.String(), stderr.Explain(err)
}

// Tail keeps the end of what is written to it.
type Tail struct{ kept []byte }

func (t *Tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p...)
	t.kept = t.kept[max(0, len(t.kept)-400):]
	return len(p), nil
}

// Explain adds what was kept to an error.
func (t *Tail) Explain(err error) error {
	if said := bytes.TrimSpace(t.kept); err != nil && len(said) > 0 {
		return fmt.Errorf("%w: %s", err, said)
	}
	return err
}
