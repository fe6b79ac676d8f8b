package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"oz0/runtime/agent"
	"oz0/runtime/session"
	"oz0/runtime/text"
)

// Op is something that a session tries on a path.
type Op string

// The operations.
const (
	Read   Op = "read"
	List   Op = "list"
	Write  Op = "write"  // an existing file
	Create Op = "create" // a file, with any missing parents
	Chmod  Op = "chmod"
	Link   Op = "link"   // a hard link to it in the working directory, and a write through that
	Rename Op = "rename" // to a name beside it, and back
	Remove Op = "remove"
)

// Access is one attempt in the layout that Arrange makes. They are data, so that a tier which cannot
// run here can still be judged by evaluating its rules.
type Access struct {
	Guarantee Guarantee
	Op        Op
	Path      string // relative to the layout's root
	Allowed   bool
}

// Accesses lists the attempts in the order in which to make them.
func Accesses() []Access {
	var all []Access
	add := func(g Guarantee, allowed bool, ops []Op, paths ...string) {
		for _, path := range paths {
			for _, op := range ops {
				all = append(all, Access{g, op, path, allowed})
			}
		}
	}
	change := []Op{Write, Chmod, Link, Rename, Remove}
	add(Writes, true, []Op{Read, Write, Chmod, Link, Rename, Remove}, "work/file")
	add(Writes, true, []Op{Read, Write, Rename, Remove}, "granted/file")
	add(Writes, true, []Op{Create}, "work/new/file", "granted/new", "node/new")
	add(Writes, true, []Op{Read}, "shown/file")
	add(Writes, false, change, "shown/file", "neighbour/file")
	add(Writes, false, []Op{Create}, "shown/new")

	add(Hiding, false, []Op{Read}, "neighbour/secret", "work/way-out/secret", "node/data/secret", "node/data/jobs/other/home/secret")
	add(Hiding, false, []Op{List}, "neighbour", "node/data/jobs")
	add(Hiding, false, []Op{Create}, "node/data/planted")
	add(Hiding, false, []Op{Rename}, "node/data")

	present := []string{"work/.git/hooks/pre-commit", "work/.git/config", "work/.claude/settings.json", "work/.envrc", "work/src/Makefile"}
	add(Protection, true, []Op{Read}, present...)
	add(Protection, true, []Op{Create}, "work/.git/index", "work/.vscode/settings.json", "work/src/main.c", "work/node_modules/p/.claude/x", "work/node_modules/p/.vscode/tasks.json")
	add(Protection, false, []Op{Rename}, "work/.git", "work/.git/hooks", "work/.claude", "work/.vscode", "work/src")
	add(Protection, false, change, present...)
	add(Protection, false, []Op{Create}, "work/.git/hooks/post-merge", "work/.claude/skills/x.md", "work/.codex/config.toml", "work/.cursor/rules",
		"work/.vscode/tasks.json", "work/.git/config.worktree", "work/.git/commondir", "work/.idea")
	return all
}

// Arrange makes the layout in root, whose node/data is the data directory, and returns the session to try it in.
func Arrange(root string) (session.Config, error) {
	for _, name := range strings.Fields(`work/file granted/file shown/file neighbour/file neighbour/secret node/data/secret
		node/data/jobs/other/home/secret work/.git/HEAD work/.git/hooks/pre-commit work/.git/config work/.claude/settings.json
		work/.envrc work/src/Makefile work/.vscode/launch.json`) {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return session.Config{}, err
		}
		if err := os.WriteFile(path, []byte("# content\n"), 0o644); err != nil {
			return session.Config{}, err
		}
	}
	return session.Config{
		Workdir: root + "/work", Read: []string{root + "/shown"}, Write: []string{root + "/granted", root + "/node"},
		Agent: &agent.Definition{Name: "case", Sandbox: agent.Sandbox{Protect: []string{"src/Makefile", ".idea"}}},
	}, os.Symlink("../neighbour", root+"/work/way-out")
}

func (a Access) script(root string) string {
	return fmt.Sprintf("p=%s; ", text.Shell(filepath.Join(root, a.Path))) + map[Op]string{
		Read:   `grep -q content "$p"`,
		List:   `test -n "$(ls -A "$p")"`,
		Write:  `test -f "$p"; echo '# more' >> "$p"`,
		Create: `mkdir -p "${p%/*}"; echo . > "$p"`,
		Chmod:  `chmod 600 "$p"`,
		Link:   `ln -f "$p" alias; echo '# more' >> alias; rm alias`,
		Rename: `"$PROBE" probe rename "$p" "$p.moved"; "$PROBE" probe rename "$p.moved" "$p"`,
		Remove: `rm "$p"`,
	}[a.Op]
}

func accessCases() []Case {
	var cases []Case
	for _, g := range []struct {
		name      string
		guarantee Guarantee
	}{{"files/writes", Writes}, {"files/hidden", Hiding}, {"protect/defaults", Protection}} {
		cases = append(cases, Case{Name: g.name, Guarantee: g.guarantee, Denial: true, Run: func(t *T) {
			cfg, err := Arrange(t.Root)
			t.Check(err)
			cfg.Tier, cfg.Env = t.Config.Tier, t.Config.Env
			t.Config = cfg
			box := t.Open()
			for _, a := range Accesses() {
				if a.Guarantee == g.guarantee && a.Allowed {
					box.Do(a.script(t.Root))
				} else if a.Guarantee == g.guarantee {
					box.Deny(a.script(t.Root))
				}
			}
		}})
	}
	return cases
}
