package fleet

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"oz0/runtime/job"
	"oz0/runtime/node"
	"oz0/runtime/runner"
	"oz0/runtime/session"
	"oz0/tiers/disk"
)

const (
	sweepEvery  = time.Hour
	stopTimeout = time.Minute
)

// Why a node stops a job.
var (
	errCancelled = errors.New("the job was cancelled")
	errCutOff    = errors.New("the node lost touch with Temporal")
	errShutdown  = errors.New("the node is shutting down")
)

// Node says how this machine serves a fleet.
type Node struct {
	Name       string
	Sandboxes  *session.Node
	Jobs       int      // how many at once
	AllowRepos []string // URL prefixes; with none, any https or ssh URL
}

type server struct {
	*Fleet
	Node
	slots *slots
	life  context.Context
}

// Serve takes the jobs that the node's labels allow, and sweeps its records, until ctx ends.
// Jobs that are running then are stopped, and count as lost.
func (f *Fleet) Serve(ctx context.Context, n Node) error {
	if n.Jobs < 1 {
		return errors.New("--jobs: a worker needs room for at least one")
	}
	report, err := n.Sandboxes.Check(ctx)
	if err != nil {
		return err
	}
	usual, err := worker.NewFixedSizeTuner(worker.FixedSizeTunerOptions{})
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	s := &server{Fleet: f, Node: n, slots: newSlots(n.Jobs), life: ctx}
	placer := worker.New(f.client, workflowQueue, worker.Options{
		Identity: n.Name, LocalActivityWorkerOnly: true, StickyScheduleToStartTimeout: time.Second, OnFatalError: fail,
	})
	placer.RegisterWorkflowWithOptions(place, workflow.RegisterOptions{Name: workflowName})
	workers, queues := []worker.Worker{placer}, []string{}
	for _, needs := range met(report.Labels) {
		queue, _ := needs.describe()
		w := worker.New(f.client, queue, worker.Options{
			Identity: n.Name, DisableWorkflowWorker: true, Tuner: tuner{usual, s.slots},
			MaxConcurrentActivityTaskPollers: 1, WorkerStopTimeout: stopTimeout, OnFatalError: fail,
		})
		w.RegisterActivityWithOptions(s.take, activity.RegisterOptions{Name: activityName})
		workers, queues = append(workers, w), append(queues, queue)
	}
	var stopping sync.WaitGroup
	defer stopping.Wait()
	defer fail(nil)
	for _, w := range workers {
		if err := w.Start(); err != nil {
			return fmt.Errorf("serving Temporal namespace %s: %w", f.namespace, err)
		}
		stopping.Go(func() { <-ctx.Done(); w.Stop() })
	}
	f.log.Info("taking jobs", "node", n.Name, "namespace", f.namespace, "queues", queues)
	s.sweepUntil(ctx)
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}

func (s *server) sweepUntil(ctx context.Context) {
	for ctx.Err() == nil {
		var swept job.Swept
		tenant, err := node.LoadTenant(s.Sandboxes.DataDir())
		if err == nil {
			swept, err = job.NewStore(s.Sandboxes.DataDir()).Sweep(tenant, false)
		}
		if err != nil {
			s.log.Error("sweeping", "error", err)
		}
		if swept.Removed+swept.Erased > 0 {
			s.log.Info("swept", "removed", swept.Removed, "erased", swept.Erased)
		}
		select {
		case <-ctx.Done():
		case <-time.After(sweepEvery):
		}
	}
}

// take is the activity: one attempt at one job.
func (s *server) take(ctx context.Context, req request) (verdict, error) {
	if s.life.Err() != nil || !s.slots.take() {
		return verdict{}, temporal.NewApplicationError("the node is busy", errorBusy)
	}
	defer s.slots.give()
	info := activity.GetInfo(ctx)
	send := func(to stream) func([]byte) error {
		return func(data []byte) error {
			return s.client.SignalWorkflow(ctx, info.WorkflowExecution.ID, info.WorkflowExecution.RunID, to.signal(req.Attempt), data)
		}
	}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(s.life, func() { stop(errShutdown) })()
	go s.heartbeat(ctx, info, stop)
	if err := send(streamNode)([]byte(s.Name)); err != nil {
		return verdict{}, temporal.NewApplicationErrorWithCause("the node could not announce itself", errorBusy, err)
	}
	s.log.Info("job taken", "job", req.jobID())

	stdout, stderr := &output{send: send(streamStdout)}, &output{send: send(streamStderr)}
	printing, printed := context.WithCancel(ctx)
	var forwarding sync.WaitGroup
	forwarding.Go(func() { stdout.forward(printing) })
	forwarding.Go(func() { stderr.forward(printing) })
	space := &workspace{source: req.Source, stdout: stdout, stderr: stderr}
	outcome, err := s.run(running, req, space)
	printed()
	forwarding.Wait()
	kept := func(name string) string { return fmt.Sprintf("%s on node %s", filepath.Join(space.dir, name), s.Name) }
	err = errors.Join(err, stdout.finish(kept(stdoutFile)), stderr.finish(kept(stderrFile)))
	s.log.Info("job ended", "job", req.jobID(), "outcome", outcome.String(), "error", err)
	if cause := context.Cause(running); outcome.Reason == job.Stopped && cause != nil && !errors.Is(cause, errCancelled) {
		return verdict{}, temporal.NewApplicationError(cause.Error(), errorLost)
	}

	v := verdict{Node: s.Name, Job: req.jobID(), Attempt: req.Attempt, Outcome: outcome}
	patch, patchErr := space.readPatch(kept(patchFile))
	for chunk := range slices.Chunk(patch, maxChunk) {
		if patchErr == nil {
			patchErr = send(streamPatch)(chunk)
		}
	}
	if len(patch) > 0 && patchErr == nil {
		v.Patch = job.Digest(patch)
	}
	if err = errors.Join(err, patchErr); err != nil {
		v.Failure = fmt.Sprintf("%.8000s", err)
	}
	return v, nil
}

// heartbeat tells Temporal that the node lives, and stops the job when it is cancelled or Temporal
// must have given the node up. The SDK's own would stop it at the first beat that fails.
func (s *server) heartbeat(ctx context.Context, info activity.Info, stop context.CancelCauseFunc) {
	for heard := time.Now(); ctx.Err() == nil; time.Sleep(min(info.HeartbeatTimeout/5, 2*time.Second)) {
		sent := time.Now()
		beat, cancel := context.WithDeadline(ctx, heard.Add(info.HeartbeatTimeout))
		err := s.client.RecordActivityHeartbeat(beat, info.TaskToken)
		cancel()
		switch _, unknown := errors.AsType[*serviceerror.NotFound](err); {
		case temporal.IsCanceledError(err):
			stop(errCancelled)
			heard = sent
		case err == nil:
			heard = sent
		case unknown || time.Since(heard) >= info.HeartbeatTimeout:
			stop(errCutOff)
			return
		}
	}
}

// run checks a job again, under this node's own files, and runs it.
func (s *server) run(ctx context.Context, req request, space *workspace) (job.Outcome, error) {
	refused := runner.Refusal()
	if req.Version != formatVersion || req.Agent == nil {
		return refused, fmt.Errorf("the job has format %d, and this node reads %d: run the same release on both", req.Version, formatVersion)
	}
	dir, err := job.NewScratch()
	if err != nil {
		return refused, err
	}
	defer func() { _ = disk.RemoveTree(dir) }() // for a job that is refused before it has a record
	def, err := req.Definition.unpack(dir, s.Sandboxes.DataDir(), req.Agent.Name)
	if err != nil {
		return refused, err
	}
	tenant, err := node.LoadTenant(s.Sandboxes.DataDir())
	if err != nil {
		return refused, err
	}
	if staysLocal(def, req.From) {
		return refused, errLocal
	}
	space.protocols, err = req.Source.protocols(s.AllowRepos)
	if err := errors.Join(err, req.Source.check(), checkCredentials(def, tenant, dir),
		s.checkHistory(ctx, def.Name, job.KeepFor(tenant, def.Name, def.KeepFor))); err != nil {
		return refused, err
	}
	return space.run(ctx, runner.Runner{Node: s.Sandboxes, Log: s.log}, runner.Request{
		Agent: def, Args: req.Args, JobID: req.jobID(), Scratch: dir, Purpose: req.Purpose, Subject: req.Subject,
		From: req.From, OutsideEvent: req.OutsideEvent, Timeout: req.Timeout,
	})
}
