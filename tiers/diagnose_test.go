package tiers_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"oz0/tiers"
)

func TestDiagnose(t *testing.T) {
	const denied = "bwrap: No permissions to create a new namespace"
	for _, c := range []struct{ setting, value, output, want string }{
		{"sys/user/max_user_namespaces", "0", "no space left on device", "user.max_user_namespaces=15000"},
		{"sys/kernel/unprivileged_userns_clone", "0", denied, "kernel.unprivileged_userns_clone=1"},
		{"sys/kernel/apparmor_restrict_unprivileged_userns", "1", "fork/exec /proc/self/exe: permission denied", "apparmor_parser"},
		{"sys/kernel/apparmor_restrict_unprivileged_userns", "0", denied, "seccomp=unconfined"},
		{"self/mountinfo", "9 8 0:5 /null /proc/kcore rw - tmpfs tmpfs rw", "mounting proc: operation not permitted", "systempaths=unconfined"},
		// None of these settings is to blame, so the runtime's own words stand.
		{"self/mountinfo", "9 8 0:5 / /proc/sys/fs/binfmt_misc rw - autofs x rw", "mounting proc: operation not permitted", ""},
		{"sys/kernel/apparmor_restrict_unprivileged_userns", "1", "bwrap: Can't find source path /gone", ""},
	} {
		problem := tiers.Diagnose(fstest.MapFS{c.setting: {Data: []byte(c.value + "\n")}}, tiers.Bwrap, "/usr/bin/bwrap", c.output+"\n")
		if !strings.Contains(problem.Fix, c.want) || c.want == "" && problem.Error() != c.output {
			t.Errorf("%+v: got %v", c, problem)
		}
	}
}

func TestTheAppArmorCommandKeepsAPathAsText(t *testing.T) {
	dir := t.TempDir()
	// This sudo prints the profile, and does nothing else.
	cmd := exec.Command("/bin/sh", "-c", `sudo() { [ "$1" != tee ] || cat; }; `+tiers.AppArmorCommand(tiers.GVisor, "/a b/it's/$(: > ran)/*\"\n/runsc"))
	cmd.Dir = dir
	out, err := cmd.Output()
	if want := `"/a b/it's/$(: > ran)/\*\"\012/runsc" flags=(unconfined)`; err != nil || !strings.Contains(string(out), want) {
		t.Errorf("got %s, %v; want %s in it", out, err, want)
	}
	if _, err := os.Stat(filepath.Join(dir, "ran")); err == nil {
		t.Error("the path ran a command")
	}
}
