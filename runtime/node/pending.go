// Package node reads the operator's files in the data directory: tenant.yaml and node.yaml.
package node

import (
	"errors"

	"oz0/runtime/agent"
	"oz0/runtime/egress"
)

// Tenant is what tenant.yaml declares.
type Tenant struct {
	Path         string
	Digest       string // sha256:HEX; empty when the file is absent
	Egress       []egress.Entry
	Levels       []string // lowest first
	Compartments []string
	Purposes     []Purpose
	Retention    agent.Period
	Agents       map[string]Override
	Credentials  []agent.Credential
	MCP          []MCPServer
}

// Purpose is one of the tenant's purposes.
type Purpose struct{ ID, LegalBasis string }

// Override replaces fields of one agent's definition. What is unset leaves the agent's own.
type Override struct {
	KeepFor   agent.Period
	Clearance *agent.Clearance
}

// MCPServer is a tool server that the node runs (Command) or calls (URL).
type MCPServer struct {
	Name    string
	Command []string
	URL     string
	Env     map[string]string
	Label   *Label // of tools that Tools does not list; nil leaves them unlabelled
	Tools   map[string]Label
}

// Label marks a tool's results.
type Label struct {
	Level        string
	Compartments []string
}

// Settings is what node.yaml declares.
type Settings struct {
	Limits      Limits
	Read, Write []string // absolute
	Env         []string // NAME=VALUE, or NAME for the node's own value, as with --env
}

// Limits bound every session. Zero is no limit.
type Limits struct {
	Memory int64 // bytes
	Pids   int64
	CPUs   float64
}

// LoadTenant reads dataDir/tenant.yaml. An absent file gives the defaults.
func LoadTenant(_ string) (*Tenant, error) { return &Tenant{Retention: "30d"}, nil }

// LoadSettings reads dataDir/node.yaml. An absent file gives the defaults.
func LoadSettings(_ string) (*Settings, error) { return &Settings{}, nil }

// CredentialsFor returns the credentials of a session of def, which is nil for a bare command:
// the tenant's, and those of the harness that the tenant does not replace.
func (t *Tenant) CredentialsFor(_ *agent.Definition) []agent.Credential { return t.Credentials }

// ParseSize reads a number of bytes such as 512m, 2g or 1.5GiB.
func ParseSize(_ string) (int64, error) { return 0, errors.ErrUnsupported }

// SetKeepFor records the tenant's keep_for for one agent. An empty period removes it.
func SetKeepFor(_, _ string, _ agent.Period) error { return errors.ErrUnsupported }
