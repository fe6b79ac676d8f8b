package job

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Class says what part an event plays in a record.
type Class string

// The classes of events.
const (
	Note     Class = "note"
	Input    Class = "input"
	Rule     Class = "rule"
	Step     Class = "step"
	Approval Class = "approval"
	Result   Class = "outcome"
)

// Event is one line of a run's journal.
type Event struct {
	Time    time.Time `json:"time"`
	Class   Class     `json:"class"`
	Name    string    `json:"name"`
	Detail  string    `json:"detail,omitempty"`
	Digest  string    `json:"digest,omitempty"`
	Role    string    `json:"role,omitempty"`    // of whoever took this step or gave this approval
	Claimed bool      `json:"claimed,omitempty"` // said by the session, not seen by the node
}

type journalLine struct {
	Format
	Event
}

// budget is what an event counts against, so that a flood of one sort hides no other.
type budget struct {
	class   Class
	claimed bool
	note    string
}

func (e Event) budget() (budget, int) {
	switch e.Class {
	case Note:
		return budget{class: Note, note: e.Name}, 100
	case Step:
		return budget{class: Step, claimed: e.Claimed}, 10_000
	}
	return budget{class: e.Class, claimed: e.Claimed}, 1000
}

// ErrJournalFull means that a run has recorded as many events of that sort as it may.
var ErrJournalFull = errors.New("the job's record holds no more events of this sort")

func journalPath(dir string, run int) string {
	return filepath.Join(dir, fmt.Sprintf("events-%d.jsonl", run))
}

// Note records something that happened to the run. A failure to write it is reported by End.
func (j *Job) Note(kind, detail string) { _ = j.Log(Event{Class: Note, Name: kind, Detail: detail}) }

// Log appends an event to the run's journal, where it survives the death of this process.
func (j *Job) Log(e Event) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ended {
		return fmt.Errorf("job %s has ended", j.ID())
	}
	e.Name, e.Detail, e.Role = clip(e.Name, 200), clip(e.Detail, 2000), clip(e.Role, 64)
	sort, limit := e.budget()
	j.logged[sort]++
	if j.logged[sort] <= limit {
		return j.append(e)
	}
	if j.logged[sort] == limit+1 {
		_ = j.append(Event{Class: Note, Name: "truncated", Detail: fmt.Sprintf("more than %d events like %s %q: the rest are not recorded", limit, e.Class, e.Name)})
	}
	return ErrJournalFull
}

func (j *Job) append(e Event) error {
	e.Time = j.store.Now().UTC()
	line, err := json.Marshal(journalLine{Format{formatVersion}, e})
	if err == nil && j.journal == nil {
		j.journal, err = os.OpenFile(journalPath(j.dir, j.record.Last().Number), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	}
	if err == nil {
		if j.journalErr != nil {
			line = append([]byte{'\n'}, line...) // the failed write may have left half a line
		}
		_, err = j.journal.Write(append(line, '\n'))
	}
	if err != nil {
		j.journalErr = err
	}
	return err
}

func readEvents(dir string, run int) ([]Event, error) {
	data, err := os.ReadFile(journalPath(dir, run))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	events := []Event{}
	for text := range bytes.Lines(data) {
		var line journalLine
		// A line that a crash cut short is no event.
		if json.Unmarshal(text, &line) == nil {
			events = append(events, line.Event)
		}
	}
	return events, nil
}
