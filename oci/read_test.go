package oci

import (
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

const sound = `{
	"ociVersion": "1.0.2",
	"root": {"path": "."},
	"process": {
		"cwd": "/",
		"args": ["sh", "é"],
		"rlimits": [
			{"type": "RLIMIT_CORE", "soft": 1, "hard": 2}
		]
	},
	"linux": {"namespaces": [{"type": "mount"}]}
}
`

func read(t rapid.TB, dir, text string) (b *Bundle, warning string, err error) {
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	b, err = Read(dir, func(message string) { warning = message })
	return b, warning, err
}

func TestReadsFilesAsPeopleSaveThem(t *testing.T) {
	dir := t.TempDir()
	want, _, err := read(t, dir, sound)
	if err != nil || want.Spec.Process.Args[1] != "é" {
		t.Fatal(want, err)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sound)
	for _, text := range []string{"\ufeff" + sound, strings.ReplaceAll(sound, "\n", "\r\n"), utf16} {
		if got, warning, err := read(t, dir, text); err != nil || warning != "" || !reflect.DeepEqual(got, want) {
			t.Errorf("%.20q: got %+v, %q, %v", text, got, warning, err)
		}
	}
	if _, warning, err := read(t, dir, strings.Replace(sound, `"cwd"`, `"umask": 1, "cwd"`, 1)); err != nil || !strings.Contains(warning, "config.json:5: process.umask") {
		t.Errorf("an unknown property gives %q, %v", warning, err)
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{`"1.0.2"`, `"2.0.0"`, `config.json:2: ociVersion is "2.0.0"`},
		{`"."`, `"absent"`, "config.json:3: root.path is"},
		{`"cwd": "/",`, ``, "config.json:4: process.cwd"},
		{`"/",`, `"/"`, "config.json:6: invalid character"},
		{`"/",`, `"/", "cwd": "/",`, "config.json:5: duplicate"},
		{`["sh", "é"]`, `"sh"`, "config.json:6: process.args must be a list"},
		{`"é"`, `"\u0000"`, "config.json:6: process.args.1 holds a NUL"},
		{`RLIMIT_CORE`, `CORE`, "config.json:8: process.rlimits.0.type"},
		{`"soft": 1`, `"soft": -1`, "config.json:8: process.rlimits.0.soft must be a whole number"},
		{`"linux"`, `"hostname": "h", "linux"`, "config.json:11: hostname needs a new uts namespace"},
		{`"mount"`, `"user"`, "process.user is not mapped"},
		{sound, ``, "config.json:1:"},
		{sound, `[]`, "config.json:1: the file must be an object"},
		{sound, strings.Repeat(" ", MaxConfigBytes+1), "over the limit of 16 MiB"},
	} {
		if _, _, err := read(t, t.TempDir(), strings.Replace(sound, c.old, c.new, 1)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// Whatever is read can be judged by a tier, and whatever is not is blamed on the file.
func TestAnyEditIsReadOrRefused(t *testing.T) {
	_ = flag.Set("rapid.seed", "1")
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		from := rapid.IntRange(0, len(sound)).Draw(t, "from")
		to := rapid.IntRange(from, min(from+30, len(sound))).Draw(t, "to")
		patch := rapid.SampledFrom([]string{"", "null", `"`, "{}", "[", "1e99", "\xff", `"x":null,`}).Draw(t, "patch")
		b, _, err := read(t, dir, sound[:from]+patch+sound[to:])
		if err != nil && !strings.HasPrefix(err.Error(), filepath.Join(dir, "config.json:")) {
			t.Fatalf("the error names no place: %v", err)
		} else if err == nil && len((&Support{}).Refused(b.Spec)) == 0 {
			t.Fatal("an empty table refuses nothing")
		}
	})
}
