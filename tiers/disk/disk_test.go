package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestALockExcludesUntilItIsClosed(t *testing.T) {
	dir := t.TempDir()
	first, err := LockDir(dir, syscall.LOCK_EX)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := LockDir(dir, syscall.LOCK_SH|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
		t.Fatalf("a second lock gave %v", err)
	}
	inherited, err := syscall.Dup(int(first.Fd())) // as a child has it before its exec
	if err != nil {
		t.Fatal(err)
	}
	defer syscall.Close(inherited)
	first.Close()
	second, err := LockDir(dir, syscall.LOCK_EX|syscall.LOCK_NB)
	if err != nil {
		t.Fatal(err)
	}
	second.Close()
}

func TestWhoeverWaitedForARemovedDirectoryIsTold(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "held")
	for range 50 {
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		held, err := LockDir(dir, syscall.LOCK_EX)
		if err != nil {
			t.Fatal(err)
		}
		waited := make(chan error)
		go func() { _, err := LockDir(dir, syscall.LOCK_EX); waited <- err }()
		if err := errors.Join(RemoveTree(dir), held.Close()); err != nil {
			t.Fatal(err)
		}
		if err := <-waited; !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("got %v", err)
		}
	}
}

func TestAFailedReplaceLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(os.Mkdir(dir+"/directory", 0o700), Replace(dir+"/file", []byte("new"), 0o640, true)); err != nil {
		t.Fatal(err)
	}
	if Replace(dir+"/directory", nil, 0o600, false) == nil {
		t.Error("a directory was replaced")
	}
	names, _ := fs.Glob(os.DirFS(dir), "*")
	if info, _ := os.Stat(dir + "/file"); strings.Join(names, " ") != "directory file" || info.Mode() != 0o640 || info.Size() != 3 {
		t.Errorf("the directory holds %v, and the file is %v", names, info)
	}
}
