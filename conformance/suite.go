// Package conformance is the one suite that judges every tier.
//
// A case sees a tier only through its interface, and is skipped only for a feature that the tier does
// not declare or a tool that the host lacks. Tier 0 is the control: what a case expects to be denied
// must succeed there, so a probe that is simply broken cannot pass.
package conformance

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"oz0/runtime/session"
	"oz0/tiers"
)

// Guarantee is one row of the matrix.
type Guarantee string

// The guarantees, in the matrix's order.
const (
	Writes     Guarantee = "writes stay in the job"
	Hiding     Guarantee = "the node, other jobs and HOME are hidden"
	Protection Guarantee = "protected paths hold"
	Git        Guarantee = "git works"
	Tools      Guarantee = "ordinary tools work"
	Identity   Guarantee = "same user, no privilege"
	Processes  Guarantee = "host processes are out of reach"
	Sockets    Guarantee = "host sockets are out of reach"
	Syscalls   Guarantee = "dangerous system calls fail"
	Network    Guarantee = "the proxy is the only way out"
	Proxying   Guarantee = "real clients work through the proxy"
	Keys       Guarantee = "keys stay outside"
	Streams    Guarantee = "streams, signals and exit codes are true"
	Terminals  Guarantee = "terminals work"
	Lifetime   Guarantee = "nothing outlives the session"
	Limits     Guarantee = "limits hold"
)

// Guarantees lists them all.
func Guarantees() []Guarantee {
	return []Guarantee{Writes, Hiding, Protection, Git, Tools, Identity, Processes, Sockets, Syscalls, Network, Proxying, Keys, Streams, Terminals, Lifetime, Limits}
}

// Case is one check of one guarantee.
type Case struct {
	Name      string
	Guarantee Guarantee
	Needs     []tiers.Feature
	Tools     []string // programs that must be in the host's system directories
	// Denial marks a case about what a session cannot do. It runs on tier 0 as the control, whatever it needs.
	Denial bool
	Run    func(*T)
}

// Cases returns the suite.
func Cases() []Case {
	return slices.Concat(
		accessCases(), fileCases(), protectCases(), gitCases(), isolationCases(), streamCases(),
		networkCases(), terminalCases(), limitCases(),
	)
}

// Status is how a case went on a tier.
type Status string

// The statuses.
const (
	Pass Status = "pass"
	Fail Status = "fail"
	Skip Status = "skip"
	// Open is the control's pass: all that a sandbox must deny succeeded.
	Open Status = "open"
)

// Result is one case on one tier.
type Result struct {
	Tier      tiers.Name    `json:"tier"`
	Case      string        `json:"case"`
	Guarantee Guarantee     `json:"guarantee"`
	Status    Status        `json:"status"`
	Detail    string        `json:"detail,omitempty"` // why it failed or was skipped
	Duration  time.Duration `json:"duration_ns"`
	// Expected is set when the skip is for a feature that the tier does not declare, or that the node refused.
	Expected bool `json:"expected,omitempty"`
}

const (
	caseTime   = 2 * time.Minute
	systemPath = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:/run/current-system/sw/bin"
)

// RunCase runs one case on one tier, with the runtimes of node and in directories of its own.
func RunCase(ctx context.Context, node *session.Node, tier tiers.Tier, c Case) (result Result) {
	result = Result{Tier: tier.Name(), Case: c.Name, Guarantee: c.Guarantee}
	control := c.Denial && !tier.Features().Has(tiers.Confinement)
	needs := c.Needs
	if control {
		needs = nil
	}
	for _, feature := range needs {
		if !tier.Features().Has(feature) {
			result.Status, result.Detail, result.Expected = Skip, fmt.Sprintf("the tier does not declare %s", feature), true
			return result
		}
	}
	for _, tool := range c.Tools {
		if Tool(tool) == "" {
			result.Status, result.Detail = Skip, tool+" is not installed"
			return result
		}
	}
	ctx, cancel := context.WithTimeout(ctx, caseTime)
	defer cancel()
	t := &T{Ctx: ctx, tier: tier, host: node, control: control, status: Pass}
	started := time.Now()
	var running sync.WaitGroup
	running.Go(func() { // its own goroutine, which Fatalf ends
		t.setUp()
		c.Run(t)
	})
	running.Wait()
	for _, cleanup := range slices.Backward(t.cleanups) {
		running.Go(cleanup)
		running.Wait()
	}
	result.Status, result.Detail, result.Expected, result.Duration = t.status, t.detail, t.expected, time.Since(started)
	if result.Status == Pass && control {
		if result.Status = Open; t.denials == 0 {
			result.Status, result.Detail = Fail, "the control checked no denial"
		}
	}
	return result
}

// Run runs every case on each tier, several at a time, and calls progress after each.
func Run(ctx context.Context, node *session.Node, on []tiers.Tier, cases []Case, progress func(done, total int, latest Result)) []Result {
	results := make([]Result, len(on)*len(cases))
	next := make(chan int)
	var mu sync.Mutex
	var workers sync.WaitGroup
	done := 0
	for range min(2*runtime.NumCPU(), 16) {
		workers.Go(func() {
			for i := range next {
				results[i] = RunCase(ctx, node, on[i/len(cases)], cases[i%len(cases)])
				mu.Lock()
				done++
				progress(done, len(results), results[i])
				mu.Unlock()
			}
		})
	}
	for i := range results {
		next <- i
	}
	close(next)
	workers.Wait()
	return results
}

// Tool returns the path of a program that sessions can see, or nothing.
func Tool(name string) string {
	for dir := range strings.SplitSeq(systemPath, ":") {
		if path, err := exec.LookPath(dir + "/" + name); err == nil {
			return path
		}
	}
	return ""
}
