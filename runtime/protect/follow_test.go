package protect

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestTheShortCutAgreesWithTheWalk(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err := errors.Join(err, os.MkdirAll(root+"/dir/dir", 0o700), os.WriteFile(root+"/file", nil, 0o600),
		os.Symlink("dir/dir", root+"/link"), os.Symlink("absent", root+"/dangling"), os.Symlink("loop", root+"/loop")); err != nil {
		t.Fatal(err)
	}
	names := rapid.SampledFrom([]string{"dir", "file", "link", "dangling", "loop", "absent", "..", ".", ""})
	rapid.Check(t, func(t *rapid.T) {
		path := root + "/" + strings.Join(rapid.SliceOfN(names, 0, 5).Draw(t, "names"), "/")
		got, gotLinks, gotErr := Follow(path)
		want, wantLinks, wantErr := walk(path)
		if got != want || !slices.Equal(gotLinks, wantLinks) || (gotErr == nil) != (wantErr == nil) {
			t.Fatalf("%s: got %s %v %v, want %s %v %v", path, got, gotLinks, gotErr, want, wantLinks, wantErr)
		}
	})
}
