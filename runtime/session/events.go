package session

import (
	"errors"
	"time"

	"oz0/runtime/egress"
	"oz0/runtime/job"
)

func (s *Session) emit(kind EventKind, detail string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The last places are kept for what matters most.
	if s.over || len(s.events) >= cap(s.events)-32 && !kind.Notice() && kind != Ended {
		return
	}
	select {
	case s.events <- Event{time.Now(), kind, detail}:
	default:
	}
	if s.over = kind == Ended; s.over {
		close(s.events)
	}
}

// notice tells the user and the job's record.
func (s *Session) notice(kind EventKind, detail string) {
	s.emit(kind, detail)
	s.mu.Lock()
	askedFor := s.record == nil && (kind == Unconfined || s.reason == Timeout)
	s.mu.Unlock()
	if askedFor {
		return // not worth a record of its own
	}
	if record, err := s.needRecord(); err == nil {
		record.Note(string(kind), detail)
	} else {
		s.plan.node.log.Error("cannot record the job", "error", err)
	}
}

func (s *Session) refused(r egress.Refusal) {
	s.emit(Refused, r.Target()+": "+r.Why())
	record, err := s.needRecord()
	if err == nil {
		err = egress.AppendLog(record.Dir(), r)
	}
	if err != nil {
		s.plan.node.log.Error("cannot log a refusal", "error", err)
	}
}

// needRecord begins the job's record if it has none yet.
func (s *Session) needRecord() (_ *job.Job, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.plan; s.record == nil {
		if s.recorded {
			return nil, errors.New("the session has ended")
		}
		s.record, err = p.node.jobs.Begin(job.Start{
			ID: s.id, Agent: p.Agent, Workdir: p.view.workdir, Command: p.Command, Tier: string(s.Tier()), OutsideEvent: p.OutsideEvent,
		})
	}
	return s.record, err
}

func (s *Session) endRecord(outcome job.Outcome) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.recorded = true; s.record == nil || s.record == s.plan.Record {
		return nil
	}
	return s.record.End(outcome)
}

// step logs how long the session has taken to get this far.
func (s *Session) step(name string) {
	s.plan.node.log.Debug(name, "job", s.id, "after", time.Since(s.started))
}
