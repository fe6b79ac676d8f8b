package compare_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"oz0/conformance"
	"oz0/conformance/compare"
	"oz0/conformance/measure"
	"oz0/runtime/sessiontest"
	"oz0/tiers"
)

func TestRecommend(t *testing.T) {
	took, failed := measure.Summarise, measure.Figure{Error: "exit 1"}
	for _, c := range []struct {
		bwrap, gvisor measure.Figure
		broken        tiers.Name
		want          tiers.Name
		says          string
	}{
		{took(10), took(12), "", tiers.GVisor, "1.2 times"},
		{took(10), took(40), "", tiers.Bwrap, "4.0 times"},
		{took(10), took(40), tiers.Bwrap, tiers.GVisor, "bwrap failed the check that writes stay"},
		{took(10), failed, "", tiers.Bwrap, "your command failed in gvisor"},
		{failed, took(1), tiers.GVisor, "", "No tier"},
	} {
		advice := compare.Recommend(&compare.Report{
			Rows: []compare.Row{{Kind: compare.Command, Name: "your command", Entries: []compare.Entry{{Tier: tiers.Bwrap, Figure: c.bwrap}, {Tier: tiers.GVisor, Figure: c.gvisor}}}},
			Conformance: &conformance.Report{
				Tiers:   []tiers.Name{tiers.Bwrap, tiers.GVisor},
				Results: []conformance.Result{{Tier: c.broken, Guarantee: conformance.Writes, Status: conformance.Fail}},
			},
		})
		if advice.Tier != c.want || !strings.Contains(advice.Text, c.says) {
			t.Errorf("%+v: got %+v", c, advice)
		}
	}
}

func run(t *testing.T, dir string, args ...string) sessiontest.Output {
	cmd := exec.Command(sessiontest.Program(t, "oz0-node"), append([]string{"--data-dir", sessiontest.DataDir(t), "sandbox", "compare", "--speed-only", "--runs=1"}, args...)...)
	cmd.Dir = dir
	return sessiontest.Run(t, cmd)
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestBuiltInWork(t *testing.T) {
	t.Parallel()
	out := run(t, sessiontest.Dir(t), "--json")
	var report compare.Report
	if err := json.Unmarshal([]byte(out.Stdout), &report); err != nil || out.Code != 0 || report.Advice.Tier == "" || len(report.Rows) != 9 {
		t.Fatalf("%v: %+v", err, out)
	}
	for _, row := range report.Rows {
		for _, e := range row.Entries {
			if row.Kind != compare.Memory && (e.Median <= 0 || (e.Cost > 0) == (e.Tier == tiers.None) || len(row.Entries) != len(sessiontest.Sandboxes())+1) {
				t.Errorf("%s: %+v", row.Name, e)
			}
		}
	}
}

func TestOwnCommand(t *testing.T) {
	t.Parallel()
	dir, shown := sessiontest.Dir(t), sessiontest.Dir(t)
	out := run(t, dir, "--read", shown, "--html", "page.html", "--", "sh", "-c", `ls "$1" && echo $OZ0_TIER >>ran`, "<script>\x1b", shown)
	if out.Code != 0 || !strings.Contains(out.Stderr, "2 times with no sandbox") || !strings.Contains(out.Stdout, "█") || !strings.Contains(out.Stdout, "\nUse ") {
		t.Fatalf("%+v", out)
	}
	for _, tier := range append(sessiontest.Sandboxes(), tiers.None) {
		if ran := read(t, dir+"/ran"); strings.Count(ran, string(tier)) != 2 {
			t.Errorf("want two runs in %s: %q", tier, ran)
		}
	}
	if page := read(t, dir+"/page.html"); strings.Contains(page, "<script") || !strings.Contains(page, `&lt;script&gt;\x1b`) {
		t.Errorf("the command did not stay text:\n%s", page)
	}
}

func TestFailingCommandWithNoBaseline(t *testing.T) {
	t.Parallel()
	dir := sessiontest.Dir(t)
	out := run(t, dir, "--no-baseline", "--", "sh", "-c", `echo $OZ0_TIER >>ran; printf 'no\033[2J' >&2; exit 3`)
	if out.Code != 1 || !strings.Contains(out.Stdout, `exit 3: no\x1b[2J`) || strings.Contains(read(t, dir+"/ran"), "none") {
		t.Errorf("%+v", out)
	}
}

func TestRefusals(t *testing.T) {
	for args, want := range map[string]string{
		"make":                   "before --",
		"--egress=a.example.com": "--egress applies to a command",
		"--runs=0":               "from 1 to 1000",
		"--html=absent/page":     "--html",
		"--read=absent -- true":  "does not exist",
	} {
		if out := run(t, sessiontest.Dir(t), strings.Fields(args)...); out.Code != 125 || !strings.Contains(out.Stderr, want) {
			t.Errorf("%s: %+v", args, out)
		}
	}
}
