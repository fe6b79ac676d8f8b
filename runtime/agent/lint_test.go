package agent_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"oz0/runtime/agent"
	"oz0/runtime/document"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

// tree writes files into a new directory. Those that start with #! are executable.
func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	for name, text := range files {
		path, mode := filepath.Join(dir, name), os.FileMode(0o644)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, ok := strings.CutPrefix(text, "-> "); ok {
			must(t, os.Symlink(target, path))
			continue
		}
		if strings.HasPrefix(text, "#!") {
			mode = 0o755
		}
		must(t, os.WriteFile(path, []byte(text), mode))
	}
	return dir
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func load(t *testing.T, dir, name string) *agent.Definition {
	t.Helper()
	d, err := agent.Load(filepath.Join(dir, name), filepath.Join(dir, "data"))
	must(t, err)
	return d
}

const (
	withCommand = "name: a\ncommand: run\n"
	withHarness = "name: a\nharness: codex\n"
)

// rules pairs an agent with its findings. A warning's code is in lower case.
// The schema must agree on each, except where beyondSchema says that only lint can tell.
var rules = []struct {
	text, want   string
	beyondSchema bool
}{
	{text: withHarness + "sandbox: {isolation: gvisor, ptrace: true, protect: [./.idea/], unprotect: [.claude/]}"},
	{text: withCommand + "data: local\nmodel: local/a\njudges: [{model: local/b}]\nreviewers: local/c\nbest_of: 3"},
	{text: withCommand + "clearance: {level: secret, compartments: '*'}\negress: [a.example:22, '*.b.example', '!pastebin.com']"},
	{text: withCommand + "description:\nkeep_for: 10980d"},
	{text: withCommand + "keep_for: 1568w"},
	{text: withCommand + "purposes: [a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q,r,s," + strings.Repeat("t", 64) + "]"},
	{text: withCommand + "date: today\nproject: x\nmetadata: {}", want: "oz-a001 oz-a001 oz-a001"},
	{text: "command: run", want: "oz-a002", beyondSchema: true},
	{text: "name: ../a\ncommand: run", want: "OZ-A002"},
	{text: "name: a", want: "OZ-A003"},
	{text: "name: a\ncommand: []", want: "OZ-A003"},
	{text: withHarness + "command: run", want: "OZ-A003"},
	{text: "name: a\nharness: claude", want: "OZ-A004", beyondSchema: true},
	{text: withCommand + "verify: ./absent.sh", want: "oz-a005", beyondSchema: true},
	{text: withCommand + "best_of: 0", want: "OZ-A009"},
	{text: withCommand + "egres: []\nSandbox: {}\nkeepFor: 1d\npurpose: a\nverfy: x\ndate: local", want: strings.TrimSpace(strings.Repeat("OZ-S001 ", 6))},
	{text: withCommand + "sandbox.protect: [a]\nptrace: true\nclearance.level: a", want: "OZ-S001 OZ-S001 OZ-S001"},
	{text: withCommand + "sandbox: {isolation: gvisor}", want: "OZ-S002"},
	{text: withHarness + "sandbox: {isolation: none}", want: "OZ-S002"},
	{text: withCommand + "sandbox: {unprotect: [.git]}", want: "OZ-S003"},
	{text: withCommand + "sandbox: {protect: [.git], unprotect: [.git/hooks]}", want: "OZ-S003", beyondSchema: true},
	{text: withCommand + "sandbox: {protect: [/etc]}", want: "OZ-S004"},
	{text: withCommand + "sandbox: {protect: [a/../../b]}", want: "OZ-S004"},
	{text: withCommand + "sandbox: {protect: [., ~/.ssh, '*.pem']}", want: "OZ-S004 OZ-S004 OZ-S004"},
	{text: withCommand + "sandbox:\n  protect:\n    - a\n      - b", want: "OZ-S004", beyondSchema: true},
	{text: withCommand + "data: Local", want: "OZ-S005"},
	{text: withCommand + "data: local\nmodel: cloud/a", want: "OZ-S006"},
	{text: withCommand + "judges: [a]\nreviewers: [{model: local/}]\nbest_of: {n: 2, candidates: [local/a, b]}\ndata: local", want: "OZ-S006 OZ-S006 OZ-S006"},
	{text: withCommand + "keep_for: 10981d", want: "OZ-S007"},
	{text: withCommand + "keep_for: 1569w", want: "OZ-S007"},
	{text: withCommand + "keep_for: 31y", want: "OZ-S007"},
	{text: withCommand + "keep_for: 0d", want: "OZ-S007"},
	{text: withCommand + "keep_for: 6m", want: "OZ-S007"},
	{text: withCommand + "keep_for: 30", want: "OZ-S007"},
	{text: withCommand + "keep_for: 18446744073709551617d", want: "OZ-S007"},
	{text: withCommand + "purposes: [a, a]", want: "OZ-S008"},
	{text: withCommand + "purposes: [A, " + strings.Repeat("t", 65) + "]", want: "OZ-S008 OZ-S008"},
	{text: withCommand + "purposes: [a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q,r,s,t,u]", want: "OZ-S008"},
	{text: withCommand + "egress: [https://a.example]", want: "OZ-S011"},
	{text: withCommand + "egress: [10.0.0.1]", want: "OZ-S011", beyondSchema: true},
	{text: withCommand + "egress: [raw.githubusercontent.com, registry.example.com]", want: "oz-s022 oz-s022", beyondSchema: true},
	{text: withCommand + "egress:\n- a.example: 443", want: "OZ-D004"},
	{text: withCommand + "egress:\nsandbox:\nclearance:\ndata:\nkeep_for: ~", want: strings.TrimSpace(strings.Repeat("OZ-D004 ", 5))},
	{text: withCommand + "sandbox: {ptrace: yes}\ndecides_about_subject: 'true'", want: "OZ-D004 OZ-D004"},
	{text: withCommand + "sandbox: {network: true}", want: "OZ-D005"},
	{text: withCommand + "clearance: {levels: a}", want: "OZ-D007 OZ-D005"},
}

func codes(findings document.Findings) string {
	var all []string
	for _, f := range findings {
		code := string(f.Code)
		if f.Severity == document.Warning {
			code = strings.ToLower(code)
		}
		all = append(all, code)
	}
	return strings.Join(all, " ")
}

func TestLoadAndLintApplyTheSameRules(t *testing.T) {
	for _, rule := range rules {
		path := filepath.Join(tree(t, map[string]string{"a.yaml": rule.text}), "a.yaml")
		findings, err := agent.Lint(path, "", agent.Vocabulary{})
		must(t, err)
		if codes(findings) != rule.want {
			t.Errorf("%s\nwant %q, got\n%v", rule.text, rule.want, findings)
		}
		_, err = agent.Load(path, "")
		refusal, _ := errors.AsType[document.Findings](err)
		equal(t, codes(refusal), codes(findings.Only(document.Error)))
	}
}

func TestPluginIsReportedWhole(t *testing.T) {
	dir := tree(t, map[string]string{
		"plugin.yaml": "name: p\nsandbox: {}\nharness:\n  command: [x, '{{hom}}']\n  env: {1A: b}\n" +
			"  credential: {name: K, header: h, host: a.example, from_file: /etc/passwd}",
		"agents/a.md":      "---\nname: a\ncommand: run\negress:\n  - !b.example\nclearance: {level: top}\n---\n",
		"agents/b/b.json":  `{"name": "a", "command": "run"}`,
		"agents/README.md": "Not an agent.",
		"flows/f.yaml":     "name: f\nagent: absent\npurposes: [a]\ntrigger:\n  purpose: b",
	})
	findings, err := agent.Lint(dir, "", agent.Vocabulary{Levels: []string{"low"}})
	must(t, err)
	var got []string
	for _, f := range findings {
		got = append(got, fmt.Sprintf("%s:%d:%d %s", filepath.Base(f.File), f.Line, f.Column, f.Code))
	}
	equal(t, got, []string{
		"a.md:5:5 OZ-D003", "a.md:6:20 OZ-S010", "b.json:1:10 OZ-A002", "f.yaml:2:8 OZ-A006", "f.yaml:5:12 OZ-S009",
		"plugin.yaml:2:1 OZ-S001", "plugin.yaml:4:3 OZ-A007", "plugin.yaml:5:9 OZ-A008", "plugin.yaml:6:64 OZ-S012",
	})
}

func TestDirectoryNeedsOneManifest(t *testing.T) {
	for _, files := range []map[string]string{{"agents/a.yaml": withCommand}, {"plugin.yaml": "name: p", "plugin.json": "{}"}} {
		findings, err := agent.Lint(tree(t, files), "", agent.Vocabulary{})
		must(t, err)
		equal(t, codes(findings), "OZ-A010")
	}
}

func TestEveryCodeIsDocumented(t *testing.T) {
	read := func(paths ...string) (text string) {
		for _, path := range paths {
			data, err := os.ReadFile(path)
			must(t, err)
			text += string(data)
		}
		return text
	}
	manual := read("../../docs/agents.md", "../../docs/settings.md")
	for _, after := range strings.Split(read("codes.go", "../document/finding.go", "../node/file.go"), `"OZ-`)[1:] {
		if !strings.Contains(manual, "| OZ-"+after[:4]+" |") {
			t.Errorf("OZ-%s is in no table of the manual", after[:4])
		}
	}
}
