package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"oz0/oci/head"
	"oz0/runtime/clearance"
	"oz0/runtime/job"
	"oz0/runtime/node"
	"oz0/runtime/session"
)

// ownTimeout bounds a command of our own, which a session may have left a trap for.
const ownTimeout = 10 * time.Minute

// Attendant runs one session to its end, and stops it if ctx ends first.
type Attendant func(context.Context, *session.Node, session.Config) (session.Result, error)

// Runner runs jobs on one node.
type Runner struct {
	Node   *session.Node
	Log    hclog.Logger
	Attend Attendant // for the agent's session and verify's; nil is Unattended
}

// Refusal is the outcome of a job that the node would not or could not run.
func Refusal() job.Outcome { return job.Outcome{Code: job.OwnFailure, Reason: job.Refused} }

// Interruption is the outcome of a job that was stopped while none of its commands ran.
func Interruption() job.Outcome {
	return job.Outcome{Code: 128 + int(syscall.SIGTERM), Reason: job.Stopped}
}

// Unattended is the Attendant of a job that has no terminal. Notices go to the session's standard error.
func Unattended(ctx context.Context, n *session.Node, cfg session.Config) (session.Result, error) {
	s, err := n.Start(ctx, cfg)
	if err != nil {
		return session.Result{}, err
	}
	steady := context.WithoutCancel(ctx)
	defer context.AfterFunc(ctx, func() { _ = s.Stop(steady) })()
	stderr := cmp.Or(cfg.Stderr, io.Discard)
	s.PrintNotices(stderr)
	s.PrintRefusals(stderr)
	return s.Wait(steady)
}

// run is one Request on its way.
type run struct {
	Runner
	Request
	job    *job.Job
	config session.Config // what all its sessions share
}

// Run returns how the job ended. An error says why it was refused or failed, beyond what it printed itself.
func (runner Runner) Run(ctx context.Context, req Request) (job.Outcome, error) {
	r := &run{Runner: runner, Request: req}
	if r.Attend == nil {
		r.Attend = Unattended
	}
	tenant, err := node.LoadTenant(r.Node.DataDir())
	if err == nil {
		err = r.begin(tenant)
	}
	if err != nil {
		return Refusal(), err
	}
	outcome, err := r.execute(ctx, tenant)
	return outcome, errors.Join(err, r.job.End(outcome))
}

// begin makes every check that needs no job, so that such a refusal leaves nothing behind.
func (r *run) begin(tenant *node.Tenant) (err error) {
	if r.Purpose, err = r.CheckPurpose(tenant); err != nil {
		return err
	}
	if _, err := clearance.NewLimit(tenant, clearance.Holder{Name: r.Agent.Name, Clearance: r.Agent.Clearance}); err != nil {
		return err
	}
	if r.Workdir, err = filepath.Abs(r.Workdir); err != nil {
		return err
	}
	r.config = session.Config{
		Agent: r.Agent, Args: r.Args, OutsideEvent: r.OutsideEvent, Tier: r.Tier, Workdir: r.Workdir,
		Read: r.Read, Write: r.Write, Env: r.Env, Timeout: r.Timeout, Stdout: r.Stdout, Stderr: r.Stderr,
	}
	if r.config.Tier, err = r.Node.Choose(r.config); err != nil {
		return err
	}
	command := r.Agent.Command
	if r.Agent.Harness != nil {
		command = []string{r.Agent.Harness.Name}
	}
	r.job, err = job.NewStore(r.Node.DataDir()).Begin(job.Start{
		ID: r.JobID, Fresh: r.Fresh, Agent: r.Agent, Workdir: r.Workdir, Scratch: r.Scratch, Command: slices.Concat(command, r.Args),
		Tier: string(r.config.Tier), OutsideEvent: r.OutsideEvent, Purpose: r.Purpose, Subject: r.Subject, From: r.From,
	})
	r.config.Record = r.job
	return err
}

func (r *run) execute(ctx context.Context, tenant *node.Tenant) (job.Outcome, error) {
	holders := []clearance.Holder{{Name: r.Agent.Name, Clearance: r.Agent.Clearance}}
	origin := r.job.Origin()
	if origin != nil {
		holders = append(holders, clearance.Holder{Name: origin.Name, Clearance: origin.Clearance})
	}
	limit, err := clearance.NewLimit(tenant, holders...)
	if err == nil && r.Workspace != nil {
		r.config.Stdout, r.config.Stderr, err = r.Workspace.Prepare(ctx, r.job)
	}
	if err == nil && r.job.Decides() {
		err = r.recordGrounds(ctx, tenant, limit)
	}
	if err != nil {
		return outcomeOf(ctx, session.Result{}, err)
	}
	script, err := r.verifyDigest()
	if err != nil {
		return Refusal(), err
	}
	var tools http.Handler
	if len(tenant.MCP) > 0 {
		local := r.Agent.Local || origin != nil && origin.Local
		relay := clearance.NewRelay(clearance.Config{Tenant: tenant, Limit: limit, Local: local, Record: r.job.Log, Log: r.Log})
		defer relay.Close()
		tools = relay
	}
	service, server := newService(r.job, tools)
	defer server.Close()
	r.config.Services = []session.Service{service}

	outcome, err := r.work(ctx)
	if r.Workspace != nil && err == nil && outcome.Reason != job.Stopped {
		if err = r.Workspace.Collect(func(argv []string, stdout io.Writer) error { return r.inSession(ctx, argv, stdout) }); err != nil {
			failed, err := outcomeOf(ctx, session.Result{}, err)
			return cmp.Or(outcome, failed), err
		}
	}
	if err != nil || outcome != (job.Outcome{}) || len(r.Agent.Verify) == 0 {
		return outcome, err
	}
	return r.verify(ctx, script)
}

// outcomeOf gives an outcome to a session that ended, and to one that never started.
func outcomeOf(ctx context.Context, result session.Result, err error) (job.Outcome, error) {
	var coded interface{ ExitStatus() int }
	switch {
	case err == nil || result.Code != 0:
		return job.Outcome{Code: result.Code, Signal: result.Signal, Reason: result.Reason}, err
	case ctx.Err() != nil:
		return Interruption(), nil
	case errors.As(err, &coded):
		return job.Outcome{Code: coded.ExitStatus()}, err
	}
	return Refusal(), err
}

// work runs the harness or command.
func (r *run) work(ctx context.Context) (job.Outcome, error) {
	cfg := r.config
	if cfg.Stdin = r.Stdin; r.Stdin != nil && r.job.Decides() {
		input := newDigester(r.Stdin)
		cfg.Stdin = input
		defer func() { _ = r.job.Log(job.Event{Class: job.Input, Name: "standard input", Digest: input.digest()}) }()
	}
	result, err := r.Attend(ctx, r.Node, cfg)
	return outcomeOf(ctx, result, err)
}

// inSession runs a command of our own under the job's policy.
func (r *run) inSession(ctx context.Context, argv []string, stdout io.Writer) error {
	cfg, stderr := r.config, &head.Writer{}
	cfg.Command, cfg.Stdout, cfg.Stderr, cfg.Services, cfg.Timeout = argv, stdout, stderr, nil, ownTimeout
	result, err := Unattended(ctx, r.Node, cfg)
	if err == nil && result.Code != 0 {
		err = fmt.Errorf("exit %d: %s", result.Code, stderr)
	}
	return err
}

func (r *run) verifyDigest() (string, error) {
	if r.Agent.VerifyScript == "" {
		return job.Digest([]byte(strings.Join(r.Agent.Verify, "\x00"))), nil
	}
	return digestFile(os.OpenFile, r.Agent.VerifyScript)
}

// verify runs the verify command, unless its script is no longer the one with that digest.
func (r *run) verify(ctx context.Context, digest string) (job.Outcome, error) {
	if now, _ := r.verifyDigest(); now != digest {
		return job.Outcome{Code: 1, Reason: job.VerifyFailed}, fmt.Errorf("job %s failed: %s changed while the agent worked; restore it, and keep it outside the working directory", r.job.ID(), r.Agent.VerifyScript)
	}
	cfg := r.config
	cfg.Command = r.Agent.Verify
	result, err := r.Attend(ctx, r.Node, cfg)
	outcome, err := outcomeOf(ctx, result, err)
	if outcome == (job.Outcome{}) {
		return outcome, r.job.Log(job.Event{Class: job.Approval, Name: "verify", Detail: "passed", Digest: digest, Role: "verifier"})
	}
	err = errors.Join(err, r.job.Log(job.Event{Class: job.Step, Name: "verify", Detail: outcome.String(), Digest: digest, Role: "verifier"}))
	if outcome.Reason == job.Stopped {
		return outcome, err
	}
	err = errors.Join(err, fmt.Errorf("job %s failed its verify: %s", r.job.ID(), outcome))
	outcome.Reason = job.VerifyFailed
	return outcome, err
}
