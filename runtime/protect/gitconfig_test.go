package protect

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = os.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	os.Exit(m.Run())
}

func git(t testing.TB, dir string, args ...string) {
	t.Helper()
	cmd := exec.Command("git", append([]string{"-C", dir, "-c", "user.name=T", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always"}, args...)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("git %v: %v: %s", args, err, out)
	}
}

// Whatever git reads from a file, we read the same.
func TestParseConfigAgreesWithGit(t *testing.T) {
	file := filepath.Join(t.TempDir(), "config")
	header := rapid.SampledFrom([]string{"[core]", "[Core] ", `[includeIf "gitdir:~/A\"b/"]`, "[a.B]", `[remote  "x y"]`, "; note", ""})
	name := rapid.SampledFrom([]string{"hooksPath", "\tpath ", " a-b\t"})
	value := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "B/c", " ", `"`, `" x "`, `\\`, `\"`, `\n`, "\\\n", "#", ";", "=", "é", "[", `\q`}), 0, 6)
	accepted := 0
	for range 3 {
		rapid.Check(t, func(t *rapid.T) {
			text := rapid.SampledFrom([]string{"", "\ufeff"}).Draw(t, "mark") + "[first]\n"
			for range rapid.IntRange(1, 3).Draw(t, "lines") {
				text += header.Draw(t, "header") + rapid.SampledFrom([]string{"\n", ""}).Draw(t, "break") + name.Draw(t, "name") + "=" + strings.Join(value.Draw(t, "value"), "") + "\n"
			}
			if rapid.Bool().Draw(t, "crlf") {
				text = strings.ReplaceAll(text, "\n", "\r\n")
			}
			if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			want, err := exec.Command("git", "config", "-f", file, "-z", "--list").Output()
			settings, bad := parseConfig(text)
			if (err != nil) != (bad > 0) {
				t.Fatalf("%q: git says %v, and we say line %d", text, err, bad)
			} else if err != nil {
				return
			}
			accepted++
			var got strings.Builder
			for _, s := range settings {
				got.WriteString(s.key + "\n" + s.value + "\x00")
			}
			if got.String() != string(want) {
				t.Fatalf("%q: got %q, want %q", text, got.String(), want)
			}
		})
	}
	if accepted == 0 {
		t.Fatal("git accepted no sample")
	}
}

func TestGitlinksInEveryIndexFormat(t *testing.T) {
	for _, hash := range []string{"sha1", "sha256"} {
		dir := t.TempDir()
		git(t, dir, "init", "-q", "--object-format="+hash)
		id := strings.Repeat("1", map[string]int{"sha1": 40, "sha256": 64}[hash])
		want := []string{"a/" + strings.Repeat("long/", 40) + "lib", "b/lib"}
		for _, entry := range []string{"100644," + id + ",a/file", "160000," + id + "," + want[0], "160000," + id + "," + want[1], "100644," + id + ",c"} {
			git(t, dir, "update-index", "--add", "--cacheinfo", entry)
		}
		for _, change := range [][]string{{"--index-version", "2"}, {"--skip-worktree", "a/file"}, {"--index-version", "4"}} {
			git(t, dir, append([]string{"update-index"}, change...)...)
			if got := gitlinks(dir + "/.git/index"); !slices.Equal(got, want) {
				t.Errorf("%s after %v: got %q, want %q", hash, change, got, want)
			}
		}
		index, err := os.ReadFile(dir + "/.git/index")
		if err != nil {
			t.Fatal(err)
		}
		rapid.Check(t, func(t *rapid.T) {
			damaged := slices.Clone(index[:rapid.IntRange(1, len(index)).Draw(t, "length")])
			damaged[rapid.IntRange(0, len(damaged)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
			names, _ := parseIndex(damaged, len(id)/2)
			if slices.ContainsFunc(names, func(name string) bool { return !filepath.IsLocal(name) }) {
				t.Fatalf("a name leaves the repository: %q", names)
			}
		})
	}
}

func TestGitPreferencesCarryOnlyIdentity(t *testing.T) {
	home := t.TempDir()
	t.Setenv("GIT_CONFIG_GLOBAL", "")
	t.Setenv("XDG_CONFIG_HOME", "")
	write(t, home+"/.gitconfig", "[include]\npath=more\n[core]\nexcludesFile=~/ignore\n[http]\nextraHeader=secret\n")
	write(t, home+"/more", "[user]\nname = \"A \\\"B\\\"\\n[alias]\"\n")
	write(t, home+"/ignore", "*.swp\n")
	file, ignore := GitPreferences(home, "/inside")
	got, _ := parseConfig(file)
	if want := []setting{{"user.name", "A \"B\"\n[alias]"}, {"core.excludesfile", "/inside"}}; !slices.Equal(got, want) || string(ignore) != "*.swp\n" {
		t.Errorf("got %q and %q, want %q", got, ignore, want)
	}
}

func write(t testing.TB, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}
