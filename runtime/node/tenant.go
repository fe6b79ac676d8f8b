package node

import (
	"cmp"
	"net"
	"net/netip"
	"slices"

	"oz0/runtime/agent"
	"oz0/runtime/document"
	"oz0/runtime/egress"
)

// DefaultRetention is how long jobs are kept when the tenant does not say.
const DefaultRetention agent.Period = "30d"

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

// LoadTenant reads dataDir/tenant.yaml. An absent file gives the defaults.
func LoadTenant(dataDir string) (*Tenant, error) {
	f, err := open(dataDir, tenantFile)
	if err != nil {
		return nil, err
	}
	return readTenant(f)
}

func readTenant(f *document.File) (*Tenant, error) {
	t := &Tenant{Path: f.Path, Digest: f.Digest, Retention: DefaultRetention}
	// Labels and clearances are read last, since they refer to the levels wherever those stand.
	var agents, servers []*document.Value
	collect := func(to *[]*document.Value) func(*document.Value) {
		return func(v *document.Value) { *to = append(*to, v) }
	}
	readTop(f, document.Keys{
		"egress":       func(v *document.Value) { t.Egress = agent.ReadEgress(v, egress.Tenant) },
		"levels":       func(v *document.Value) { t.Levels = readTerms(v) },
		"compartments": func(v *document.Value) { t.Compartments = readTerms(v) },
		"purposes":     func(v *document.Value) { t.Purposes = readPurposes(v) },
		"retention":    func(v *document.Value) { t.Retention = agent.ReadPeriod(v) },
		"credentials":  t.readCredentials,
		"agents":       collect(&agents),
		"mcp":          collect(&servers),
		"mcp_servers":  collect(&servers),
	})
	vocabulary := agent.Vocabulary{Levels: append([]string{}, t.Levels...), Compartments: t.Compartments}
	for _, v := range agents {
		t.Agents = readOverrides(v, vocabulary)
	}
	for i, v := range servers {
		if t.MCP = readServers(v, vocabulary); i > 0 {
			v.Fail(document.CodeDuplicate, "mcp and mcp_servers are the same field", "keep one of the two")
		}
	}
	if err := f.Findings.Err(); err != nil {
		return nil, err
	}
	return t, nil
}

// Vocabulary returns the levels and compartments that the tenant declares.
func (t *Tenant) Vocabulary() agent.Vocabulary {
	return agent.Vocabulary{Levels: t.Levels, Compartments: t.Compartments}
}

func readTerms(v *document.Value) (terms []string) {
	seen := document.Seen{}
	for _, item := range v.Words() {
		if item.Text == agent.EveryCompartment {
			item.Fail(agent.CodeClearance, "* is not a name in "+v.Name, "list each one by name")
		}
		if seen.First(item, document.CodeDuplicate) {
			terms = append(terms, item.Text)
		}
	}
	return terms
}

func readPurposes(v *document.Value) (purposes []Purpose) {
	seen := document.Seen{}
	add := func(id, about *document.Value) {
		p := Purpose{ID: agent.ReadPurpose(id)}
		switch {
		case about == nil || about.Kind == document.Null:
		case about.Kind == document.Map:
			about.Closed(document.Keys{"id": document.Note, "description": document.Note, "legal_basis": document.WordTo(&p.LegalBasis)})
		default:
			p.LegalBasis = about.Word()
		}
		if seen.First(id, agent.CodePurposes) {
			purposes = append(purposes, p)
		}
	}
	if v.Kind == document.Map {
		for _, f := range v.Fields() {
			add(f.Key, f.Value)
		}
		return purposes
	}
	for _, item := range v.Items() {
		switch {
		case item.Kind != document.Map:
			add(item, nil)
		case item.Get("id") != nil:
			add(item.Get("id"), item)
		default:
			item.Require("id")
		}
	}
	return purposes
}

func readOverrides(v *document.Value, vocabulary agent.Vocabulary) map[string]Override {
	overrides := map[string]Override{}
	for _, f := range v.Fields() {
		var o Override
		f.Value.Closed(document.Keys{
			"keep_for":  func(v *document.Value) { o.KeepFor = agent.ReadPeriod(v) },
			"clearance": func(v *document.Value) { o.Clearance = vocabulary.ReadClearance(v) },
		})
		overrides[agent.ReadName(f.Key)] = o
	}
	return overrides
}

func (t *Tenant) readCredentials(v *document.Value) {
	t.Credentials = agent.ReadCredentials(v, egress.Tenant)
	for i, c := range t.Credentials {
		if c.FromFile != "" {
			t.Credentials[i].FromFile = hostPath(v, c.FromFile)
		}
	}
}

// CredentialsFor returns the credentials of a session of def, which is nil for a bare command:
// the tenant's, and those of the harness that the tenant does not replace. A replacement keeps
// the harness's base_url_env and base_path unless it has its own. For data: local the harness's
// credentials are left out with its hosts, and so are their replacements unless those stay on the node.
func (t *Tenant) CredentialsFor(def *agent.Definition) []agent.Credential {
	all := slices.Clone(t.Credentials)
	if def == nil || def.Harness == nil {
		return all
	}
	for _, own := range def.Harness.Credentials {
		switch i := slices.IndexFunc(all, func(c agent.Credential) bool { return c.Name == own.Name }); {
		case i >= 0 && def.Local && !onLoopback(all[i].Host):
			all = slices.Delete(all, i, i+1)
		case i >= 0:
			all[i].BaseURLEnv = cmp.Or(all[i].BaseURLEnv, own.BaseURLEnv)
			all[i].BasePath = cmp.Or(all[i].BasePath, own.BasePath)
		case !def.Local:
			all = append(all, own)
		}
	}
	return all
}

func onLoopback(hostport string) bool {
	host := hostport
	if h, _, err := net.SplitHostPort(hostport); err == nil {
		host = h
	}
	addr, _ := netip.ParseAddr(host)
	return host == "localhost" || addr.IsLoopback()
}
