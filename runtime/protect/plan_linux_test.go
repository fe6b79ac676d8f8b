package protect

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func newRepository(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	git(t, dir, "init", "-q")
	return dir
}

func resolve(t *testing.T, dir string) *Plan {
	t.Helper()
	plan, err := Resolve(Request{Workdir: dir})
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func hold(t *testing.T, dir string) (*Guard, string) {
	t.Helper()
	journal := filepath.Join(t.TempDir(), "journal")
	guard, err := resolve(t, dir).Hold(journal)
	if err != nil {
		t.Fatal(err)
	}
	return guard, journal
}

func names(t *testing.T, dir string) string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	var all []string
	for _, e := range entries {
		all = append(all, e.Name())
	}
	return strings.Join(all, " ")
}

func TestManyWorktreesAndSubmodulesTakeFewMounts(t *testing.T) {
	dir := newRepository(t)
	base := len(resolve(t, dir).Entries)
	for i := range 300 {
		write(t, fmt.Sprintf("%s/.git/worktrees/w%d/commondir", dir, i), "../..\n")
	}
	if got := len(resolve(t, dir).Entries); got != base+1 {
		t.Errorf("300 worktrees take %d mounts, and none %d", got, base)
	}
	for i := range 300 {
		write(t, fmt.Sprintf("%s/.git/modules/m%d/HEAD", dir, i), "")
		write(t, fmt.Sprintf("%s/.git/modules/m%d/config", dir, i), fmt.Sprintf("[core]\nworktree=../../../m%d\n", i))
		write(t, fmt.Sprintf("%s/m%d/.git", dir, i), fmt.Sprintf("gitdir: ../.git/modules/m%d\n", i))
	}
	plan := resolve(t, dir)
	guard, _ := hold(t, dir)
	defer guard.Release() //nolint:errcheck // the directory goes anyway
	if got := len(guard.Entries); got != base+2 || guard.Check() != nil {
		t.Errorf("300 submodules take %d mounts: %v", got, guard.Check())
	}
	if err := os.Link(dir+"/m7/.git", dir+"/alias"); err != nil {
		t.Fatal(err)
	}
	if write(t, dir+"/alias", "gitdir: mine\n"); !strings.Contains(fmt.Sprint(guard.Check()), "m7/.git") {
		t.Errorf("a changed .git file: %v", guard.Check())
	}
	for _, path := range []string{".git/modules/m7/hooks/x", ".git/modules/m7/config", "m7/.git"} {
		if plan.writable(dir + "/" + path) {
			t.Errorf("%s is writable", path)
		}
	}
}

func TestBadConfigurationIsRefusedWithItsLine(t *testing.T) {
	dir := newRepository(t)
	write(t, dir+"/.git/config", "[core]\r\n\tbare = false\r\n\thooksPath = \"open\r\n")
	_, err := Resolve(Request{Workdir: dir})
	if layout, ok := errors.AsType[*LayoutError](err); !ok || layout.Path != dir+"/.git/config" || !strings.Contains(layout.Cause, "line 3") {
		t.Errorf("got %v", err)
	}
}

func TestRecoverSparesLiveSessionsAndUserFiles(t *testing.T) {
	dir := newRepository(t)
	dead, journal := hold(t, dir)
	live, _ := hold(t, dir)
	dead.disarm()
	dead.parents.close()
	if err := Recover(journal); err != nil {
		t.Fatal(err)
	}
	if got := names(t, dir); got != ".claude .codex .cursor .envrc .git .vscode" {
		t.Errorf("while a session runs: %s", got)
	}
	live.disarm()
	live.parents.close()
	write(t, dir+"/.codex/mine", "")
	write(t, dir+"/new", "")
	write(t, dir+"/.git/config.worktree", "[a]\nb=c\n")
	if err := errors.Join(os.Rename(dir+"/new", dir+"/.envrc"), Recover(journal)); err != nil {
		t.Fatal(err)
	}
	if got := names(t, dir) + " | " + names(t, dir+"/.codex"); got != ".codex .envrc .git | mine" || !exists(dir+"/.git/config.worktree") || exists(dir+"/.git/commondir") {
		t.Errorf("afterwards: %s", got)
	}
}

func TestWatchTellsAReplacementFromTampering(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(t *testing.T, config string)
		lost      string
	}{
		"untouched": {func(*testing.T, string) {}, ""},
		"written":   {func(t *testing.T, config string) { write(t, config, "") }, "written before"},
		"held open": {func(t *testing.T, config string) {
			f, err := os.OpenFile(config, os.O_WRONLY, 0)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { f.Close() })
		}, "written before"},
		"linked":    {func(_ *testing.T, config string) { _ = os.Link(config, config+".alias") }, "hard link"},
		"new hooks": {func(t *testing.T, config string) { git(t, filepath.Dir(config), "config", "core.hooksPath", "mine") }, "sets core.hookspath"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := newRepository(t)
			guard, _ := hold(t, dir)
			defer guard.Release() //nolint:errcheck // the directory goes anyway
			git(t, dir, "config", "a.b", "c")
			test.meanwhile(t, dir+"/.git/config")
			var restored []string
			err := guard.Watch(func(string) error { return nil }, func(path string) { restored = append(restored, path) }, func(*LostError) {})
			if test.lost == "" && (err != nil || !slices.Equal(restored, []string{dir + "/.git/config"})) || !strings.Contains(fmt.Sprint(err), test.lost) {
				t.Errorf("got %v, with %v restored", err, restored)
			}
		})
	}
}
