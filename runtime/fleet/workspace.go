package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"oz0/runtime/job"
	"oz0/runtime/runner"
)

// What a job of the fleet keeps in its directory on the node that ran it.
const (
	stdoutFile = "stdout"
	stderrFile = "stderr"
	patchFile  = "result.patch"
)

// workspace turns a source into a job's working directory, and that into a patch.
type workspace struct {
	source         Source
	protocols      string
	stdout, stderr io.Writer

	dir, work string // the job's own directory, and its working directory
	base      string
	files     []*os.File
	collected bool
}

// run runs a job in a new directory of req.Scratch.
func (w *workspace) run(ctx context.Context, r runner.Runner, req runner.Request) (job.Outcome, error) {
	w.work = filepath.Join(req.Scratch, "work")
	if err := os.Mkdir(w.work, 0o700); err != nil {
		return runner.Refusal(), err
	}
	defer func() {
		for _, f := range w.files {
			f.Close()
		}
	}()
	req.Workspace, req.Workdir, req.Fresh = w, w.work, true
	return r.Run(ctx, req)
}

func (w *workspace) create(name string) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(w.dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		w.files = append(w.files, f)
	}
	return f, err
}

// Prepare implements runner.Workspace.
func (w *workspace) Prepare(ctx context.Context, j *job.Job) (stdout, stderr io.Writer, err error) {
	w.dir = j.Dir()
	keptOut, outErr := w.create(stdoutFile)
	keptErr, errErr := w.create(stderrFile)
	if err = errors.Join(outErr, errErr); err == nil {
		w.base, err = w.source.checkout(ctx, w.work, w.protocols)
	}
	if err == nil && w.source.URL != "" {
		err = j.Log(job.Event{Class: job.Input, Name: "repository", Detail: w.source.URL, Digest: "git:" + w.base})
	}
	return io.MultiWriter(w.stdout, keptOut), io.MultiWriter(w.stderr, keptErr), err
}

// Collect implements runner.Workspace.
func (w *workspace) Collect(inSession func(argv []string, stdout io.Writer) error) error {
	patch, err := w.create(patchFile)
	if err == nil {
		err = inSession(diffCommand(w.base), patch)
	}
	if w.collected = err == nil; w.collected {
		return nil
	}
	if kept := filepath.Join(w.dir, "work"); os.Rename(w.work, kept) == nil {
		return fmt.Errorf("making the patch: %w\nthe job's files are kept in %s", err, kept)
	}
	return fmt.Errorf("making the patch: %w", err)
}

// readPatch returns what changed, which is nothing if the job never got that far.
func (w *workspace) readPatch(where string) ([]byte, error) {
	if !w.collected {
		return nil, nil
	}
	path := filepath.Join(w.dir, patchFile)
	if info, err := os.Stat(path); err == nil && info.Size() > maxPatch {
		return nil, fmt.Errorf("the patch is larger than %d MiB: fetch it from %s, and list what a build leaves in .gitignore", maxPatch>>20, where)
	}
	return os.ReadFile(path)
}
