package job

import (
	"fmt"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"
)

// Decision is the record of one run that made or prepared a decision about a person.
type Decision struct {
	Format
	ID      string    `json:"id"` // JOB/RUN
	Job     string    `json:"job"`
	Subject string    `json:"subject"`
	Purpose string    `json:"purpose,omitempty"`
	Started time.Time `json:"started"`
	Agent   Agent     `json:"agent"` // with its version and models
	Runtime string    `json:"runtime"`
	Tier    string    `json:"tier"`

	Inputs       []Event       `json:"inputs"`
	Steps        []Event       `json:"steps"`
	Rules        []Event       `json:"rules"`
	Approvals    []Event       `json:"approvals"`
	Notes        []Event       `json:"notes"`
	Participants []Participant `json:"participants"`

	Outcome        End    `json:"outcome"`
	ClaimedOutcome *Event `json:"claimed_outcome,omitempty"` // the last that the session reported

	Contests []Contest `json:"contests,omitempty"` // stored beside the decision, which never changes
}

// Participant is someone or something that took part in a decision. People appear by role alone.
type Participant struct {
	Role    string `json:"role"`
	Name    string `json:"name,omitempty"`
	Claimed bool   `json:"claimed,omitempty"`
}

// Contest is a person's dispute of a decision.
type Contest struct {
	Format
	Time   time.Time `json:"time"`
	Reason string    `json:"reason,omitempty"`
}

func decisionPath(dir string, run int) string {
	return filepath.Join(dir, fmt.Sprintf("decision-%d.json", run))
}

func writeDecision(dir string, r *Record) error {
	run := r.Last()
	events, err := readEvents(dir, run.Number)
	if err != nil {
		return err
	}
	of := func(class Class) []Event {
		return slices.DeleteFunc(slices.Clone(events), func(e Event) bool { return e.Class != class })
	}
	d := Decision{
		Format: Format{formatVersion}, ID: fmt.Sprintf("%s/%d", r.ID, run.Number), Job: r.ID, Subject: r.Subject,
		Purpose: run.Purpose, Started: run.Started, Agent: *r.Agent, Runtime: run.Runtime, Tier: run.Tier,
		Inputs: of(Input), Steps: of(Step), Rules: of(Rule), Approvals: of(Approval), Notes: of(Note),
		Participants: participants(r, events), Outcome: *run.End,
	}
	if claims := of(Result); len(claims) > 0 {
		d.ClaimedOutcome = &claims[len(claims)-1]
	}
	return writeFile(decisionPath(dir, run.Number), d, true)
}

func participants(r *Record, events []Event) []Participant {
	starter := "operator"
	if r.Last().OutsideEvent {
		starter = "outside event"
	}
	all := []Participant{{Role: starter}, {Role: "agent", Name: r.Agent.Name}}
	if r.Origin != nil {
		all = append(all, Participant{Role: "originating agent", Name: r.Origin.Name})
	}
	seen := map[Participant]bool{}
	for _, e := range events {
		if p := (Participant{Role: e.Role, Claimed: e.Claimed}); e.Role != "" && !seen[p] {
			seen[p] = true
			all = append(all, p)
		}
	}
	return all
}

func runtimeVersion() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "oz0"
	}
	return fmt.Sprintf("oz0 %s, %s", info.Main.Version, info.GoVersion)
}
