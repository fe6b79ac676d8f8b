package node

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"oz0/runtime/agent"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

func ok[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func dataDir(t *testing.T, name, text string) string {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o640); err != nil {
		t.Fatal(err)
	}
	return dir
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%+v\nwant\n%+v", got, want)
	}
}

func TestExamples(t *testing.T) {
	tenant := ok(LoadTenant("../../examples/node"))
	same(t, fmt.Sprint(tenant.Egress), "[git.corp.example.com:22 *.docs.example.com 10.20.0.0/16:443 localhost:5432 !paste.example.com]")
	same(t, tenant.Purposes, []Purpose{{"quality", "legitimate interests"}, {"support", "contract"}, {"recruiting", "consent"}})
	same(t, tenant.Agents["screening"], Override{"3y", &agent.Clearance{Level: "confidential", Compartments: []string{"people"}}})
	same(t, tenant.MCP, []MCPServer{{
		Name: "tickets", Command: []string{"/usr/local/bin/tickets-mcp", "--stdio"}, Env: map[string]string{"TICKETS_PROJECT": "web"},
		Label: &Label{Level: "internal"}, Tools: map[string]Label{"read_personnel_file": {"confidential", []string{"people"}}},
	}})
	same(t, ok(LoadSettings("../../examples/node")), &Settings{
		Limits: Limits{4 << 30, 2048, 2}, Read: []string{"/opt"}, Write: []string{"/var/cache/builds"}, Env: []string{"TZ=UTC", "LANG"},
	})
}

func TestDefaults(t *testing.T) {
	same(t, ok(LoadTenant(filepath.Join(t.TempDir(), "absent"))).Retention, DefaultRetention)
	same(t, ok(LoadTenant(dataDir(t, tenantFile, "# nothing yet\n"))).Retention, DefaultRetention)
	same(t, ok(LoadSettings(t.TempDir())), &Settings{})
}

func TestRefusals(t *testing.T) {
	for _, c := range [][3]string{
		{tenantFile, "egress:\n  - !a.example\n", `tenant.yaml:2:5: error OZ-D003`},
		{tenantFile, "retension: 1d", "fix: write retention"},
		{tenantFile, "agents: {a: {clearance: {level: top}}}\nlevels: [low]", "OZ-S010"},
		{tenantFile, "mcp: {s: {command: x, label: low}}", "OZ-S010"},
		{tenantFile, "levels: [a]\ncompartments: [b]\nmcp: {s: {command: x, label: {level: a, compartments: [c]}}}", "OZ-S010"},
		{tenantFile, "levels: [a, b, a]", "OZ-D002"},
		{tenantFile, "credentials: [{name: K, header: h, host: '*.example'}]", "OZ-S012"},
		{"tenant.yml", "retention: 1d", "rename it to tenant.yaml"},
		{settingsFile, "limits.memory: 1g", "`memory:` indented"},
		{settingsFile, "limits:\n  memory:\n", "OZ-N002"},
		{settingsFile, "limits: {pids: -1}", "OZ-N002"},
		{settingsFile, "limits: {cpus: NaN}", "OZ-N002"},
	} {
		dir := dataDir(t, c[0], c[1])
		_, tenantErr := LoadTenant(dir)
		_, settingsErr := LoadSettings(dir)
		if got := fmt.Sprint(tenantErr, settingsErr); !strings.Contains(got, c[2]) {
			t.Errorf("%s: want %s, got %s", c[1], c[2], got)
		}
	}
}

func TestTenantReplacesAHarnessCredential(t *testing.T) {
	own := agent.Credential{Name: "K", Header: "h", Host: "maker.example", BaseURLEnv: "URL"}
	for _, c := range []struct {
		host  string
		local bool
		want  string
	}{
		{"", false, "maker.example URL"},
		{"", true, ""},
		{"gateway.example", false, "gateway.example URL"},
		{"gateway.example", true, ""},
		{"localhost:8443", true, "localhost:8443 URL"},
	} {
		tenant, got := &Tenant{}, ""
		if c.host != "" {
			tenant = ok(LoadTenant(dataDir(t, tenantFile, "credentials:\n  K:\n    header: h\n    host: "+c.host)))
		}
		for _, used := range tenant.CredentialsFor(&agent.Definition{Local: c.local, Harness: &agent.Harness{Credentials: []agent.Credential{own}}}) {
			got += used.Host + " " + used.BaseURLEnv
		}
		same(t, got, c.want)
	}
}

func TestParseSize(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, power := rapid.Int64Range(1, 1<<20).Draw(t, "n"), rapid.IntRange(1, 4).Draw(t, "power")
		text := fmt.Sprint(n, rapid.SampledFrom([]string{"", " "}).Draw(t, "space"), "KmGt"[power-1:power], rapid.SampledFrom([]string{"", "b", "i", "iB"}).Draw(t, "suffix"))
		if got, err := ParseSize(text); got != n<<(10*power) {
			t.Fatalf("%s: %d, %v", text, got, err)
		}
	})
	same(t, ok(ParseSize("1.5g")), 3<<29)
	for _, text := range []string{"", "g", "0", "-1g", "1e3", "1,5g", "1.2.3m", "2x", "1ib", "99999999t"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q reads as %d", text, got)
		}
	}
}

func TestSetKeepForChangesNothingElse(t *testing.T) {
	const other = "  # about b\n  b:\n    keep_for: 1d # law\n"
	for _, c := range [][3]string{
		{"# mine", "7y", "# mine\nagents:\n  a:\n    keep_for: 7y\n"},
		{"retention: 9d\r\n", "7y", "retention: 9d\r\nagents:\r\n  a:\r\n    keep_for: 7y\r\n"},
		{"agents:\n" + other, "7y", "agents:\n  a:\n    keep_for: 7y\n" + other},
		{"agents: # é\n    a:\n        keep_for: '1d' # law\n", "7y", "agents: # é\n    a:\n        keep_for: \"7y\" # law\n"},
		{"agents:\n  a:\n    keep_for: 1d   \n", "12w", "agents:\n  a:\n    keep_for: 12w   \n"},
		{"agents:\n  a:\n    keep_for: 1d    # not 1d\n", "2d", "agents:\n  a:\n    keep_for: 2d    # not 1d\n"},
		{"agents: {}\n", "7y", "agents: {a: {keep_for: 7y}}\n"},
		{"agents: {b: {keep_for: 1d}}\n", "7y", "agents: {a: {keep_for: 7y}, b: {keep_for: 1d}}\n"},
		{"agents:\n  a:\n    keep_for: 7y\n" + other, "", "agents:\n" + other},
		{"version: 1\nagents:\n  a:\n    keep_for: 7y # law\n", "", "version: 1\n    # law\n"},
		{"agents: {a: {keep_for: 7y}}\n", "", "agents: {a: {}}\n"},
	} {
		dir := dataDir(t, tenantFile, c[0])
		same(t, SetKeepFor(dir, "a", agent.Period(c[1])), nil)
		same(t, string(ok(os.ReadFile(filepath.Join(dir, tenantFile)))), c[2])
		same(t, ok(os.Stat(filepath.Join(dir, tenantFile))).Mode()&0o700, 0o600)
	}
	for _, text := range []string{"agents:\n  a: &both {keep_for: 1d}\n  b: *both\n", "egress: [\n"} {
		dir := dataDir(t, tenantFile, text)
		if SetKeepFor(dir, "a", "7y") == nil {
			t.Errorf("%q was edited", text)
		}
		same(t, string(ok(os.ReadFile(filepath.Join(dir, tenantFile)))), text)
	}
}

func TestSetKeepForLosesNoConcurrentChange(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	var writers sync.WaitGroup
	for i := range 16 {
		writers.Go(func() { same(t, SetKeepFor(dir, fmt.Sprint(i), "1y"), nil) })
	}
	writers.Wait()
	same(t, len(ok(LoadTenant(dir)).Agents), 16)
}
