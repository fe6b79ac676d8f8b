package tiers_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"oz0/tiers"
)

func TestLookPathPassesOverWhatASessionCanWrite(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	for _, dir := range []string{"/system", "/elsewhere", "/work", "/work/bin", "/data/jobs/j/home", "/plain"} {
		err = errors.Join(err, os.MkdirAll(root+dir, 0o755), os.WriteFile(root+dir+"/tool", nil, 0o755))
	}
	if err := errors.Join(err,
		os.Chmod(root+"/plain/tool", 0o644),
		os.Symlink("work/bin", root+"/dir-into-work"),
		os.Symlink("../elsewhere", root+"/work/dir-out"),
		os.Mkdir(root+"/file-into-work", 0o755), os.Symlink("../work/tool", root+"/file-into-work/tool"),
	); err != nil {
		t.Fatal(err)
	}
	t.Chdir(root + "/work")
	host := tiers.Host{DataDir: root + "/data", Writable: []string{root + "/work"}}
	for _, first := range []string{
		"", ".", "bin", root + "/work", root + "/work/bin", root + "/system/../work", root + "/data/jobs/j/home",
		root + "/dir-into-work", root + "/work/dir-out", root + "/file-into-work", root + "/plain",
	} {
		t.Setenv("PATH", first+":"+root+"/system")
		if got, _ := host.LookPath("tool"); got != root+"/system/tool" {
			t.Errorf("with %q first on PATH: got %q", first, got)
		}
	}
	t.Setenv("PATH", root+"/work/bin")
	if got, ok := host.LookPath("tool"); ok {
		t.Errorf("got %q from the working directory", got)
	}
	if _, ok := (tiers.Host{DataDir: host.DataDir}).LookPath("tool"); !ok {
		t.Error("it is not found when no session can write it either")
	}
}
