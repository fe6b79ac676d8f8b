package job

import (
	"fmt"
	"strings"
	"syscall"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	recordFile  = "record.json"
	erasureFile = "erasure.json"
	homeDir     = "home"

	maxRuns          = 20 // older runs leave the record; their events and decisions stay
	maxCommandLength = 2048
	maxSubjectLength = 256
)

// Record is what the node knows of a job. No session can read or change it.
type Record struct {
	Format
	ID      string    `json:"id"`
	Started time.Time `json:"started"` // of the first run: retention counts from here
	Agent   *Agent    `json:"agent,omitempty"`
	Subject string    `json:"subject,omitempty"`
	From    string    `json:"from,omitempty"`   // the job that handed off to this one
	Origin  *Agent    `json:"origin,omitempty"` // the agent that the chain of hand-offs started on

	StartsWithoutPurpose int   `json:"starts_without_purpose"`
	Runs                 []Run `json:"runs"`
}

// Last returns the latest run.
func (r *Record) Last() *Run { return &r.Runs[len(r.Runs)-1] }

// AgentName returns the name of the job's agent, or "" for a bare command.
func (r *Record) AgentName() string {
	if r.Agent == nil {
		return ""
	}
	return r.Agent.Name
}

// Decides reports whether each run of the job gets a decision record.
func (r *Record) Decides() bool { return r.Subject != "" && r.Agent != nil && r.Agent.Decides }

// durable reports whether someone may be asked to produce this record.
func (r *Record) durable() bool { return r.Subject != "" || r.Agent != nil && r.Agent.KeepFor != "" }

// Run is one start of a job.
type Run struct {
	Number       int       `json:"number"`
	Started      time.Time `json:"started"`
	Purpose      string    `json:"purpose,omitempty"`
	Tier         string    `json:"tier,omitempty"`
	OutsideEvent bool      `json:"outside_event,omitempty"`
	Workdir      string    `json:"workdir,omitempty"`
	Scratch      string    `json:"scratch,omitempty"`
	Command      string    `json:"command,omitempty"` // quoted for a shell, and cut if long
	Runtime      string    `json:"runtime,omitempty"` // our own version, in a run that decides
	End          *End      `json:"end,omitempty"`
}

// End is when and how a run ended. A lost run ends when the loss is noticed.
type End struct {
	Time time.Time `json:"time"`
	Outcome
}

// Outcome is how a run ended, as the node saw it.
type Outcome struct {
	Code   int            `json:"code"`
	Signal syscall.Signal `json:"signal,omitempty"`
	Reason string         `json:"reason,omitempty"` // empty if the command ended by itself
}

// Reasons for which a run ends.
const (
	Timeout      = "timeout"
	OutOfMemory  = "oom"
	Stopped      = "stopped"
	Refused      = "refused"
	VerifyFailed = "verify failed"
	Lost         = "lost"
)

// OwnFailure is the exit code of the node's own refusals and failures.
const OwnFailure = 125

func (o Outcome) String() string {
	switch o.Reason {
	case "":
		return fmt.Sprintf("exit %d", o.Code)
	case Lost, Refused:
		return o.Reason
	}
	return fmt.Sprintf("%s (exit %d)", o.Reason, o.Code)
}

// CheckSubject refuses a data subject's ID that a later erasure could fail to spell.
func CheckSubject(subject string) error {
	if subject == "" || len(subject) > maxSubjectLength || !utf8.ValidString(subject) || strings.TrimSpace(subject) != subject ||
		strings.ContainsFunc(subject, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return fmt.Errorf("subject %.80q: use 1 to %d bytes of printable text with no space at either end, such as customer:4711", subject, maxSubjectLength)
	}
	return nil
}
