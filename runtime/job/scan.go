package job

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

const maxProblems = 10

// scan calls visit, from several goroutines, with the name of each directory of the store.
// It holds one batch of names at a time, and a job that fails does not stop the others.
func (s *Store) scan(visit func(name string) error) error {
	root, err := os.Open(s.root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer root.Close()
	var (
		mu       sync.Mutex
		problems []error
		failed   int
		workers  sync.WaitGroup
	)
	report := func(err error) {
		mu.Lock()
		defer mu.Unlock()
		if failed++; failed <= maxProblems {
			problems = append(problems, err)
		}
	}
	names := make(chan string, 1024)
	// More workers than cores, since much of the work is waiting for the disk.
	for range min(4*runtime.GOMAXPROCS(0), 16) {
		workers.Go(func() {
			for name := range names {
				// A job that is gone, or not yet recorded, is no problem.
				if err := visit(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
					report(err)
				}
			}
		})
	}
	for err == nil {
		var batch []fs.DirEntry
		batch, err = root.ReadDir(1024)
		for _, entry := range batch {
			if entry.IsDir() {
				names <- entry.Name()
			}
		}
	}
	close(names)
	workers.Wait()
	if !errors.Is(err, io.EOF) {
		problems = append(problems, err)
	}
	if failed > maxProblems {
		problems = append(problems, fmt.Errorf("and %d more jobs", failed-maxProblems))
	}
	return errors.Join(problems...)
}

// scanRecords is scan for those that only care for jobs with a record.
func (s *Store) scanRecords(visit func(dir string, r *Record) error) error {
	return s.scan(func(name string) error {
		if CheckID(name) != nil {
			return nil
		}
		r, err := readRecord(s.path(name))
		if err != nil {
			return err
		}
		return visit(s.path(name), r)
	})
}

// settle brings r up to date: afterwards its last run lacks an end only if it is running.
// It does so even if the error says that the loss of a run could not be written down.
func (s *Store) settle(dir string, r *Record) error {
	if r.Last().End != nil {
		return nil
	}
	held, err := acquire(dir, unix.LOCK_SH)
	if errors.Is(err, ErrRunning) {
		return nil
	} else if err != nil {
		return err
	}
	defer held.Close()
	current, err := readRecord(dir)
	if err != nil {
		return err
	}
	*r = *current
	return s.closeLost(dir, r)
}
