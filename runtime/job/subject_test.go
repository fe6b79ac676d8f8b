package job

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestDecisionRecordBundleAndContest(t *testing.T) {
	s := newStore(t)
	finish(t, s, Start{Agent: scorer})
	finish(t, s, Start{Agent: scorer, Subject: "someone else"})
	finish(t, s, Start{Agent: books, Subject: "p"})
	j := begin(t, s, Start{ID: "a", Agent: scorer, Subject: "p", Purpose: "hiring", Tier: "gvisor"})
	for _, e := range []Event{
		{Class: Input, Name: "workdir", Digest: Digest(nil)}, {Class: Rule, Name: "clearance"}, {Class: Step, Name: "score", Claimed: true},
		{Class: Approval, Name: "signed", Role: "recruiter", Claimed: true}, {Class: Result, Name: "maybe", Claimed: true}, {Class: Result, Name: "no", Claimed: true},
	} {
		check(t, j.Log(e))
	}
	if decisions, err := s.Decisions("p"); err != nil || len(decisions) != 0 {
		t.Fatalf("before the job closed: %v, %v", decisions, err)
	}
	check(t, j.End(Outcome{Code: 124, Reason: Timeout}))
	if _, err := s.Contest("someone else", "a/1", ""); err == nil {
		t.Error("contested another person's decision")
	}
	if id, err := s.Contest("p", "", "wrong CV"); err != nil || id != "a/1" {
		t.Fatal(id, err)
	}
	decisions, err := s.Decisions("p")
	if err != nil || len(decisions) != 1 {
		t.Fatal(decisions, err)
	}
	d := decisions[0]
	if d.Agent.Version != "1.2" || len(d.Agent.Models) != 2 || !strings.Contains(d.Runtime, "go1") || d.Purpose != "hiring" ||
		len(d.Inputs) != 1 || len(d.Rules) != 1 || !d.Steps[0].Claimed || len(d.Approvals) != 1 ||
		d.Outcome.Reason != Timeout || d.ClaimedOutcome.Name != "no" || d.Contests[0].Reason != "wrong CV" ||
		!slices.Equal(d.Participants, []Participant{{Role: "operator"}, {Role: "agent", Name: "scorer"}, {Role: "recruiter", Claimed: true}}) {
		t.Errorf("%+v", d)
	}

	finish(t, s, Start{ID: "a", Agent: scorer})
	if _, err := s.Contest("p", "", ""); err == nil || !strings.Contains(err.Error(), "--decision") {
		t.Errorf("one of two decisions was picked: %v", err)
	}
	var out bytes.Buffer
	var bundle struct{ Jobs []Details }
	check(t, s.Bundle(&out, "p", tenant))
	check(t, json.Unmarshal(out.Bytes(), &bundle))
	if len(bundle.Jobs) != 2 || len(bundle.Jobs[0].Decisions)+len(bundle.Jobs[1].Decisions) != 2 ||
		!strings.Contains(out.String(), "wrong CV") || strings.Contains(out.String(), "someone else") {
		t.Error(out.String())
	}
}

// TestMain doubles as the process that the crash tests kill.
func TestMain(m *testing.M) {
	dataDir := os.Getenv("TEST_BUSY_IN")
	if dataDir == "" {
		os.Exit(m.Run())
	}
	s := NewStore(dataDir)
	for i := range 100_000 {
		j, err := s.Begin(Start{ID: fmt.Sprint("job", i%3), Agent: scorer, Subject: "p"})
		if err == nil {
			err = j.Log(Event{Class: Step, Name: "step"})
		}
		if i == 0 {
			fmt.Println(err)
			_, _ = os.Stdin.Read(make([]byte, 1))
		}
		if err == nil {
			err = j.End(Outcome{})
		}
		if err == nil && i%5 == 4 {
			_, err = s.Erase("p", tenant)
		}
		if err != nil {
			panic(err)
		}
	}
}

// killBusy starts a process that begins a job, and kills it there or, after a delay, in the midst of writing and erasing more.
func killBusy(t *testing.T, dataDir string, delay time.Duration) {
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), "TEST_BUSY_IN="+dataDir), os.Stderr
	stdin, err1 := cmd.StdinPipe()
	stdout, err2 := cmd.StdoutPipe()
	check(t, errors.Join(err1, err2, cmd.Start()))
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "<nil>\n" {
		t.Errorf("the job did not begin: %q", line)
	}
	if delay > 0 {
		stdin.Close()
		time.Sleep(delay)
	}
	check(t, cmd.Process.Kill())
	if err := cmd.Wait(); !strings.Contains(fmt.Sprint(err), "killed") {
		t.Fatal(err)
	}
}

func TestAKilledJobIsLostAndStillDecided(t *testing.T) {
	dataDir := t.TempDir()
	s := NewStore(dataDir)
	killBusy(t, dataDir, 0)
	killBusy(t, dataDir, 0) // its start closes the first
	if l, err := s.List(Filter{}); err != nil || l.Jobs[0].State != StateLost {
		t.Fatal(l, err)
	}
	decisions, err := s.Decisions("p")
	if err != nil || len(decisions) != 2 {
		t.Fatal(decisions, err)
	}
	for _, d := range decisions {
		if d.Outcome.Reason != Lost || len(d.Steps) != 1 {
			t.Errorf("%+v", d)
		}
	}
}

func TestKillsInMidWriteDamageNothing(t *testing.T) {
	dataDir := t.TempDir()
	s := NewStore(dataDir)
	for i := range 40 {
		killBusy(t, dataDir, time.Duration(1+i*i*13)*time.Microsecond)
		l, err1 := s.List(Filter{})
		decisions, err2 := s.Decisions("p")
		check(t, errors.Join(err1, err2))
		if len(decisions) != l.Starts {
			t.Fatalf("%d decisions for %d starts", len(decisions), l.Starts)
		}
	}
	_, err := at(s, 100*366*day).Sweep(tenant, false)
	if left, _ := os.ReadDir(s.root); err != nil || len(left) != 0 {
		t.Errorf("left %v, %v", left, err)
	}
}
