package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"

	"oz0/runtime/job"
	"oz0/runtime/runner"
	"oz0/runtime/text"
)

// watch follows one job through its history.
type watch struct {
	*Fleet
	id             string
	stdout, stderr io.Writer

	running atomic.Bool // a node has taken the job
	attempt int
	node    string
	patch   []byte
}

// Wait prints a job's output from its start, and returns when it ends. The job outlives ctx.
func (f *Fleet) Wait(ctx context.Context, id string, stdout, stderr io.Writer) (Result, error) {
	return (&watch{Fleet: f, id: id, stdout: stdout, stderr: stderr}).follow(ctx)
}

func (w *watch) follow(ctx context.Context) (Result, error) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	events := w.client.GetWorkflowHistory(ctx, workflowID(w.id), "", true, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
	for events.HasNext() {
		event, err := events.Next()
		if err == nil {
			err = w.handle(ctx, event)
		}
		if err = w.explain(w.id, err); errors.Is(err, job.ErrNotFound) {
			return Result{}, err
		} else if err != nil {
			return Result{}, fmt.Errorf("following job %s: %w; the job goes on, and `oz0 fleet wait %[1]s` follows it again", w.id, err)
		}
	}
	w.running.Store(true) // at least, it no longer waits
	var v verdict
	switch err := w.client.GetWorkflow(ctx, workflowID(w.id), "").Get(ctx, &v); {
	case temporal.IsCanceledError(err):
		return Result{Job: w.id, Outcome: runner.Interruption()}, nil
	case hasType(err, errorLost):
		return Result{}, fmt.Errorf("job %s was lost with node %s, and may have run in part: --retries lets a job start again when that happens", w.id, w.node)
	case err != nil:
		return Result{}, fmt.Errorf("job %s: %w", w.id, err)
	}
	result := Result{Job: w.id, Outcome: v.Outcome}
	if v.Patch != "" {
		if v.Attempt != w.attempt || job.Digest(w.patch) != v.Patch {
			return result, fmt.Errorf("the patch arrived damaged: fetch %s from the directory of job %s on node %s", patchFile, v.Job, v.Node)
		}
		result.Patch = w.patch
	}
	if v.Failure != "" {
		return result, fmt.Errorf("node %s: %s", v.Node, v.Failure)
	}
	return result, nil
}

func (w *watch) handle(ctx context.Context, event *history.HistoryEvent) error {
	decode := converter.GetDefaultDataConverter().FromPayloads
	switch event.GetEventType() {
	case enums.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
		var req request
		if err := decode(event.GetWorkflowExecutionStartedEventAttributes().GetInput(), &req); err != nil {
			return err
		}
		go w.explainWaiting(ctx, req.Needs)
	case enums.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT, enums.EVENT_TYPE_ACTIVITY_TASK_FAILED:
		w.running.Store(false)
	case enums.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
		signal := event.GetWorkflowExecutionSignaledEventAttributes()
		var data []byte
		if err := decode(signal.GetInput(), &data); err != nil {
			return err
		}
		return w.receive(signal.GetSignalName(), data)
	}
	return nil
}

func (w *watch) receive(signal string, data []byte) (err error) {
	switch from, attempt := parseSignal(signal); {
	case from == streamNode && attempt >= w.attempt:
		if attempt > w.attempt && w.attempt > 0 {
			w.log.Warn("the node was lost, so the job starts again", "node", w.node)
		}
		w.attempt, w.node, w.patch = attempt, text.Line(string(data)), nil
		w.running.Store(true)
		w.log.Info("running", "job", request{ID: w.id, Attempt: attempt}.jobID(), "node", w.node)
	case attempt != w.attempt:
	case from == streamStdout:
		_, err = w.stdout.Write(data)
	case from == streamStderr:
		_, err = w.stderr.Write(data)
	case from == streamPatch:
		w.patch = append(w.patch, data...)
	}
	return err
}

// explainWaiting says which labels a job is waiting for, once for each spell of waiting.
func (w *watch) explainWaiting(ctx context.Context, needs Needs) {
	queue, labels := needs.describe()
	if labels != "" {
		labels = " with " + labels
	}
	for said, pause := "", time.Second; ; pause = 5 * time.Second {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if w.running.Load() {
			said = ""
			continue
		}
		info, err := w.client.DescribeTaskQueue(ctx, queue, enums.TASK_QUEUE_TYPE_ACTIVITY)
		message := "waiting for a free node" + labels
		if len(info.GetPollers()) == 0 {
			message = "waiting: no node" + labels + " is taking jobs; start `oz0 fleet worker` on one"
		}
		if err == nil && message != said && !w.running.Load() {
			w.log.Info(message, "job", w.id)
			said = message
		}
	}
}
