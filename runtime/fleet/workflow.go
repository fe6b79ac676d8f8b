package fleet

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"oz0/runtime/job"
)

// These names, and the JSON below, are shared by every release in a fleet.
const (
	formatVersion = 1
	workflowQueue = "oz0-placement"
	workflowName  = "oz0.job"
	activityName  = "oz0.run"
	errorBusy     = "NodeBusy"
	errorLost     = "NodeLost"
)

func workflowID(jobID string) string { return "oz0-job-" + jobID }

// request is a job as Temporal holds it.
type request struct {
	Version      int           `json:"version"`
	ID           string        `json:"id"`
	Attempt      int           `json:"attempt,omitempty"`
	Needs        Needs         `json:"needs"`
	Agent        *job.Agent    `json:"agent"`
	Definition   parcel        `json:"definition"`
	Args         []string      `json:"args,omitempty"`
	Source       Source        `json:"source,omitzero"`
	Purpose      string        `json:"purpose,omitempty"`
	Subject      string        `json:"subject,omitempty"`
	From         *job.HandOff  `json:"from,omitempty"`
	OutsideEvent bool          `json:"outside_event,omitempty"`
	Timeout      time.Duration `json:"timeout,omitempty"`
	Retries      int           `json:"retries,omitempty"`
	LostAfter    time.Duration `json:"lost_after"`
}

// jobID names an attempt on its node. Each has a record and a HOME of its own.
func (r request) jobID() string {
	if r.Attempt <= 1 {
		return r.ID
	}
	return r.ID + "." + strconv.Itoa(r.Attempt)
}

// verdict is how an attempt ended, on a node that lived to say so.
type verdict struct {
	Node    string      `json:"node"`
	Job     string      `json:"job"`
	Attempt int         `json:"attempt"`
	Outcome job.Outcome `json:"outcome"`
	Failure string      `json:"failure,omitempty"` // the node's refusal, or its own error
	Patch   string      `json:"patch,omitempty"`   // by digest
}

// stream is one of the things that a node sends while a job runs.
type stream string

const (
	streamNode   stream = "node" // its name, when it takes the job
	streamStdout stream = "stdout"
	streamStderr stream = "stderr"
	streamPatch  stream = "patch"
)

// signal carries the attempt, so that a node that was given up for lost cannot speak for its successor.
func (s stream) signal(attempt int) string { return string(s) + "/" + strconv.Itoa(attempt) }

func parseSignal(name string) (s stream, attempt int) {
	before, after, _ := strings.Cut(name, "/")
	attempt, _ = strconv.Atoi(after)
	return stream(before), attempt
}

// place is the workflow. It does its own retrying, because Temporal's cannot tell a node that
// never started the job from one that may have run it.
func place(ctx workflow.Context, req request) (v verdict, err error) {
	queue, _ := req.Needs.describe()
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		TaskQueue: queue, HeartbeatTimeout: req.LostAfter, StartToCloseTimeout: 366 * 24 * time.Hour,
		WaitForCancellation: true, RetryPolicy: &temporal.RetryPolicy{MaximumAttempts: 1},
	})
	// The signals are there for the history alone.
	defer func() {
		for _, name := range workflow.GetUnhandledSignalNames(ctx) {
			for signals := workflow.GetSignalChannel(ctx, name); signals.ReceiveAsync(nil); {
				continue
			}
		}
	}()
	for req.Attempt = 1; ; {
		err = workflow.ExecuteActivity(ctx, activityName, req).Get(ctx, &v)
		switch {
		case hasType(err, errorBusy):
		case !hasType(err, errorLost) && !temporal.IsTimeoutError(err):
			return v, err
		case req.Attempt > req.Retries:
			return v, temporal.NewApplicationError("the job's node was lost", errorLost)
		default:
			req.Attempt++
		}
	}
}

func hasType(err error, errorType string) bool {
	failure, ok := errors.AsType[*temporal.ApplicationError](err)
	return ok && failure.Type() == errorType
}
