package job

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"oz0/runtime/node"
	"oz0/tiers/disk"
)

const maxReasonLength = 10_000

// scanSubject visits the jobs about one person.
func (s *Store) scanSubject(subject string, visit func(dir string, r *Record) error) error {
	if err := CheckSubject(subject); err != nil {
		return err
	}
	return s.scanRecords(func(dir string, r *Record) error {
		if r.Subject != subject {
			return nil
		}
		return visit(dir, r)
	})
}

// Decisions returns the decision records about a person, oldest first.
func (s *Store) Decisions(subject string) ([]Decision, error) {
	var mu sync.Mutex
	all := []Decision{}
	err := s.scanSubject(subject, func(dir string, r *Record) error {
		if err := s.settle(dir, r); err != nil {
			return err
		}
		decisions, err := readDecisions(dir, r)
		mu.Lock()
		defer mu.Unlock()
		all = append(all, decisions...)
		return err
	})
	slices.SortFunc(all, func(a, b Decision) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) })
	return all, err
}

// Bundle writes every record about a person as one JSON document.
// After an error the document is unfinished, so that nobody takes it for the whole.
func (s *Store) Bundle(w io.Writer, subject string, tenant *node.Tenant) error {
	if err := CheckSubject(subject); err != nil {
		return err
	}
	quoted, _ := json.Marshal(subject)
	const head = "{\n  \"version\": %d,\n  \"subject\": %s,\n  \"created\": %q,\n  \"jobs\": ["
	if _, err := fmt.Fprintf(w, head, formatVersion, quoted, s.Now().UTC().Format(time.RFC3339)); err != nil {
		return err
	}
	var mu sync.Mutex
	separator := ""
	err := s.scanSubject(subject, func(dir string, r *Record) error {
		details, err := s.details(dir, r, tenant)
		if err != nil {
			return err
		}
		data, err := json.MarshalIndent(details, "    ", "  ")
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		_, err = fmt.Fprintf(w, "%s\n    %s", separator, data)
		separator = ","
		return err
	})
	if err == nil {
		_, err = io.WriteString(w, "\n  ]\n}\n")
	}
	return err
}

// Contest records that a person disputes a decision, and returns that decision's ID.
// The ID may be left out if there is only one decision about them.
func (s *Store) Contest(subject, id, reason string) (string, error) {
	if len(reason) > maxReasonLength {
		return "", fmt.Errorf("the reason is longer than %d bytes: shorten it, or name a document that holds it", maxReasonLength)
	}
	decisions, err := s.Decisions(subject)
	if id != "" {
		decisions = slices.DeleteFunc(decisions, func(d Decision) bool { return d.ID != id && d.Job != id })
	}
	switch {
	case err != nil && (id == "" || len(decisions) == 0):
		return "", err
	case len(decisions) == 0:
		return "", fmt.Errorf("no such decision about %s: `oz0 subject decisions` lists them", subject)
	case len(decisions) > 1:
		return "", fmt.Errorf("there are %d decisions about %s: name one with --decision, such as %s", len(decisions), subject, decisions[0].ID)
	}
	d := decisions[0]
	run, err := strconv.Atoi(strings.TrimPrefix(d.ID, d.Job+"/"))
	if err != nil {
		return "", err
	}
	// Not MkdirAll: that would bring back a job that was erased just now.
	dir := contestDir(s.path(d.Job), run)
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return d.ID, writeFile(filepath.Join(dir, rand.Text()+".json"), Contest{Format{formatVersion}, s.Now().UTC(), reason}, true)
}

func readContests(dir string, run int) (contests []Contest, err error) {
	entries, err := os.ReadDir(contestDir(dir, run))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), disk.TempPrefix) {
			continue
		}
		contest, err := readFile[Contest](filepath.Join(contestDir(dir, run), entry.Name()))
		if err != nil {
			return nil, err
		}
		contests = append(contests, *contest)
	}
	slices.SortFunc(contests, func(a, b Contest) int { return a.Time.Compare(b.Time) })
	return contests, nil
}

// Erasure says what became of a request to erase a person's jobs.
type Erasure struct {
	Erased   int        `json:"erased"`
	Running  int        `json:"running"` // erased by the first sweep after they end
	Deferred []Deferral `json:"deferred"`
}

// Deferral is the jobs of one agent that its period still holds.
type Deferral struct {
	Agent string    `json:"agent"`
	Jobs  int       `json:"jobs"`
	Until time.Time `json:"until"` // when the last of them comes due
}

type erasureRequest struct {
	Format
	Time time.Time `json:"time"`
}

// Erase removes the jobs about a person that may go now, and marks the rest for the sweep.
func (s *Store) Erase(subject string, tenant *node.Tenant) (Erasure, error) {
	var mu sync.Mutex
	e := Erasure{Deferred: []Deferral{}}
	err := s.scanSubject(subject, func(dir string, r *Record) error {
		gone, err := s.removeIfDue(dir, r, tenant, true, false)
		if !gone && !erasurePending(dir) {
			err = errors.Join(err, writeFile(filepath.Join(dir, erasureFile), erasureRequest{Format{formatVersion}, s.Now().UTC()}, false))
		}
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		switch until := keptUntil(r, tenant, true); {
		case gone:
			e.Erased++
		case until.After(s.Now()):
			e.postpone(r.AgentName(), until)
		default:
			e.Running++
		}
		return nil
	})
	return e, err
}

func (e *Erasure) postpone(agent string, until time.Time) {
	i, found := slices.BinarySearchFunc(e.Deferred, agent, func(d Deferral, name string) int { return cmp.Compare(d.Agent, name) })
	if !found {
		e.Deferred = slices.Insert(e.Deferred, i, Deferral{Agent: agent})
	}
	d := &e.Deferred[i]
	if d.Jobs++; until.After(d.Until) {
		d.Until = until
	}
}
