package job

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"oz0/runtime/agent"
	"oz0/runtime/node"
)

const day = 24 * time.Hour

var (
	epoch  = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	tenant = &node.Tenant{Retention: "30d"}
	scorer = &agent.Definition{Name: "scorer", Version: "1.2", Digest: "sha256:aa", Model: "local/a", Judges: []string{"local/b"}, DecidesAboutSubject: true}
	books  = &agent.Definition{Name: "books", KeepFor: "1y"}
)

func newStore(t testing.TB) *Store { return at(NewStore(t.TempDir()), 0) }

// at sets the store's clock.
func at(s *Store, since time.Duration) *Store {
	s.Now = func() time.Time { return epoch.Add(since) }
	return s
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func begin(t testing.TB, s *Store, start Start) *Job {
	t.Helper()
	j, err := s.Begin(start)
	check(t, err)
	t.Cleanup(func() { _ = j.End(Outcome{}) })
	return j
}

func finish(t testing.TB, s *Store, start Start) *Job {
	t.Helper()
	j := begin(t, s, start)
	check(t, j.End(Outcome{}))
	return j
}

func show(t testing.TB, s *Store, id string) *Details {
	t.Helper()
	d, err := s.Show(id, tenant)
	check(t, err)
	return d
}

func TestAcceptedIDsNameOneChildOfTheStore(t *testing.T) {
	for _, id := range []string{"", ".", "..", "../x", "a/b", "-x", ".removed-x", "a b", "a\n", "é", strings.Repeat("a", 65)} {
		if CheckID(id) == nil {
			t.Errorf("accepted %q", id)
		}
	}
	check(t, errors.Join(CheckID(NewID()), CheckID("Fix-1.2_b")))
	rapid.Check(t, func(t *rapid.T) {
		id := rapid.StringOf(rapid.RuneFrom([]rune("aZ0./-_ \x00"))).Draw(t, "id")
		if CheckID(id) == nil && (filepath.Dir(filepath.Join("/jobs", id)) != "/jobs" || strings.ContainsAny(id, "/ \x00")) {
			t.Fatalf("accepted %q", id)
		}
	})
}

func TestRecordsArePrivateAndOutsideHome(t *testing.T) {
	s := newStore(t)
	j := begin(t, s, Start{Agent: scorer, Subject: "p"})
	j.Note("tier", "none")
	check(t, j.End(Outcome{}))
	files := 0
	check(t, filepath.Walk(s.root, func(path string, info fs.FileInfo, _ error) error {
		if info.Mode().Perm()&0o077 != 0 || strings.HasPrefix(path, j.Home()+"/") {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		if data, err := os.ReadFile(path); err == nil {
			if files++; !strings.HasPrefix(string(data), `{"version":1,`) {
				t.Errorf("%s has no version: %s", path, data)
			}
		}
		return nil
	}))
	if files != 3 {
		t.Errorf("%d files, want a record, a journal and a decision", files)
	}
}

func TestOnlyOneStartWinsAndReadersNeverBlockIt(t *testing.T) {
	s := newStore(t)
	j := begin(t, s, Start{ID: "a"})
	if _, err := s.Begin(Start{ID: "a"}); !errors.Is(err, ErrRunning) {
		t.Fatalf("second start: %v", err)
	}
	if state := show(t, s, "a").State; state != StateRunning {
		t.Fatal(state)
	}
	check(t, j.End(Outcome{}))
	done := make(chan struct{})
	var reader sync.WaitGroup
	reader.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				if l, err := s.List(Filter{State: StateLost}); err != nil || l.Total != 0 {
					t.Errorf("a live job read as lost: %v, %v", l, err)
				}
			}
		}
	})
	defer reader.Wait()
	defer close(done)
	for range 100 {
		finish(t, s, Start{ID: "a"})
	}
	if r := show(t, s, "a"); len(r.Runs) != maxRuns || r.Last().Number != 101 {
		t.Errorf("%d runs kept, the last is %d", len(r.Runs), r.Last().Number)
	}
}

func TestRerunKeepsHomeStartAgentAndSubject(t *testing.T) {
	s := newStore(t)
	first := finish(t, s, Start{ID: "a", Agent: books, Subject: "p", Purpose: "support"})
	check(t, os.WriteFile(filepath.Join(first.Home(), "state"), nil, 0o600))
	finish(t, at(s, day), Start{ID: "a", Agent: &agent.Definition{Name: "books", KeepFor: "1d"}})
	last := finish(t, s, Start{ID: "a"})
	_, err := os.Stat(filepath.Join(last.Home(), "state"))
	check(t, err)
	if d := show(t, s, "a"); !d.Started.Equal(epoch) || d.Subject != "p" || d.Agent.KeepFor != "1y" || d.StartsWithoutPurpose != 2 {
		t.Errorf("%+v, %+v", d.Record, d.Agent)
	}
	for want, start := range map[string]Start{
		"belongs to agent books": {ID: "a", Agent: scorer},
		"another subject":        {ID: "a", Subject: "q"},
		"exists already":         {ID: "a", Fresh: true},
		"printable":              {ID: "b", Subject: "p\n"},
	} {
		if _, err := s.Begin(start); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	finish(t, s, Start{ID: "a", Agent: books, Subject: "p"})
}

func TestHandOffCarriesTheSubjectAndTheFirstAgent(t *testing.T) {
	s := newStore(t)
	finish(t, s, Start{ID: "a", Agent: scorer, Subject: "p"})
	finish(t, s, Start{ID: "b", Agent: books, From: show(t, s, "a").HandOff()})
	finish(t, s, Start{ID: "c", Agent: books, From: show(t, s, "b").HandOff()})
	if rerun := finish(t, s, Start{ID: "c", Agent: books}); rerun.Origin().Name != "scorer" || show(t, s, "c").Subject != "p" {
		t.Errorf("%+v", show(t, s, "c").Record)
	}
	if _, err := s.Begin(Start{Subject: "q", From: show(t, s, "a").HandOff()}); err == nil {
		t.Error("a hand-off changed the subject")
	}
}

func TestListCountsAllAndShowsTheNewest(t *testing.T) {
	s := newStore(t)
	for i, id := range strings.Split("abcdefghij", "") {
		finish(t, at(s, time.Duration(i)*time.Hour), Start{ID: id, Agent: books, Purpose: []string{"", "support"}[i%2]})
	}
	check(t, begin(t, at(s, -day), Start{ID: "failed"}).End(Outcome{Code: 3}))
	l, err := s.List(Filter{Agent: "books", Limit: 2})
	if err != nil || len(l.Jobs) != 2 || l.Jobs[0].ID != "j" || l.Jobs[1].ID != "i" || l.Total != 10 || l.StartsWithoutPurpose != 5 {
		t.Errorf("%+v, %v", l, err)
	}
	if l, _ := s.List(Filter{State: StateFailed}); l.Total != 1 || l.Jobs[0].End.Code != 3 {
		t.Errorf("%+v", l)
	}
}

func TestAFloodOfEventsHidesNoOthers(t *testing.T) {
	s := newStore(t)
	j := begin(t, s, Start{ID: "a"})
	for range 300 {
		j.Note("protection restored", strings.Repeat("x", 1<<16))
	}
	j.Note("out of memory", "")
	events := show(t, s, "a").Events[1]
	if len(events) != 102 || events[100].Name != "truncated" || events[101].Name != "out of memory" || len(events[0].Detail) > 3000 {
		t.Errorf("%d events", len(events))
	}
}
