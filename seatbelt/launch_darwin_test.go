package seatbelt_test

import (
	"os"
	"strings"
	"testing"

	"oz0/conformance"
	"oz0/runtime/sessiontest"
	"oz0/seatbelt"
	"oz0/tiers"
)

func TestRespell(t *testing.T) {
	dir := sessiontest.Dir(t)
	check(t, os.Mkdir(dir+"/Project", 0o700))
	for spelt, want := range map[string]string{
		"/tmp/absent/x":              "/private/tmp/absent/x",
		"/System/Volumes/Data/Users": "/Users",
		dir + "/project/Absent":      dir + "/Project/Absent",
	} {
		if got := tiers.Respell(spelt); got != want {
			t.Errorf("%s: got %s, want %s", spelt, got, want)
		}
	}
}

func TestFootprint(t *testing.T) {
	if bytes := seatbelt.Footprint(os.Getpid()); bytes < 1<<20 || bytes > 1<<32 {
		t.Errorf("this test takes %d bytes", bytes)
	}
}

// On the usual volume each of these names is that of a protected path.
func TestOtherSpellingsAreProtected(t *testing.T) {
	c := conformance.Case{Name: "spellings", Run: func(t *conformance.T) {
		t.Host("echo a > .envrc")
		box := t.Open()
		box.Do("mkdir .Other; echo b > .OTHER/file")
		box.Deny("echo b > .ENVRC", "echo b > /System/Volumes/Data$PWD/.envrc", "mkdir .CLAUDE", "mkdir .cur\u017for")
	}}
	if result := conformance.RunCase(t.Context(), sessiontest.Node(t), seatbelt.Tier{}, c); result.Status != conformance.Pass {
		t.Fatal(strings.TrimSpace(result.Detail))
	}
}
