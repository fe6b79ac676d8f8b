package session

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"oz0/oci"
	"oz0/tiers"
	"oz0/tiers/disk"
)

// The node's labels.
const (
	LabelGVisor = "isolation.gvisor-sandbox" // Ready, or why not
	LabelTier   = "sandbox.tier"             // the highest tier that is ready: 0, 1 or 2
	LabelPtrace = "sandbox.ptrace"           // Ready, or why not, for an agent that does not ask for gVisor
)

// State is how a tier stands on this host.
type State string

// The states.
const (
	Ready   = "ready"
	Missing = "missing"
	Broken  = "broken"
)

// Report is what Check found.
type Report struct {
	Tiers  []TierReport      `json:"tiers"`
	Tier   int               `json:"tier"`
	Labels map[string]string `json:"labels"`
	Limits Finding           `json:"limits"` // of memory, processes and CPU, for this user
}

// TierReport is what Check found of one tier.
type TierReport struct {
	Name     tiers.Name     `json:"name"`
	Level    int            `json:"level"`
	Features tiers.Features `json:"features"`
	Version  string         `json:"version,omitempty"`
	Finding
	Ptrace Finding `json:"ptrace"`
}

// Finding says whether something works here.
type Finding struct {
	State State `json:"state"`
	*tiers.Problem
}

func finding(problem *tiers.Problem) Finding {
	switch {
	case problem == nil:
		return Finding{State: Ready}
	case problem.Missing:
		return Finding{Missing, problem}
	}
	return Finding{Broken, problem}
}

func (f Finding) label() string {
	if f.Problem == nil {
		return Ready
	}
	return f.Cause
}

func asProblem(err error) *tiers.Problem {
	if problem, ok := errors.AsType[*tiers.Problem](err); ok || err == nil {
		return problem
	}
	return &tiers.Problem{Cause: err.Error()}
}

// Check starts each tier and sees a forbidden write fail. Later starts go by what it found.
func (n *Node) Check(ctx context.Context) (*Report, error) {
	report := &Report{Tiers: make([]TierReport, len(n.tiers))}
	if _, _, err := n.settings(); err != nil {
		return nil, err
	}
	var probing sync.WaitGroup
	for i, tier := range n.tiers {
		probing.Go(func() { report.Tiers[i] = n.checkTier(ctx, tier) })
	}
	report.Limits = finding(n.limitsProblem(ctx))
	probing.Wait()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	report.Labels = map[string]string{LabelGVisor: "gVisor runs only on Linux"}
	saved := savedCheck{1, map[tiers.Name]*tiers.Problem{}, map[tiers.Name]string{}}
	for _, t := range report.Tiers {
		if t.Name == tiers.GVisor {
			report.Labels[LabelGVisor] = t.label()
		}
		switch t.State {
		case Broken:
			saved.Broken[t.Name] = t.Problem
		case Ready:
			report.Tier, saved.Proven[t.Name] = max(report.Tier, t.Level), t.Version
		}
	}
	report.Labels[LabelTier] = strconv.Itoa(report.Tier)
	for _, level := range []int{0, 2, 1} { // the last that is ready is the one a harness gets
		if i := slices.IndexFunc(report.Tiers, func(t TierReport) bool { return t.Level == level && t.State == Ready }); i >= 0 {
			report.Labels[LabelPtrace] = report.Tiers[i].Ptrace.label()
		}
	}
	return report, n.saveCheck(saved)
}

func (n *Node) checkTier(ctx context.Context, tier tiers.Tier) TierReport {
	report := TierReport{Name: tier.Name(), Level: tier.Name().Level(), Features: tier.Features(), Ptrace: finding(ptraceProblem(tier))}
	host := tiers.Host{DataDir: n.dataDir}
	// The current directory is a session's by default, unless it is one that cannot be.
	if v, err := newView(n.dataDir, ".", nil, nil); err == nil {
		host.Writable = []string{v.workdir}
	}
	program, err := tier.Locate(host)
	if err == nil {
		report.Version, err = tier.Version(ctx, program)
	}
	if err == nil {
		err = n.probe(ctx, located{tier, program}, oci.Limits{})
	}
	if _, ok := tier.(tiers.Unproven); ok && err == nil {
		err = n.selfTest(ctx, located{tier, program})
	}
	report.Finding = finding(asProblem(err))
	return report
}

// located is a tier whose runtime has been found. It is not tiers.Unproven, so that a check can start it.
type located struct {
	tiers.Tier
	program string
}

func (l located) Locate(tiers.Host) (string, error) { return l.program, nil }

// probe has a session write one file that it may and two that it may not.
func (n *Node) probe(ctx context.Context, tier tiers.Tier, limits oci.Limits) error {
	dir, err := os.MkdirTemp("", "oz0-check-")
	if err != nil {
		return err
	}
	defer disk.RemoveTree(dir) //nolint:errcheck // ours, and in the temporary directory
	work, shown := filepath.Join(dir, "work"), filepath.Join(dir, "shown")
	if err := errors.Join(os.Mkdir(work, 0o700), os.Mkdir(shown, 0o700)); err != nil {
		return err
	}
	var output bytes.Buffer
	s, err := n.With(tier).Start(ctx, Config{
		Tier: tier.Name(), Workdir: work, Read: []string{shown}, Stderr: &output, Limits: limits, bare: true,
		Command: []string{"/bin/sh", "-c", "(: > ../shown/written); (: > ../written); : > written"},
	})
	if err != nil {
		return err
	}
	result, err := s.Wait(ctx)
	switch {
	case err != nil:
		return errors.Join(err, s.Stop(ctx))
	case result.Code != 0 || !exists(filepath.Join(work, "written")):
		return fmt.Errorf("a session could not write its working directory (exit %d): %s", result.Code, cmp.Or(output.String(), result.Reason))
	case tier.Features().Has(tiers.Confinement) && (exists(filepath.Join(shown, "written")) || exists(filepath.Join(dir, "written"))):
		return &tiers.Problem{Cause: "a session wrote a file that it must not", Fix: "reinstall the tier's runtime"}
	}
	return nil
}

// With returns the node as it would be with only these tiers.
func (n *Node) With(only ...tiers.Tier) *Node {
	other := *n
	other.tiers = only
	return &other
}

type savedCheck struct {
	Version int                           `json:"version"`
	Broken  map[tiers.Name]*tiers.Problem `json:"broken"`
	Proven  map[tiers.Name]string         `json:"proven"` // the version of each tier that passed
}

func (n *Node) checkFile() string { return filepath.Join(n.dataDir, "check.json") }

func (n *Node) saveCheck(saved savedCheck) error {
	data, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	return disk.Replace(n.checkFile(), data, 0o600, false)
}

// lastCheck returns what was found. With no readable file no tier is broken or proven, and a start finds out.
func (n *Node) lastCheck() savedCheck {
	var saved savedCheck
	if data, err := os.ReadFile(n.checkFile()); err != nil || json.Unmarshal(data, &saved) != nil || saved.Version != 1 {
		return savedCheck{}
	}
	return saved
}
