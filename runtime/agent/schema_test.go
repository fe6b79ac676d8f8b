package agent_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"pgregory.net/rapid"

	"oz0/runtime/agent"
	"oz0/runtime/node"
)

func validator(t *testing.T, name string) func(text string) error {
	schema, err := jsonschema.NewCompiler().Compile("../../docs/schema/" + name + ".json")
	must(t, err)
	return func(text string) error {
		if front, ok := strings.CutPrefix(text, "---\n"); ok {
			text, _, _ = strings.Cut(front, "---\n")
		}
		data, err := yaml.YAMLToJSON([]byte(text))
		must(t, err)
		instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
		must(t, err)
		return schema.Validate(instance)
	}
}

func TestSchemaAgreesWithLint(t *testing.T) {
	validate := validator(t, "agent")
	for _, rule := range rules {
		if err := validate(rule.text); (err == nil) != (rule.want == "" || rule.beyondSchema) {
			t.Errorf("%s\nlint finds %q, the schema %v", rule.text, rule.want, err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		period := rapid.StringMatching(`(|10|109|15|156|3)[0-9]{0,3}[dwyh]`).Draw(t, "period")
		if _, err := agent.ParsePeriod(period); (err == nil) != (validate(withCommand+"keep_for: "+period) == nil) {
			t.Fatalf("the schema disagrees with %v", err)
		}
	})
}

func TestOtherSchemasAgreeWithTheirLoaders(t *testing.T) {
	const key = "{name: K, header: h, host: a.example"
	for name, cases := range map[string]map[string]bool{
		"plugin": {
			"name: p\nharness: {command: x, credential: " + key + "}}":               true,
			"name: p\nharness: {command: x, credential: " + key + ", from_env: B}}":  false,
			"name: p\nharnesses: [{name: h, command: [x]}]":                          true,
			"name: p\nharnesses: {h: {env: {A: b}}}":                                 false,
			"name: p\ncommand: x\ncredentials: {K: {header: h, host: a.example:81}}": true,
			"name: p\ndata: local": false,
		},
		"tenant": {
			"credentials: [" + key + ", from_file: /k}]":       true,
			"credentials: [" + key + ", from_file: k}]":        false,
			"purposes: [a, {id: b, legal_basis: consent}]":     true,
			"mcp: [{name: s, url: 'https://a.example'}]":       true,
			"mcp: {s: {url: 'https://a.example', command: x}}": false,
			"retention: 30": false, "version: 2": false, "egres: []": false,
		},
		"node": {
			"limits: {memory: 1.5 GiB}\nenv: {A: 1}": true,
			"limits: {memory: 512}":                  false, "limits: {cpus: 0}": false, "read: [a]": false, "env: [1=a]": false,
		},
	} {
		validate := validator(t, name)
		for text, valid := range cases {
			dir := tree(t, map[string]string{name + ".yaml": text, "agents/a.yaml": withCommand})
			_, agentErr := agent.Load(filepath.Join(dir, "agents/a.yaml"), "")
			_, tenantErr := node.LoadTenant(dir)
			_, nodeErr := node.LoadSettings(dir)
			if loaded := agentErr == nil && tenantErr == nil && nodeErr == nil; loaded != valid || (validate(text) == nil) != valid {
				t.Errorf("%s\nloads: %v; schema: %v", text, loaded, validate(text))
			}
		}
	}
}

func TestExamplesAndShippedPluginsAreClean(t *testing.T) {
	tenant, err := node.LoadTenant("../../examples/node")
	must(t, err)
	for pattern, name := range map[string]string{
		"../../examples/*.[yj]*":          "agent",
		"../../examples/*/agents/*.[ym]*": "agent",
		"../../examples/*/flows/*":        "flow",
		"../../examples/*/plugin.yaml":    "plugin",
		"plugins/*/plugin.yaml":           "plugin",
		"../../examples/node/tenant.yaml": "tenant",
		"../../examples/node/node.yaml":   "node",
	} {
		paths, _ := filepath.Glob(pattern)
		if len(paths) == 0 {
			t.Errorf("nothing matches %s", pattern)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			must(t, err)
			must(t, validator(t, name)(string(text)))
			if name == "tenant" || name == "node" {
				continue
			}
			if findings, err := agent.Lint(path, "", tenant.Vocabulary()); err != nil || len(findings) > 0 {
				t.Errorf("%s: %v\n%v", path, err, findings)
			}
		}
	}
}
