package gvisor

import (
	"os"
	"strings"
	"testing"
)

func TestVersionIsThePinInGoMod(t *testing.T) {
	mod, err := os.ReadFile("../../go.mod")
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{module + " " + Version, "go " + strings.TrimPrefix(toolchain, "go") + "\n"} {
		if !strings.Contains(string(mod), line) {
			t.Errorf("go.mod lacks %q", line)
		}
	}
}
