package job

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"oz0/runtime/agent"
	"oz0/runtime/text"
	"oz0/tiers/disk"
)

// Start describes one start of a job.
type Start struct {
	ID           string            // empty for a new one
	Agent        *agent.Definition // nil for a bare command
	Workdir      string
	Scratch      string // from NewScratch: it is removed when the run ends, however it ends
	Command      []string
	Tier         string
	OutsideEvent bool
	Purpose      string
	Subject      string
	From         *HandOff
	Fresh        bool // refuse to reopen a job that exists
}

// HandOff is what a job passes on to the one that takes its work over.
type HandOff struct {
	Job     string `json:"job"`
	Subject string `json:"subject,omitempty"`
	Origin  *Agent `json:"origin,omitempty"` // the agent that the chain started on
	Local   bool   `json:"data_local,omitempty"`
}

// HandOff returns what the job passes on.
func (r *Record) HandOff() *HandOff {
	origin := cmp.Or(r.Origin, r.Agent)
	return &HandOff{Job: r.ID, Subject: r.Subject, Origin: origin, Local: origin != nil && origin.Local || r.Agent != nil && r.Agent.Local}
}

// Job is a run in progress. Its methods may be called from several goroutines.
type Job struct {
	store *Store
	dir   string
	lock  disk.Held

	mu         sync.Mutex
	record     *Record
	journal    *os.File
	journalErr error
	logged     map[budget]int
	ended      bool
}

// Begin creates a job, or reopens the one with that ID, and marks it as running until End or
// the death of this process. A job that is running already is an ErrRunning.
//
// A job's HOME holds what its agent read about its subject, so a later run may leave out the
// agent, the subject or the hand-off, but cannot name different ones.
func (s *Store) Begin(start Start) (*Job, error) {
	start.ID = cmp.Or(start.ID, NewID())
	wanted, err := s.plan(start)
	if err != nil {
		return nil, err
	}
	j := &Job{store: s, dir: s.path(start.ID), logged: map[budget]int{}}
	// A sweep may take an old job of this name away once, while we wait for its lock.
	for range 2 {
		if err = os.MkdirAll(j.dir, 0o700); err != nil {
			return nil, err
		}
		if j.lock, err = acquire(j.dir, unix.LOCK_EX); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if errors.Is(err, ErrRunning) {
		return nil, fmt.Errorf("job %s is %w: join it with `oz0-node sandbox exec %[1]s`, or end it with `oz0-node sandbox stop %[1]s`", start.ID, err)
	} else if err != nil {
		return nil, err
	}
	if err := j.open(wanted, start); err != nil {
		j.lock.Close()
		return nil, err
	}
	return j, nil
}

// plan checks a start and returns the record that it would have as a new job.
func (s *Store) plan(start Start) (*Record, error) {
	if err := CheckID(start.ID); err != nil {
		return nil, err
	}
	r := &Record{Format: Format{formatVersion}, ID: start.ID, Started: s.Now().UTC(), Agent: Describe(start.Agent), Subject: start.Subject}
	if from := start.From; from != nil {
		if differ(from.Subject, r.Subject) {
			return nil, fmt.Errorf("job %s is about another subject: leave --subject out of a hand-off", from.Job)
		}
		r.From, r.Subject, r.Origin = from.Job, cmp.Or(r.Subject, from.Subject), from.Origin
	}
	if r.Subject == "" {
		return r, nil
	}
	return r, CheckSubject(r.Subject)
}

func differ(a, b string) bool { return a != "" && b != "" && a != b }

func (j *Job) open(wanted *Record, start Start) error {
	j.record = wanted
	now, number := wanted.Started, 1
	if old, err := readRecord(j.dir); err == nil {
		if start.Fresh {
			return fmt.Errorf("job %s exists already: choose another --job", start.ID)
		}
		if err := j.reopen(old); err != nil {
			return err
		}
		number = old.Last().Number + 1
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	words := make([]string, len(start.Command))
	for i, word := range start.Command {
		words[i] = text.Shell(clip(word, maxCommandLength))
	}
	r := j.record
	r.Runs = append(r.Runs, Run{
		Number: number, Started: now, Purpose: start.Purpose, Tier: start.Tier, OutsideEvent: start.OutsideEvent,
		Workdir: start.Workdir, Scratch: start.Scratch, Command: clip(strings.Join(words, " "), maxCommandLength),
	})
	if start.Purpose == "" {
		r.StartsWithoutPurpose++
	}
	if r.Decides() {
		r.Last().Runtime = runtimeVersion()
	}
	if err := writeRecord(j.dir, r); err != nil {
		return err
	}
	return os.MkdirAll(j.Home(), 0o700)
}

// reopen carries an existing record over into the new one.
func (j *Job) reopen(old *Record) error {
	r := j.record
	switch {
	case differ(old.AgentName(), r.AgentName()):
		return fmt.Errorf("job %s belongs to agent %s: choose another --job, or hand off with `oz0 run --from %[1]s`", r.ID, old.AgentName())
	case differ(old.Subject, r.Subject):
		return fmt.Errorf("job %s is about another subject: choose another --job", r.ID)
	case differ(old.From, r.From):
		return fmt.Errorf("job %s is a hand-off from job %s: choose another --job", r.ID, old.From)
	case erasurePending(j.dir):
		return fmt.Errorf("job %s is only kept until it can be erased: choose another --job", r.ID)
	}
	if err := j.store.closeLost(j.dir, old); err != nil {
		return err
	}
	if r.Agent != nil && old.Agent != nil && old.Agent.KeepFor.Duration() > r.Agent.KeepFor.Duration() {
		r.Agent.KeepFor = old.Agent.KeepFor // the earlier runs were promised theirs
	}
	r.Started, r.StartsWithoutPurpose, r.Runs = old.Started, old.StartsWithoutPurpose, old.Runs[max(0, len(old.Runs)-maxRuns+1):]
	r.Agent, r.Origin = cmp.Or(r.Agent, old.Agent), cmp.Or(old.Origin, r.Origin)
	r.Subject, r.From = cmp.Or(old.Subject, r.Subject), cmp.Or(old.From, r.From)
	return nil
}

// ID returns the job's ID.
func (j *Job) ID() string { return j.record.ID }

// Dir returns the job's directory, which no session may see.
func (j *Job) Dir() string { return j.dir }

// Home returns the directory that the job's sessions have as HOME.
func (j *Job) Home() string { return filepath.Join(j.dir, homeDir) }

// Origin returns the agent that a hand-off started on, or nil.
func (j *Job) Origin() *Agent { return j.record.Origin }

// Decides reports whether this run will get a decision record.
func (j *Job) Decides() bool { return j.record.Decides() }

// End closes the run, with its decision record if it needs one. Only the first call counts.
func (j *Job) End(outcome Outcome) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ended {
		return nil
	}
	j.ended = true
	defer j.lock.Close()
	if j.journal != nil {
		j.journalErr = errors.Join(j.journalErr, j.journal.Close())
	}
	if err := errors.Join(j.journalErr, closeRun(j.dir, j.record, End{j.store.Now().UTC(), outcome})); err != nil {
		return fmt.Errorf("recording job %s: %w", j.ID(), err)
	}
	return nil
}

// closeRun writes the decision first, so that a run with an end never lacks one.
func closeRun(dir string, r *Record, end End) error {
	r.Last().End = &end
	scratchErr := r.Last().removeScratch()
	if r.Decides() {
		if err := writeDecision(dir, r); err != nil {
			return err
		}
	}
	return errors.Join(scratchErr, writeRecord(dir, r))
}

// closeLost ends a run whose process died. The caller holds the job's lock.
func (s *Store) closeLost(dir string, r *Record) error {
	if r.Last().End != nil {
		return nil
	}
	if decision, err := readFile[Decision](decisionPath(dir, r.Last().Number)); err == nil {
		r.Last().End = &decision.Outcome
		return writeRecord(dir, r)
	}
	return closeRun(dir, r, End{s.Now().UTC(), Outcome{Code: OwnFailure, Reason: Lost}})
}

func writeRecord(dir string, r *Record) error {
	return writeFile(filepath.Join(dir, recordFile), r, r.durable())
}

func readRecord(dir string) (*Record, error) {
	path := filepath.Join(dir, recordFile)
	r, err := readFile[Record](path)
	if err == nil && (len(r.Runs) == 0 || r.Started.IsZero()) {
		return nil, fmt.Errorf("%s is damaged (no start): restore it, or remove the job's directory", path)
	}
	return r, err
}

// Read returns a job's record.
func (s *Store) Read(id string) (*Record, error) {
	dir, err := s.Dir(id)
	if err != nil {
		return nil, err
	}
	r, err := readRecord(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("job %s: %w: it never started", id, ErrNotFound)
	}
	return r, err
}

func erasurePending(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, erasureFile))
	return err == nil
}
