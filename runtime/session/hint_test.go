package session

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAHintNeverNamesAllOfAHome(t *testing.T) {
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err == nil {
		err = os.Mkdir(home+"/tool-resources", 0o700)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("HOME", home)
	if got := installationOf(home + "/bin/tool"); got != home+"/bin" {
		t.Errorf("the hint names %s", got)
	}
}
