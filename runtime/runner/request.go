// Package runner takes an agent's job from its checks to its record: the harness or command in
// one session, then the verify script in another, with the tenant's tools behind their gate.
package runner

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"oz0/runtime/agent"
	"oz0/runtime/job"
	"oz0/runtime/node"
	"oz0/tiers"
)

// Request is one start of an agent.
type Request struct {
	Agent *agent.Definition
	Args  []string

	JobID        string // empty for a new one
	Fresh        bool   // refuse to reopen a job that exists
	Purpose      string
	Subject      string
	From         *job.HandOff
	OutsideEvent bool

	Tier             tiers.Name
	Read, Write, Env []string
	Timeout          time.Duration // for each of the job's sessions

	Workdir        string // the current directory when empty
	Scratch        string // as in job.Start
	Workspace      Workspace
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Workspace is a working directory that is made for one job and read back after it.
type Workspace interface {
	// Prepare fills the working directory, and returns where the job prints.
	Prepare(ctx context.Context, j *job.Job) (stdout, stderr io.Writer, err error)
	// Collect comes before verify, so it takes what is verified and not what verifying leaves.
	Collect(inSession func(argv []string, stdout io.Writer) error) error
}

// CheckPurpose returns the purpose of the start, which may be none, or refuses the one that it names.
func (r Request) CheckPurpose(tenant *node.Tenant) (string, error) {
	def, purpose := r.Agent, r.Purpose
	if purpose == "" && r.OutsideEvent && def.Flow != nil {
		purpose = def.Flow.Trigger.Purpose
	}
	if purpose == "" {
		return "", nil
	}
	if !slices.Contains(def.Purposes, purpose) {
		owner, path, fix := "agent "+def.Name, def.Path, "leave out --purpose"
		if def.Flow != nil {
			owner, path = "flow "+def.Flow.Name, def.Flow.Path
		}
		if len(def.Purposes) > 0 {
			fix = "name one of " + strings.Join(def.Purposes, ", ")
		}
		return "", fmt.Errorf("%s does not declare the purpose %.80q: %s, or add it to `purposes` in %s", owner, purpose, fix, path)
	}
	if _, known := tenantPurpose(tenant, purpose); !known && len(tenant.Purposes) > 0 {
		return "", fmt.Errorf("the tenant has no purpose %q: add it, with its legal basis, to `purposes` in %s", purpose, tenant.Path)
	}
	return purpose, nil
}

func tenantPurpose(tenant *node.Tenant, id string) (node.Purpose, bool) {
	i := slices.IndexFunc(tenant.Purposes, func(p node.Purpose) bool { return p.ID == id })
	if i < 0 {
		return node.Purpose{}, false
	}
	return tenant.Purposes[i], true
}
