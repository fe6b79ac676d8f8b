package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"

	"oz0/runtime/agent"
	"oz0/runtime/job"
	"oz0/runtime/node"
	"oz0/runtime/runner"
	"oz0/tiers/disk"
)

// Job is a job for the fleet. Of its Request, what names this machine's files or tiers does not travel.
type Job struct {
	runner.Request
	Source    Source
	FromID    string        // a job of the fleet that hands off to this one, if Request.From is nil
	Retries   int           // how many times to start again when the node is lost
	LostAfter time.Duration // how long a node may be silent
}

// Result is how a job of the fleet ended.
type Result struct {
	Job     string
	Outcome job.Outcome
	Patch   []byte // for git apply; empty if nothing changed
}

var errLocal = errors.New("a job with data: local runs only on the node that starts it")

// staysLocal reports whether nothing about a job may leave the node that starts it.
func staysLocal(def *agent.Definition, from *job.HandOff) bool {
	return def.Local || from != nil && from.Local
}

// StaysLocal reports whether the job has to run on this node.
func (j Job) StaysLocal() bool { return staysLocal(j.Agent, j.From) }

// RunHere runs a job that stays local with the same input and result as any other. Temporal never hears of it.
func RunHere(ctx context.Context, r runner.Runner, j Job) (result Result, err error) {
	if j.FromID != "" {
		return result, fmt.Errorf("--from: job %s is not on this node, and %s has data: local", j.FromID, j.Agent.Name)
	}
	if err := j.Source.check(); err != nil {
		return result, err
	}
	if j.Scratch, err = job.NewScratch(); err != nil {
		return result, err
	}
	j.JobID = cmp.Or(j.JobID, job.NewID())
	r.Log.Info("running on this node, because the job's data is local", "job", j.JobID)
	space := &workspace{source: j.Source, protocols: allProtocols, stdout: j.Stdout, stderr: j.Stderr}
	outcome, err := space.run(ctx, r, j.Request)
	patch, patchErr := space.readPatch(filepath.Join(space.dir, patchFile))
	return Result{j.JobID, outcome, patch}, errors.Join(err, patchErr, disk.RemoveTree(j.Scratch))
}

// Run submits a job and waits for it, and cancels it if ctx ends first.
func Run(ctx context.Context, dataDir string, log hclog.Logger, j Job) (Result, error) {
	j.JobID = cmp.Or(j.JobID, job.NewID())
	if j.StaysLocal() {
		return Result{}, errLocal
	}
	if err := j.Source.check(); err != nil {
		return Result{}, err
	}
	tenant, err := node.LoadTenant(dataDir)
	if err != nil {
		return Result{}, err
	}
	req, err := j.request(tenant)
	if err != nil {
		return Result{}, err
	}
	f, err := Dial(ctx, log)
	if err != nil {
		return Result{}, err
	}
	defer f.Close()
	if j.FromID != "" {
		if req.From, err = f.handOff(ctx, j.FromID); err != nil {
			return Result{}, err
		}
	}
	if err := f.checkHistory(ctx, j.Agent.Name, job.KeepFor(tenant, j.Agent.Name, j.Agent.KeepFor)); err != nil {
		return Result{}, err
	}
	return f.submitAndWait(ctx, req, j.Stdout, j.Stderr)
}

func (j Job) request(tenant *node.Tenant) (req request, err error) {
	req = request{
		Version: formatVersion, ID: j.JobID, Needs: needsOf(j.Agent, j.OutsideEvent), Agent: job.Describe(j.Agent),
		Args: j.Args, Source: j.Source, Subject: j.Subject, From: j.From, OutsideEvent: j.OutsideEvent,
		Timeout: j.Timeout, Retries: j.Retries, LostAfter: j.LostAfter,
	}
	last := req
	last.Attempt = 1 + j.Retries
	switch {
	case j.Retries < 0 || j.Retries > maxRetries:
		return req, fmt.Errorf("--retries: use 0 to %d", maxRetries)
	case j.LostAfter < 2*time.Second:
		return req, errors.New("--lost-after: use 2s or more")
	case j.Subject != "":
		err = job.CheckSubject(j.Subject)
	}
	if err := cmp.Or(err, job.CheckID(last.jobID())); err != nil {
		return req, err
	}
	if req.Purpose, err = j.CheckPurpose(tenant); err != nil {
		return req, err
	}
	req.Definition, err = pack(j.Agent)
	return req, err
}

func (f *Fleet) submitAndWait(ctx context.Context, req request, stdout, stderr io.Writer) (Result, error) {
	// Once the job may exist, an interrupt has to cancel it, not abandon it.
	steady, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer giveUp(nil)
	_, err := f.client.ExecuteWorkflow(steady, client.StartWorkflowOptions{
		ID: workflowID(req.ID), TaskQueue: workflowQueue, WorkflowExecutionErrorWhenAlreadyStarted: true,
		WorkflowIDReusePolicy: enums.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE,
	}, workflowName, req)
	if _, ok := errors.AsType[*serviceerror.WorkflowExecutionAlreadyStarted](err); ok {
		return Result{}, fmt.Errorf("the fleet already has job %s: follow it with `oz0 fleet wait %[1]s`, or choose another --job", req.ID)
	} else if err != nil {
		return Result{}, fmt.Errorf("submitting job %s: %w", req.ID, err)
	}
	w := &watch{Fleet: f, id: req.ID, stdout: stdout, stderr: stderr}
	defer context.AfterFunc(ctx, func() {
		f.log.Info("cancelling", "job", req.ID)
		if err := f.Cancel(steady, req.ID); err != nil {
			giveUp(err)
		} else if !w.running.Load() {
			// With no worker at all, nothing would close the job. One that comes later sees the cancellation first.
			giveUp(errCancelled)
		}
	})()
	result, err := w.follow(steady)
	if cause := context.Cause(steady); err != nil && errors.Is(cause, errCancelled) {
		return Result{Job: req.ID, Outcome: runner.Interruption()}, nil
	} else if err != nil && cause != nil {
		return result, cause
	}
	return result, err
}

// Cancel asks the job's node to stop it, or takes it out of its queue.
func (f *Fleet) Cancel(ctx context.Context, id string) error {
	return f.explain(id, f.client.CancelWorkflow(ctx, workflowID(id), ""))
}

func (f *Fleet) explain(id string, err error) error {
	if _, ok := errors.AsType[*serviceerror.NotFound](err); ok {
		return fmt.Errorf("job %s: %w in Temporal namespace %s", id, job.ErrNotFound, f.namespace)
	}
	return err
}

// submitted returns a job's request, which opens its history.
func (f *Fleet) submitted(ctx context.Context, id string) (req request, err error) {
	history := f.client.GetWorkflowHistory(ctx, workflowID(id), "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
	if !history.HasNext() {
		return req, f.explain(id, serviceerror.NewNotFound(id))
	}
	first, err := history.Next()
	if err != nil {
		return req, f.explain(id, err)
	}
	return req, converter.GetDefaultDataConverter().FromPayloads(first.GetWorkflowExecutionStartedEventAttributes().GetInput(), &req)
}

func (f *Fleet) handOff(ctx context.Context, id string) (*job.HandOff, error) {
	req, err := f.submitted(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("--from: %w", err)
	}
	r := job.Record{ID: id, Agent: req.Agent, Subject: req.Subject}
	if req.From != nil {
		r.Subject, r.Origin = cmp.Or(r.Subject, req.From.Subject), req.From.Origin
	}
	return r.HandOff(), nil
}
