package job

import (
	"flag"
	"fmt"
	"runtime"
	"testing"
	"time"
)

var manyJobs = flag.Int("jobs", 1200, "how many jobs TestManyJobs makes")

// TestManyJobs logs times with -v. A tenth of the jobs are about one person, and half of those are held.
func TestManyJobs(t *testing.T) {
	s, n := newStore(t), *manyJobs/20*20
	for i := range n {
		start := Start{ID: fmt.Sprint("job", i), Tier: "bwrap", Workdir: "/home/someone/project", Command: []string{"make", "test"}}
		if i%20 == 0 {
			start.Agent = books
		}
		if i%10 == 0 {
			start.Subject = "p"
		}
		j, err := s.Begin(start)
		check(t, err)
		check(t, j.End(Outcome{}))
	}
	measure := func(name string, got func() (int, error), want int) {
		var stats runtime.MemStats
		began := time.Now()
		count, err := got()
		runtime.ReadMemStats(&stats)
		t.Logf("%s over %d jobs: %v; the heap never passed %d MB", name, n, time.Since(began).Round(time.Millisecond), stats.HeapSys>>20)
		if err != nil || count != want || stats.HeapSys > 64<<20 {
			t.Errorf("%s: %d jobs, want %d; %d bytes of heap; %v", name, count, want, stats.HeapSys, err)
		}
	}
	measure("list", func() (int, error) { l, err := s.List(Filter{Limit: 50}); return l.Total, err }, n)
	measure("sweep of none", func() (int, error) { swept, err := s.Sweep(tenant, false); return swept.Kept, err }, n)
	measure("erase", func() (int, error) { e, err := s.Erase("p", tenant); return e.Erased, err }, n/20)
	measure("sweep of all", func() (int, error) {
		swept, err := at(s, 400*day).Sweep(tenant, false)
		return swept.Removed + swept.Erased, err
	}, n-n/20)
}
