package job

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oz0/runtime/node"
	"oz0/tiers/disk"
)

func sweep(t *testing.T, s *Store, tenant *node.Tenant, want Swept) {
	t.Helper()
	for _, dryRun := range []bool{true, false} {
		if got, err := s.Sweep(tenant, dryRun); err != nil || got != want {
			t.Fatalf("sweep at %v (dry run: %v): %+v, %v; want %+v", s.Now(), dryRun, got, err, want)
		}
	}
}

func TestSweepHonoursRetentionPeriodsAndRunningJobs(t *testing.T) {
	s := newStore(t)
	finish(t, s, Start{ID: "plain"})
	finish(t, s, Start{ID: "books", Agent: books})
	running := begin(t, s, Start{ID: "running"})
	finish(t, at(s, 29*day), Start{ID: "plain"})
	sweep(t, at(s, 30*day-time.Second), tenant, Swept{Kept: 3})
	sweep(t, at(s, 30*day), tenant, Swept{Removed: 1, Kept: 2})
	check(t, running.End(Outcome{}))
	sweep(t, at(s, 366*day-time.Second), tenant, Swept{Removed: 1, Kept: 1})
	sweep(t, at(s, 366*day), tenant, Swept{Removed: 1})
	if left, _ := os.ReadDir(s.root); len(left) != 0 {
		t.Errorf("left %v", left)
	}
}

func TestTheTenantsOverrideReplacesThePeriodOfPastJobs(t *testing.T) {
	s := newStore(t)
	finish(t, s, Start{Agent: books})
	finish(t, s, Start{Agent: scorer})
	overriding := &node.Tenant{Retention: "30d", Agents: map[string]node.Override{"books": {KeepFor: "1w"}, "scorer": {KeepFor: "2y"}}}
	sweep(t, at(s, 29*day), overriding, Swept{Kept: 2})
	sweep(t, at(s, 30*day), overriding, Swept{Removed: 1, Kept: 1})
	sweep(t, at(s, 731*day), overriding, Swept{Kept: 1})
	sweep(t, at(s, 732*day), overriding, Swept{Removed: 1})
}

func TestSweepKeepsWhatItCannotRead(t *testing.T) {
	s := newStore(t)
	for id, content := range map[string]string{"torn": `{"version":1,"id":`, "newer": `{"version":2,"runs":7}`, "empty": `{"version":1}`} {
		check(t, os.WriteFile(filepath.Join(finish(t, s, Start{ID: id}).Dir(), recordFile), []byte(content), 0o600))
	}
	check(t, os.Remove(filepath.Join(finish(t, s, Start{ID: "missing"}).Dir(), recordFile)))
	check(t, os.Mkdir(s.path("unstarted"), 0o700))
	finish(t, s, Start{ID: "sound"})
	if _, err := s.Sweep(&node.Tenant{}, false); err == nil {
		t.Error("swept without a retention")
	}
	swept, err := at(s, 100*366*day).Sweep(tenant, false)
	if left, _ := os.ReadDir(s.root); swept.Removed != 1 || len(left) != 4 || err == nil {
		t.Fatalf("%+v, %v, left %v", swept, err, left)
	}
	for _, want := range []string{"torn/record.json is damaged", "has format 2", "empty/record.json is damaged", "missing/record.json is missing"} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%q is not in %v", want, err)
		}
	}
}

func TestErasureDefersAndThenHappensByItself(t *testing.T) {
	s := newStore(t)
	finish(t, s, Start{ID: "free", Agent: scorer, Subject: "p"})
	finish(t, s, Start{ID: "held", Agent: books, Subject: "p"})
	finish(t, s, Start{ID: "other", Agent: scorer, Subject: "q"})
	running := begin(t, s, Start{ID: "running", Agent: scorer, Subject: "p"})
	patient := &node.Tenant{Retention: "10y"}
	e, err := at(s, day).Erase("p", patient)
	if want := (Deferral{"books", 1, epoch.Add(366 * day)}); err != nil || e.Erased != 1 || e.Running != 1 || len(e.Deferred) != 1 || e.Deferred[0] != want {
		t.Fatalf("%+v, %v", e, err)
	}
	if _, err := s.Dir("free"); !errors.Is(err, ErrNotFound) {
		t.Errorf("the erased job: %v", err)
	}
	if _, err := s.Begin(Start{ID: "held"}); err == nil {
		t.Error("reran a job that awaits erasure")
	}
	check(t, running.End(Outcome{}))
	sweep(t, at(s, 366*day-time.Second), patient, Swept{Erased: 1, Kept: 2})
	sweep(t, at(s, 366*day), patient, Swept{Erased: 1, Kept: 1})
	show(t, s, "other")
}

// asOrdinaryUser reruns the test without root, for whom permissions are no obstacle.
func asOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		return
	}
	dir, err := os.MkdirTemp("", "oz0-test-")
	check(t, err)
	defer os.RemoveAll(dir)
	self, err := os.ReadFile(os.Args[0])
	check(t, err)
	check(t, errors.Join(os.Chmod(dir, 0o755), os.WriteFile(dir+"/test", self, 0o755)))
	cmd := exec.Command(dir+"/test", "-test.run=^"+t.Name()+"$")
	cmd.Dir, cmd.Env = dir, []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestSweepRemovesAnyHomeAndNothingOutsideIt(t *testing.T) {
	asOrdinaryUser(t)
	s, workdir := newStore(t), t.TempDir()
	precious := filepath.Join(workdir, "precious")
	check(t, errors.Join(os.WriteFile(precious, []byte("mine"), 0o400), os.Chmod(workdir, 0o500)))
	defer func() { check(t, os.Chmod(workdir, 0o700)) }()
	home := finish(t, s, Start{Workdir: workdir}).Home()
	check(t, errors.Join(
		os.Symlink(workdir, home+"/link"), os.Link(precious, home+"/hard"), unix.Mkfifo(home+"/fifo", 0),
		os.MkdirAll(home+"/locked/readonly/x", 0o700), os.Symlink(workdir, home+"/locked/link"),
		os.Chmod(home+"/locked/readonly", 0o500), os.Chmod(home+"/locked", 0), os.Symlink(workdir, s.path("linked"))))
	fd, err := unix.Open(home, unix.O_RDONLY, 0)
	check(t, err)
	for range 1000 { // longer than any path, and deeper than the limit on descriptors below
		check(t, unix.Mkdirat(fd, "deep", 0o700))
		next, err := unix.Openat(fd, "deep", unix.O_RDONLY, 0)
		check(t, errors.Join(err, unix.Fchmod(fd, 0), unix.Close(fd)))
		fd = next
	}
	var limit syscall.Rlimit
	check(t, errors.Join(unix.Close(fd), syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)))
	check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: limit.Max}))
	defer func() { check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()

	sweep(t, at(s, 31*day), tenant, Swept{Removed: 1})
	check(t, errors.Join(disk.RemoveTree(s.path("linked")), disk.RemoveTree(s.path("absent/too"))))
	left, _ := os.ReadDir(s.root)
	info, _ := os.Stat(workdir)
	if data, err := os.ReadFile(precious); len(left) != 0 || string(data) != "mine" || info.Mode().Perm() != 0o500 {
		t.Errorf("left %v; the user's directory has mode %v and %q, %v", left, info.Mode(), data, err)
	}
}
