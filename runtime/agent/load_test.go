package agent_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"oz0/runtime/agent"
)

func refused(t *testing.T, dir, name, cause string) {
	t.Helper()
	if _, err := agent.Load(filepath.Join(dir, name), ""); err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("%s: want %s, got %v", name, cause, err)
	}
}

func run(t *testing.T, dir string, env, argv []string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", argv, err, out)
	}
	return string(out)
}

func TestFlowStartsItsAgentUnderItsPurposes(t *testing.T) {
	d := load(t, "../../examples/maintenance", "flows/red-build.yaml")
	equal(t, d.Name, "fixer")
	equal(t, d.Purposes, []string{"quality", "support"})
	equal(t, d.Flow.Trigger, agent.Trigger{Purpose: "quality", Events: []string{"build.failed"}})
	equal(t, d.Sandbox, agent.Sandbox{Protect: []string{"Makefile", ".github/workflows"}, Isolation: "gvisor"})
	equal(t, d.KeepFor.Duration(), 84*24*time.Hour)
	equal(t, agent.Period("7y").Duration(), 7*366*24*time.Hour)
	equal(t, fmt.Sprint(d.Egress()), "[api.github.com !uploads.github.com api.anthropic.com]")
}

func TestLocalDataLeavesOutTheHarnessHosts(t *testing.T) {
	const uses = "name: a\nharness: h\negress: [own.example]\n"
	dir := tree(t, map[string]string{
		"p/plugin.yaml":       "name: p\negress: [plugin.example]",
		"p/agents/cloud.yaml": uses,
		"p/agents/local.yaml": uses + "data: local",
		"q/plugin.yaml":       "name: q\negress: [model.example, '!no.example']\nharnesses: {h: {command: x, egress: [h.example]}}",
		"q/agents/local.yaml": uses + "data: local",
	})
	equal(t, fmt.Sprint(load(t, dir, "p/agents/cloud.yaml").Egress()), "[own.example plugin.example h.example model.example !no.example]")
	equal(t, fmt.Sprint(load(t, dir, "p/agents/local.yaml").Egress()), "[own.example plugin.example !no.example]")
	equal(t, fmt.Sprint(load(t, dir, "q/agents/local.yaml").Egress()), "[own.example !no.example]")
}

func TestNearestHarnessWins(t *testing.T) {
	dir := tree(t, map[string]string{
		"own/agents/a.yaml":             withHarness,
		"own/plugin.yaml":               "name: own\nharness: {name: codex, command: own}",
		"sibling/plugin.yaml":           "name: sibling\nharnesses: [{name: codex, command: sibling}]",
		"data/plugins/node/plugin.yaml": "name: codex\ncommand: node",
	})
	for _, step := range [][2]string{{"own", "own"}, {"sibling", "sibling"}, {"node", "data/plugins/node"}, {"codex", "own"}} {
		equal(t, load(t, dir, "own/agents/a.yaml").Harness.Command[0], step[0])
		must(t, os.WriteFile(filepath.Join(dir, step[1], "plugin.yaml"), []byte("name: empty"), 0o644))
	}
}

func TestBrokenPluginsRefuse(t *testing.T) {
	refused(t, tree(t, map[string]string{"plugin.yaml": "egress:\n- !a.example", "agents/a.yaml": withCommand}), "agents/a.yaml", "OZ-D003")
	files := map[string]string{"p/plugin.yaml": "name: p", "p/agents/a.yaml": withHarness, "codex/plugin.yaml": "command: [x"}
	refused(t, tree(t, files), "p/agents/a.yaml", "OZ-D001")
	files["codex/plugin.yaml"], files["other/plugin.yaml"] = "command: x", "harnesses: {codex: {command: y}}"
	refused(t, tree(t, files), "p/agents/a.yaml", "OZ-A004")
}

func TestArgumentsReachACommandAsText(t *testing.T) {
	for command, want := range map[string]string{
		`echo a`:                            "a $(x) y\n",
		`echo "$2" z`:                       "y z\n",
		`[echo, 1.10]`:                      "1.10 $(x) y\n",
		`for a in "$@"; do echo "$a"; done`: "$(x)\ny\n",
		"|\n  echo a\n  echo b":             "a\nb\n",
	} {
		dir := tree(t, map[string]string{"a.yaml": "name: a\ncommand: " + command})
		equal(t, run(t, dir, nil, load(t, dir, "a.yaml").Argv(agent.Site{}, []string{"$(x)", "y"})), want)
	}
}

func TestVerifyScript(t *testing.T) {
	dir := tree(t, map[string]string{
		"secret":                "echo secret",
		"p/plugin.yaml":         "name: p",
		"p/scripts/plain":       "echo plain",
		"p/agents/check.sh":     "#!/bin/sh\necho checked $1",
		"p/agents/link":         "-> ../../secret",
		"p/agents/beside.yaml":  withCommand + "verify: ./check.sh --all",
		"p/agents/shared.yaml":  withCommand + "verify: {script: scripts/plain}",
		"p/agents/line.yaml":    withCommand + "verify: echo line | cat",
		"p/agents/outside.yaml": withCommand + "verify: ../../secret",
		"p/agents/linked.yaml":  withCommand + "verify: [./link]",
	})
	for name, want := range map[string][2]string{
		"beside": {"checked --all\n", "/p/agents/check.sh"}, "shared": {"plain\n", "/p/scripts/plain"}, "line": {"line\n", ""},
	} {
		d := load(t, dir, "p/agents/"+name+".yaml")
		equal(t, [2]string{run(t, dir, nil, d.Verify), strings.TrimPrefix(d.VerifyScript, dir)}, want)
	}
	refused(t, dir, "p/agents/outside.yaml", "OZ-A005")
	refused(t, dir, "p/agents/linked.yaml", "OZ-A005")
}

func TestExamplesRunAndVerify(t *testing.T) {
	for _, name := range []string{"hello.yaml", "screening.json", "shell-harness/agents/notes.md"} {
		d, site, workdir := load(t, "../../examples", name), agent.Site{Home: t.TempDir()}, t.TempDir()
		if d.Harness != nil {
			found, err := d.Harness.Locate(os.Getenv("PATH"))
			must(t, err)
			site.Program = found.Program
		}
		run(t, workdir, d.Environ(site), d.Argv(site, []string{"Ada"}))
		run(t, workdir, nil, d.Verify)
	}
}

func TestPlaceholders(t *testing.T) {
	dir := tree(t, map[string]string{
		"plugin.yaml": "name: h\nharness:\n  command: h --url={{base_url}}\n  model_args: ['{{model_name}}']\n" +
			"  instructions_args: [-s, '{{instructions}}']\n  prompt_args: ['{{instructions}}']\n  env: {STATE: '{{home}}/s'}\n" +
			"  credentials: {KEY: {header: Authorization, host: a.example}}",
		"agents/a.md": "---\nname: a\nharness: h\nmodel: maker/m\n---\n\nsay {{home}}\n",
	})
	d := load(t, dir, "agents/a.md")
	site := agent.Site{Home: "/h", Program: "/p", BaseURLs: map[string]string{"KEY": "U"}}
	equal(t, d.Argv(site, nil), []string{"/p", "--url=U", "m", "say {{home}}"})
	equal(t, d.Argv(site, []string{"{{home}}"}), []string{"/p", "--url=U", "m", "-s", "say {{home}}", "{{home}}"})
	equal(t, d.Environ(site), []string{"STATE=/h/s"})
	equal(t, d.Harness.Credentials, []agent.Credential{{Name: "KEY", Header: "Authorization", Prefix: "Bearer ", Host: "a.example"}})
}

func TestLocate(t *testing.T) {
	const binary, script = "#!", "#!/usr/bin/env node\n"
	dir := tree(t, map[string]string{
		"a.yaml":        withHarness,
		"nvm/bin/node":  binary,
		"nvm/bin/codex": "-> ../lib/node_modules/@maker/codex/cli.js",
		"nvm/lib/node_modules/@maker/codex/cli.js": script,
		"app/node_modules/.bin/codex":              "-> ../codex/cli.js",
		"app/node_modules/codex/cli.js":            script,
		"home/bin/codex":                           "-> ../versions/1.0",
		"home/versions/1.0":                        binary,
		"release/bin/codex":                        binary,
		"release/codex-resources/rg":               binary,
	})
	h := load(t, dir, "a.yaml").Harness
	for path, want := range map[string]string{
		"/nvm/bin":                        "{/nvm/lib/node_modules/@maker/codex/cli.js [/nvm/bin/codex /nvm/bin/node /nvm/lib/node_modules] [/nvm/bin]}",
		"/app/node_modules/.bin:/nvm/bin": "{/app/node_modules/codex/cli.js [/app/node_modules /nvm/bin/node] [/nvm/bin]}",
		"/home/bin":                       "{/home/versions/1.0 [/home/bin/codex /home/versions/1.0] []}",
		"/release/bin":                    "{/release/bin/codex [/release] []}",
	} {
		found, err := h.Locate(dir + strings.ReplaceAll(path, ":", ":"+dir))
		must(t, err)
		equal(t, strings.ReplaceAll(fmt.Sprint(found), dir, ""), want)
	}
	t.Chdir(dir)
	for path, cause := range map[string]string{"home/bin": "codex was not found", dir + "/app/node_modules/.bin": "needs node"} {
		if _, err := h.Locate(path); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: want %s, got %v", path, cause, err)
		}
	}
}

func TestKey(t *testing.T) {
	dir := tree(t, map[string]string{"one": "\ufeffsecret-file\r\n", "two": "secret\nsecret"})
	t.Setenv("OWN", "secret-own")
	t.Setenv("OTHER", "secret-other")
	for c, want := range map[agent.Credential]string{
		{Name: "OWN"}:                         "secret-own",
		{Name: "OWN", FromEnv: "OTHER"}:       "secret-other",
		{Name: "OWN", FromFile: dir + "/one"}: "secret-file",
		{Name: "OWN", FromFile: dir + "/two"}: "",
		{Name: "OWN", FromFile: dir + "/no"}:  "",
		{Name: "OWN", FromEnv: "OZ0_UNSET"}:   "",
	} {
		if key, err := c.Key(); key != want || (err != nil) != (want == "") || strings.Contains(fmt.Sprint(err), "secret") {
			t.Errorf("%+v: %q, %v", c, key, err)
		}
	}
}
