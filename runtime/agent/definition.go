// Package agent reads and lints agent definitions, flows and the plugins that hold them.
package agent

import (
	"oz0/runtime/document"
	"oz0/runtime/egress"
)

// IsolationGVisor is the only value of sandbox.isolation.
const IsolationGVisor = "gvisor"

// EveryCompartment stands for all compartments in a clearance.
const EveryCompartment = "*"

// DefaultProtected lists the paths below the working directory that a session may read but not write.
var DefaultProtected = []string{
	".git/hooks", ".git/config", ".git/config.worktree", ".git/commondir",
	".claude", ".codex", ".cursor", ".vscode/tasks.json", ".envrc",
}

// Definition is an agent that has passed lint. It has either a Command or a Harness.
type Definition struct {
	Name, Version, Description string
	Path                       string // absolute
	Digest                     string // of the file's bytes, as sha256:HEX
	Instructions               string // the Markdown body, or the instructions field

	Command []string // a job's arguments are appended; see Argv
	Harness *Harness
	Plugin  *Plugin // nil for an agent outside any plugin
	Flow    *Flow   // set when the agent was loaded through a flow's file

	// Verify is the command that judges the result. If it runs a script beside the definition,
	// VerifyScript is that file's absolute path, which the session must see read-only at the same path.
	Verify       []string
	VerifyScript string

	Model                     string
	Judges, Reviewers, BestOf []string
	Local                     bool // data: local

	Sandbox             Sandbox
	KeepFor             Period
	Purposes            []string // the flow's, when Flow is set and declares any
	DecidesAboutSubject bool
	Clearance           *Clearance // nil is no limit

	Warnings document.Findings

	egress []egress.Entry
}

// Sandbox holds the sandbox.* fields. Paths are clean, relative and below the working directory.
type Sandbox struct {
	Protect, Unprotect []string
	Ptrace             bool
	Isolation          string // empty or IsolationGVisor
}

// Clearance bounds the tool results that an agent's model may read.
type Clearance struct {
	Level        string   `json:"level"`
	Compartments []string `json:"compartments,omitempty"` // may hold EveryCompartment
}

// Plugin is what a plugin.yaml declares.
type Plugin struct {
	Name, Version string
	Dir           string // absolute; empty for a plugin that ships inside the program
	Egress        []egress.Entry
	Harnesses     []*Harness

	file       *document.File // nil if unreadable is set
	unreadable error
}

// Flow starts one agent under purposes of its own.
type Flow struct {
	Name, Path, Digest string
	Agent              string
	Purposes           []string
	Trigger            Trigger
}

// Trigger says which outside events start a flow, and for which purpose.
type Trigger struct {
	Purpose string
	Webhook bool
	Events  []string
}

// Egress returns the entries of the agent, its plugin and its harness's plugin.
// For data: local, the harness's plugin contributes only its denials.
func (d *Definition) Egress() []egress.Entry { return d.egress }
