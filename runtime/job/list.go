package job

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"oz0/runtime/node"
)

// State is where a job stands.
type State string

// The states of a job.
const (
	StateRunning   State = "running"
	StateSucceeded State = "succeeded"
	StateFailed    State = "failed"
	StateLost      State = "lost"
)

// state reads a settled record.
func (r *Record) state() State {
	switch end := r.Last().End; {
	case end == nil:
		return StateRunning
	case end.Reason == Lost:
		return StateLost
	case end.Outcome == Outcome{}:
		return StateSucceeded
	}
	return StateFailed
}

// Summary is one job in a listing. Purpose, tier and end are those of its last run.
type Summary struct {
	ID      string    `json:"id"`
	State   State     `json:"state"`
	Started time.Time `json:"started"`
	Agent   string    `json:"agent,omitempty"`
	Purpose string    `json:"purpose,omitempty"`
	Tier    string    `json:"tier,omitempty"`
	End     *End      `json:"end,omitempty"`
}

// Filter chooses jobs. A field left empty chooses all.
type Filter struct {
	Agent string
	State State
	Limit int // how many of the newest to return
}

// Listing is the newest jobs that pass a filter, and counts of all that do.
type Listing struct {
	Jobs                 []Summary `json:"jobs"`
	Total                int       `json:"total"`
	Starts               int       `json:"starts"`
	StartsWithoutPurpose int       `json:"starts_without_purpose"`
}

// List returns jobs, newest first. An error names the jobs that it could not read, and comes
// with the listing of the rest.
func (s *Store) List(f Filter) (Listing, error) {
	var mu sync.Mutex
	l := Listing{Jobs: []Summary{}}
	keepNewest := func() {
		slices.SortFunc(l.Jobs, func(a, b Summary) int { return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(a.ID, b.ID)) })
		if f.Limit > 0 {
			l.Jobs = l.Jobs[:min(len(l.Jobs), f.Limit)]
		}
	}
	err := s.scanRecords(func(dir string, r *Record) error {
		err := s.settle(dir, r)
		if differs := f.Agent != "" && f.Agent != r.AgentName() || f.State != "" && f.State != r.state(); differs {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		last := r.Last()
		l.Total++
		l.Starts += last.Number
		l.StartsWithoutPurpose += r.StartsWithoutPurpose
		l.Jobs = append(l.Jobs, Summary{r.ID, r.state(), r.Started, r.AgentName(), last.Purpose, last.Tier, last.End})
		if f.Limit > 0 && len(l.Jobs)/2 > f.Limit {
			keepNewest()
		}
		return err
	})
	keepNewest()
	return l, err
}

// Details is everything on record about one job.
type Details struct {
	*Record
	State     State           `json:"state"`
	Dir       string          `json:"dir"`
	KeptUntil time.Time       `json:"kept_until"` // the first sweep after this removes the job
	Erasure   bool            `json:"erasure_pending"`
	Events    map[int][]Event `json:"events"` // by run
	Decisions []Decision      `json:"decisions"`
}

// Show returns one job.
func (s *Store) Show(id string, tenant *node.Tenant) (*Details, error) {
	r, err := s.Read(id)
	if err != nil {
		return nil, err
	}
	return s.details(s.path(id), r, tenant)
}

func (s *Store) details(dir string, r *Record, tenant *node.Tenant) (*Details, error) {
	err := s.settle(dir, r)
	if err != nil {
		return nil, err
	}
	d := &Details{Record: r, State: r.state(), Dir: dir, Erasure: erasurePending(dir), Events: map[int][]Event{}}
	d.KeptUntil = keptUntil(r, tenant, d.Erasure)
	for run := 1; run <= r.Last().Number; run++ {
		events, err := readEvents(dir, run)
		if err != nil {
			return nil, err
		}
		if len(events) > 0 {
			d.Events[run] = events
		}
	}
	d.Decisions, err = readDecisions(dir, r)
	return d, err
}

// readDecisions returns the decisions of a settled job, with their contests.
func readDecisions(dir string, r *Record) ([]Decision, error) {
	decisions := []Decision{}
	for run := 1; run <= r.Last().Number; run++ {
		d, err := readFile[Decision](decisionPath(dir, run))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if d.Contests, err = readContests(dir, run); err != nil {
			return nil, err
		}
		decisions = append(decisions, *d)
	}
	return decisions, nil
}

func contestDir(dir string, run int) string {
	return filepath.Join(dir, fmt.Sprintf("contests-%d", run))
}
