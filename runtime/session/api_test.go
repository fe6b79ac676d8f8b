package session_test

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"
	"time"

	"oz0/runtime/session"
	"oz0/runtime/sessiontest"
	"oz0/tiers"
)

func TestMain(m *testing.M) {
	prefix, err := sessiontest.Built()
	check(err)
	check(os.Setenv("PATH", filepath.Join(prefix, "bin")+":"+os.Getenv("PATH"))) // for the example
	m.Run()
}

// assertNoLeak fails if work leaves a goroutine, a descriptor or a run directory. Its first run may fill caches.
func assertNoLeak(t *testing.T, node *session.Node, work func()) {
	t.Helper()
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a finalizer would hide a file left open
	descriptors := func() int {
		open, err := os.ReadDir("/dev/fd")
		check(err)
		return len(open)
	}
	goroutines := runtime.NumGoroutine()
	settle := func(most int) {
		t.Helper()
		for deadline := time.Now().Add(10 * time.Second); runtime.NumGoroutine() > goroutines || descriptors() > most; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				stacks := make([]byte, 1<<16)
				t.Fatalf("%d descriptors, from %d; %d goroutines, from %d:\n%s", descriptors(), most, runtime.NumGoroutine(), goroutines, stacks[:runtime.Stack(stacks, true)])
			}
		}
	}
	work()
	settle(1 << 20)
	before := descriptors()
	work()
	settle(before)
	if left, _ := filepath.Glob(node.DataDir() + "/run/*"); len(left) > 0 {
		t.Errorf("left behind: %s", left)
	}
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestContextsAndErrors(t *testing.T) {
	node := sessiontest.Node(t)
	over, cancel := context.WithCancel(t.Context())
	cancel()
	for _, tier := range sessiontest.Sandboxes() {
		cfg := session.Config{Tier: tier, JobID: "api", Workdir: sessiontest.Dir(t), Command: []string{"sleep", "600"}, Stdin: strings.NewReader("unread"), Stdout: io.Discard}
		assertNoLeak(t, node, func() {
			_, err := node.Start(over, cfg)
			wantError(t, "a start that is called off", err, context.Canceled)

			starting, started := context.WithCancel(t.Context())
			s, err := node.Start(starting, cfg)
			started() // which must not end the session
			if err != nil {
				t.Fatal(err)
			}
			_, err = s.Wait(over)
			wantError(t, "a wait that is called off", err, context.Canceled)
			_, err = s.Exec(t.Context(), session.Command{Args: []string{"no-such-command"}})
			if failed, ok := errors.AsType[*session.CommandError](err); !ok || failed.ExitStatus() != 127 {
				t.Errorf("a missing command: %v", err)
			}
			_, err = s.Exec(over, session.Command{Args: []string{"true"}})
			wantError(t, "an exec that is called off", err, context.Canceled)
			if errors.Is(err, session.ErrCrashed) {
				t.Errorf("an exec that is called off: %v", err)
			}
			side, err := s.Exec(t.Context(), session.Command{Args: []string{"sleep", "600"}, Stdout: io.Discard})
			if err != nil {
				t.Fatal(err)
			}

			wantError(t, "stop", s.Stop(t.Context()), nil)
			wantError(t, "a second stop", s.Stop(t.Context()), nil)
			if result, _ := side.Wait(t.Context()); result.Code == 0 {
				t.Errorf("a command that the session's end cut short: %+v", result)
			}
			if result, err := s.Wait(over); err != nil || result.Reason != session.Stopped {
				t.Errorf("the end: %+v, %v", result, err)
			}
			_, err = s.Exec(t.Context(), session.Command{Args: []string{"true"}})
			wantError(t, "exec after the end", err, session.ErrNotRunning)
			remote, err := node.Attach("api")
			check(err)
			_, err = remote.Status(t.Context())
			wantError(t, "status after the end", err, session.ErrNotRunning)
		})
	}
}

func TestTypedRefusals(t *testing.T) {
	node := sessiontest.Node(t)
	cfg := session.Config{JobID: "once", Workdir: sessiontest.Dir(t), Command: []string{"sleep", "600"}}
	s, err := node.Start(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	_, err = node.Start(t.Context(), cfg)
	wantError(t, "a second session of a job", err, session.ErrRunning)
	wantError(t, "stop", s.Stop(t.Context()), nil)
	_, err = node.With().Start(t.Context(), cfg)
	if _, ok := errors.AsType[*tiers.NotReadyError](err); !ok {
		t.Errorf("a node without tiers: %v", err)
	}
}

func TestEventsThatNobodyReadsHoldNothingUp(t *testing.T) {
	node := sessiontest.Node(t)
	s, err := node.Start(t.Context(), session.Config{Tier: tiers.None, Workdir: sessiontest.Dir(t), Command: []string{"sleep", "600"}})
	if err != nil {
		t.Fatal(err)
	}
	for range 2 * cap(s.Events()) {
		if _, err := s.Exec(t.Context(), session.Command{Args: []string{"/"}}); err == nil {
			t.Fatal("a directory ran")
		}
	}
	wantError(t, "stop", s.Stop(t.Context()), nil)
	var last session.Event
	for last = range s.Events() { //nolint:revive // only the last counts
	}
	if last.Kind != session.Ended || last.Detail != session.Stopped {
		t.Errorf("the last event: %+v", last)
	}
}

func TestAStartWaitsForAnotherCommandsSweep(t *testing.T) {
	node := sessiontest.Node(t)
	path := node.DataDir() + "/run/slow"
	check(os.Mkdir(path, 0o700))
	sweeping, err := os.Open(path)
	check(err)
	check(syscall.Flock(int(sweeping.Fd()), syscall.LOCK_EX))
	time.AfterFunc(1200*time.Millisecond, func() { sweeping.Close() })
	s, err := node.Start(t.Context(), session.Config{Tier: tiers.None, JobID: "slow", Workdir: sessiontest.Dir(t), Command: []string{"true"}})
	if err != nil {
		t.Fatal(err)
	}
	_, err = s.Wait(t.Context())
	wantError(t, "its end", err, nil)
}
