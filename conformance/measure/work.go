package measure

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

// Probe is the name under which oz0-node runs Work.
const Probe = "work"

// Workload is something that is timed inside a sandbox, so that the sandbox's start does not count.
type Workload []string

// Files creates, looks up, reads, renames and removes 1,000 small files below dir, in which $NAME is expanded.
func Files(dir string) Workload { return Workload{"files", dir} }

// Spawn starts a shell that exits at once.
func Spawn() Workload { return Workload{"script", "", ":"} }

// Script runs a shell script. Before each run, reset is run and not timed.
func Script(reset, script string) Workload { return Workload{"script", reset, script} }

// Work does a workload and prints its figure.
func Work(args []string) error {
	var figure float64
	var err error
	switch {
	case len(args) == 2 && args[0] == "files":
		figure, err = repeat(nil, func() error { return churn(os.ExpandEnv(args[1])) })
	case len(args) == 3 && args[0] == "script":
		figure, err = repeat(shell(args[1]), shell(args[2]))
	case len(args) == 5 && args[0] == "transfer":
		figure, err = transferWork(Route(args[1]), args[2], args[3], args[4])
	default:
		err = fmt.Errorf("there is no workload %q", args)
	}
	if err == nil {
		_, err = fmt.Println(figure)
	}
	return err
}

// repeat returns the median time of work, which it does often enough for a steady figure.
func repeat(reset, work func() error) (float64, error) {
	const enough = 200 * time.Millisecond
	var samples []float64
	for first := time.Now(); len(samples) == 0 || time.Since(first) < enough && len(samples) < 200; {
		if reset != nil {
			if err := reset(); err != nil {
				return 0, err
			}
		}
		began := time.Now()
		if err := work(); err != nil {
			return 0, err
		}
		samples = append(samples, time.Since(began).Seconds())
	}
	return Summarise(samples...).Median, nil
}

func shell(script string) func() error {
	if script == "" {
		return nil
	}
	return func() error {
		cmd := exec.Command("/bin/sh", "-ec", script)
		cmd.Stderr = os.Stderr
		return cmd.Run()
	}
}

func churn(parent string) error {
	const dirs, filesEach = 20, 50
	root, err := os.MkdirTemp(parent, "churn")
	if err != nil {
		return err
	}
	content := make([]byte, 1024)
	for d := range dirs {
		dir := filepath.Join(root, strconv.Itoa(d))
		err = errors.Join(err, os.Mkdir(dir, 0o755))
		for f := 0; f < filesEach && err == nil; f++ {
			name := filepath.Join(dir, strconv.Itoa(f))
			err = errors.Join(os.WriteFile(name+".new", content, 0o644), os.Rename(name+".new", name))
		}
	}
	if err == nil {
		err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil {
				_, err = os.Lstat(path)
			}
			if err == nil && !entry.IsDir() {
				_, err = os.ReadFile(path)
			}
			return err
		})
	}
	return errors.Join(err, os.RemoveAll(root))
}
