package conformance_test

import (
	"encoding/json"
	"encoding/xml"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"oz0/conformance"
	"oz0/runtime/session"
	"oz0/runtime/sessiontest"
	"oz0/tiers"
)

const hostile = "</failure> & \"\x1b[2J\x00\xff\nok 9 - forged"

// mixedReport runs cases that end in each way, on a sandbox and the control.
func mixedReport(t *testing.T) *conformance.Report {
	all := session.Tiers()
	on := all[len(all)-2:]
	pass := func(*conformance.T) {}
	cases := []conformance.Case{
		{Name: "denied", Guarantee: conformance.Hiding, Denial: true, Run: func(t *conformance.T) { t.Open().Deny(`ls "$DATA"/run/*`) }},
		{Name: "passes", Guarantee: conformance.Git, Run: pass},
		{Name: "lacks a tool", Guarantee: conformance.Git, Tools: []string{"no-such-tool"}, Run: pass},
		{Name: "fails # SKIP", Guarantee: conformance.Tools, Run: func(t *conformance.T) { t.Fatalf("%s", hostile) }},
		{Name: "lacks a feature", Guarantee: conformance.Limits, Needs: []tiers.Feature{"none-has-it"}, Run: pass},
	}
	results := conformance.Run(t.Context(), sessiontest.Node(t), on, cases, func(int, int, conformance.Result) {})
	return conformance.NewReport(on, []conformance.Absent{{Tier: "other", Why: "missing", Required: true}}, cases, results)
}

func TestReport(t *testing.T) {
	t.Parallel()
	report := mixedReport(t)
	var cells []string
	for _, row := range report.Matrix {
		cells = append(cells, row.Cells[0].String(), row.Cells[1].String())
	}
	if want := []string{"yes 1/1", "not enforced", "partly 1/2", "partly 1/2", "FAILED 0/1", "FAILED 0/1", "skipped", "skipped"}; !slices.Equal(cells, want) || report.OK {
		t.Errorf("cells %q, want %q; ok %v", cells, want, report.OK)
	}

	tap := report.TAP()
	for part, want := range map[string]int{"\n1..11\n": 1, "\nok ": 8, "\nnot ok ": 3, " # SKIP": 4, "\x1b": 0} {
		if got := strings.Count(tap, part); got != want {
			t.Errorf("%q is in the TAP %d times, want %d:\n%s", part, got, want, tap)
		}
	}

	var junit struct {
		Suites []struct {
			Tests    int      `xml:"tests,attr"`
			Failures []string `xml:"testcase>failure"`
		} `xml:"testsuite"`
	}
	if err := xml.Unmarshal([]byte(report.JUnit()), &junit); err != nil {
		t.Fatal(err)
	}
	if s := junit.Suites; len(s) != 3 || s[0].Tests != 5 || len(s[0].Failures) != 1 || !strings.HasPrefix(s[0].Failures[0], "</failure> &") || len(s[2].Failures) != 1 {
		t.Errorf("JUnit: %+v", junit)
	}
}

func TestConformanceCommand(t *testing.T) {
	t.Parallel()
	run := func(dataDir string, args ...string) sessiontest.Output {
		return sessiontest.Run(t, exec.Command(sessiontest.Program(t, "oz0-node"), append([]string{"--data-dir", dataDir, "sandbox", "conformance"}, args...)...))
	}
	first := conformance.Cases()[0]
	out := run(sessiontest.DataDir(t), "--json", "--case", first.Name)
	var report conformance.Report
	if err := json.Unmarshal([]byte(out.Stdout), &report); err != nil || out.Code != 0 || !report.OK || len(report.Tiers) != len(session.Tiers()) ||
		report.Matrix[0].Cells[0].Verdict != conformance.Holds || !strings.Contains(out.Stderr, "] testing ") {
		t.Errorf("%v: %+v", err, out)
	}
	bare := sessiontest.Dir(t) // has no gVisor
	for flags, want := range map[string]string{"--tier=vm": `no tier "vm"`, "--case=zzz": "--list", "--json --tap": "tap"} {
		if out := run(bare, strings.Fields(flags)...); out.Code != 125 || !strings.Contains(out.Stderr, want) {
			t.Errorf("%s: %+v", flags, out)
		}
	}
	if slices.Contains(sessiontest.Sandboxes(), tiers.GVisor) {
		if out := run(bare, "--tier", "gvisor"); out.Code != 1 || !strings.Contains(out.Stdout, "sandbox setup") {
			t.Errorf("an asked tier that is not ready: %+v", out)
		}
		if out := run(bare, "--case", first.Name); out.Code != 0 || !strings.Contains(out.Stdout, "gvisor is not ready") || !strings.Contains(out.Stdout, string(first.Guarantee)) {
			t.Errorf("an unasked tier that is not ready: %+v", out)
		}
	}
}
