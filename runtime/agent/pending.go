package agent

import (
	"errors"

	"oz0/runtime/egress"
)

// Harness is a coding agent that a plugin declares.
type Harness struct {
	Name        string
	Command     []string
	Egress      []egress.Entry    // its plugin's entries and its own
	Env         map[string]string // may hold placeholders; see Environ
	Credentials []Credential
}

// Credential is a key that stays outside the session.
type Credential struct {
	Name       string // the variable the session sees, holding a stand-in
	Header     string // carries Prefix followed by the real key
	Prefix     string
	Host       string // host[:port], reached over TLS
	BaseURLEnv string // the variable that holds the local base URL followed by BasePath; may be empty
	BasePath   string // empty, or starts with a slash

	// Only the tenant sets these.
	FromEnv, FromFile string
	Tenant            bool // the tenant named Host, so it may be a private address
}

// Key reads the real key from FromFile, FromEnv or else the node's variable Name.
func (c Credential) Key() (string, error) { return "", errors.ErrUnsupported }

// Installation is where a harness lives on the host.
type Installation struct {
	Program string   // absolute, with links resolved
	Mounts  []string // files and directories to mount read-only at the same path
	Path    []string // directories to put first on the session's PATH
}

// Locate finds the harness's installation from a PATH value.
func (h *Harness) Locate(_ string) (Installation, error) {
	return Installation{}, errors.ErrUnsupported
}

// Site holds what placeholders in a harness's command and env stand for in one session.
type Site struct {
	Home     string            // the session's HOME
	Program  string            // Installation.Program; empty keeps the command's own first word
	BaseURLs map[string]string // by credential name: http://127.0.0.1:PORT, without BasePath
}

// Argv is the command that a job with these arguments runs, for a command agent and a harness agent alike.
func (d *Definition) Argv(_ Site, _ []string) []string { return d.Command }

// Environ is the harness's variables as sorted NAME=VALUE, or nothing for a command agent.
func (d *Definition) Environ(_ Site) []string { return nil }

// Load reads an agent's or a flow's file and refuses it if lint finds an error.
// Harnesses are also looked for in dataDir/plugins, unless dataDir is empty.
func Load(_, _ string) (*Definition, error) { return nil, errors.ErrUnsupported }
