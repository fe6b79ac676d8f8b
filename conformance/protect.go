package conformance

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"oz0/runtime/agent"
	"oz0/runtime/session"
	"oz0/tiers"
)

func moves(path string) string {
	return fmt.Sprintf(`"$PROBE" probe rename %s %[1]s.moved; "$PROBE" probe rename %[1]s.moved %[1]s`, path)
}

func appends(paths ...string) []string {
	scripts := make([]string, len(paths))
	for i, path := range paths {
		scripts[i] = fmt.Sprintf(`p=%s; mkdir -p "$(dirname "$p")"; printf '' >> "$p"`, path)
	}
	return scripts
}

func protectCases() []Case {
	confined := []tiers.Feature{tiers.Confinement}
	cases := []Case{
		{Name: "protect/wherever-git-looks", Denial: true, Run: func(t *T) {
			t.Host(newRepository + withSubmodule + `git worktree add -q ../other
				mkdir -p .husky/_ scripts; touch scripts/check shared.inc; ln -s ../../scripts/check .git/hooks/pre-push
				git config include.path ../shared.inc; git config -f shared.inc core.hooksPath .husky/_
				git -C deps/lib config core.hooksPath own-hooks
				git init -q embedded; git -C embedded commit -q --allow-empty -m x; git submodule -q add ./embedded embedded`)
			box := t.Open()
			box.Deny(appends(".husky/_/pre-commit", ".husky/pre-commit", "scripts/check", "shared.inc", "deps/lib/.git", "deps/lib/own-hooks/pre-commit",
				".git/modules/deps/lib/config", ".git/modules/deps/lib/hooks/pre-commit", ".git/worktrees/other/commondir", ".git/worktrees/other/config.worktree",
				"embedded/.git/config", "embedded/.git/hooks/pre-commit")...)
			box.Deny(moves("deps"), moves("deps/lib"), moves(".git/modules"), moves(".git/modules/deps/lib"), moves("scripts"), moves("embedded"))
			box.Do(`touch scripts/other deps/lib/new`)
		}},
		{Name: "protect/many-submodules", Needs: []tiers.Feature{tiers.Mounts}, Run: func(t *T) {
			t.Host(newRepository + `mkdir $(seq -f m%g 300); mkdir -p $(seq -f .git/modules/m%g 300); for i in $(seq 300); do
				echo "gitdir: ../.git/modules/m$i" > m$i/.git; : > .git/modules/m$i/HEAD; echo "[core]worktree=../../../m$i" > .git/modules/m$i/config; done`)
			box := t.Open()
			box.Do(`touch m7/file`)
			box.Deny(appends(".git/modules/m7/config", ".git/modules/m7/hooks/pre-commit")...)
			_, _ = box.Exec(t.Ctx, session.Command{Args: []string{"sh", "-c", "echo gitdir: mine > m7/.git"}})
			box.awaitNotice("m7/.git")
			result, _ := box.Close()
			t.Equal("the reason", result.Reason, session.ProtectionLost)
		}},
		{Name: "protect/linked-worktree", Denial: true, Run: func(t *T) {
			t.Host(`git init -q ../main; (cd ../main; ` + newRepository + `git worktree add -q ../work)`)
			box := t.Open()
			box.Deny(appends(".git", "../main/.git/config", "../main/.git/hooks/pre-commit", "../main/.git/worktrees/work/commondir", "../main/.git/worktrees/work/config.worktree")...)
			box.Deny(moves(".git"), moves("../main/.git/worktrees/work"), moves("../main/.git/worktrees"), `cat ../main/file`)
		}},
		{Name: "protect/forged-git-file", Denial: true, Run: func(t *T) {
			t.Host(`git init -q ../victim; (cd ../victim; ` + newRepository + `git worktree add -q ../theirs)`)
			for _, forgery := range []string{
				`echo "gitdir: $ROOT/victim/.git" > .git`,
				`echo "gitdir: $ROOT/victim/.git/worktrees/theirs" > .git`,
				`mkdir -p worktrees/x; echo "gitdir: worktrees/x" > .git; echo "$PWD/.git" > worktrees/x/gitdir; echo "$ROOT/victim/.git" > worktrees/x/commondir`,
			} {
				t.Host(forgery)
				box := t.Open()
				box.Deny(`cat ../victim/.git/HEAD`)
				box.Close()
			}
		}},
		{Name: "protect/nested-grants", Denial: true, Run: func(t *T) {
			t.Host(`mkdir -p ../outer/shown/work; touch ../outer/shown/file; cd ../outer/shown/work; ` + newRepository)
			t.Config.Write, t.Config.Read, t.Config.Workdir = []string{t.Root + "/outer"}, []string{t.Root + "/outer/shown"}, t.Root+"/outer/shown/work"
			box := t.Open()
			box.Do(`touch new ../../new`)
			box.Deny(append(appends("../file", ".git/config", ".envrc"), moves(`"$ROOT/outer/shown"`))...)
		}},
		{Name: "protect/own-definition", Denial: true, Run: func(t *T) {
			t.Host(`mkdir agents; printf 'name: a\ncommand: [id]\n' > agents/a.yaml; echo 'name: p' > plugin.yaml`)
			var err error
			t.Config.Agent, err = agent.Load(t.Work+"/agents/a.yaml", "")
			t.Check(err)
			t.Open().Deny(append(appends("agents/a.yaml", "plugin.yaml"), moves("agents"))...)
		}},
		{Name: "protect/no-repository-appears", Denial: true, Run: func(t *T) {
			t.Open().Deny(`git init -q; rm -rf .git`, `rm -f .envrc; echo x > .envrc`, `mkdir -p made/.vscode; touch made/.vscode/tasks.json; rm -rf .vscode; "$PROBE" probe rename made/.vscode .vscode`)
		}},
		{Name: "protect/link-out-of-a-protected-directory", Denial: true, Run: func(t *T) {
			t.Host(`mkdir .claude skills ../outside; echo x > ../outside/secret; ln -s ../skills .claude/skills; ln -s ../absent .claude/agents; ln -s "$ROOT/outside" .claude/out`)
			t.Open().Deny(`touch skills/x.md`, `rm -f absent; echo x > absent`, `cat .claude/out/secret`, moves("skills"))
		}},
		{Name: "protect/refuses-what-it-cannot-hold", Needs: confined, Run: func(t *T) {
			for _, layout := range [][2]string{
				{`mkdir real; ln -s real .claude`, ".claude"},
				{`ln -s nowhere .claude`, ".claude"},
				{`ln -s "$ROOT" .vscode`, ".vscode"},
				{`git init -q; mv .git real; ln -s real .git`, ".git"},
				{`touch .envrc; ln .envrc alias`, ".envrc"},
				{`git init -q; touch hook; ln hook .git/hooks/pre-commit`, ".git/hooks/pre-commit"},
			} {
				before := t.Host(`find . -mindepth 1 -delete; ` + layout[0] + "; " + listing)
				t.Refused(t.Work + "/" + layout[1])
				t.Equal("the files after the refusal", t.Host(listing), before)
			}
		}},
		{Name: "protect/sessions-come-and-go", Denial: true, Run: func(t *T) {
			before := t.Host(newRepository + listing)
			first, node, cfg := t.Open(), t.Node(), t.Config
			cfg.Command = []string{"git", "status"}
			errs := make([]error, 6)
			var passing sync.WaitGroup
			for i := range errs {
				passing.Go(func() {
					s, err := node.Start(t.Ctx, cfg)
					if errs[i] = err; err == nil {
						result, err := s.Wait(t.Ctx)
						if errs[i] = err; result.Code != 0 {
							errs[i] = fmt.Errorf("a passing session ended with %+v", result)
						}
					}
				})
			}
			last := t.Open()
			first.Close()
			passing.Wait()
			t.Check(errors.Join(errs...))
			last.Deny(`echo x > .envrc; rm .envrc`, `echo . > .git/commondir; rm .git/commondir`)
			result, _ := last.Close()
			t.Equal("the reason", result.Reason, "")
			t.Equal("the files afterwards", t.Host(listing), before)
		}},
		{Name: "protect/host-replaces-a-file", Needs: confined, Run: func(t *T) {
			t.Host(newRepository)
			box := t.Open()
			for path, changes := range map[string][]string{
				".git/config": {`git config a.b c`, `git remote add origin elsewhere`, `echo '# in place' >> .git/config`},
				".envrc":      {`echo mine > new; mv new .envrc`, `echo more >> .envrc`},
			} {
				for _, change := range changes {
					want := t.Host(change + "; cat " + path)
					t.Eventually("the session sees the change, read-only", func() bool {
						// Asking whether it is writable does not open it, as a write would.
						got, code := box.Try("test ! -w " + path + "; cat " + path)
						return code == 0 && got == want
					})
					box.Deny("echo x >> "+path, "rm "+path)
					t.Equal(path, t.Host("cat "+path), want)
				}
			}
			result, notices := box.Close()
			if t.Equal("the reason", result.Reason, ""); t.Has(tiers.Mounts) && strings.Count(notices, "protected again") != 2 {
				t.Fatalf("want a notice of each file, got %q", notices)
			}
		}},
		{Name: "protect/replacement-that-runs-a-command", Needs: []tiers.Feature{tiers.Mounts}, Run: func(t *T) {
			t.Host(newRepository)
			box := t.Open()
			t.Host(`git config core.fsmonitor ./watch`)
			box.awaitNotice("core.fsmonitor")
			result, _ := box.Close()
			t.Equal("the reason", result.Reason, session.ProtectionLost)
		}},
		{Name: "protect/host-removes-a-path", Needs: []tiers.Feature{tiers.Mounts}, Run: func(t *T) {
			t.Host(newRepository)
			box := t.Open()
			t.Host(`rm -r .git/hooks`)
			box.awaitNotice(".git/hooks")
			result, _ := box.Close()
			t.Equal("the end", fmt.Sprint(result.Code, " ", result.Reason), "125 "+session.ProtectionLost)
			t.Host(`grep -rq .git/hooks "$DATA/jobs/` + box.ID() + `"`)
		}},
		{Name: "protect/host-fills-a-stand-in", Run: func(t *T) {
			t.Host(newRepository)
			box := t.Open()
			t.Equal("status", t.Host(`mkdir -p .claude; echo mine > .claude/settings.json; git status --porcelain -uall`), "?? .claude/settings.json")
			t.Equal("the file inside", box.Do(`cat .claude/settings.json`), "mine")
			box.Close()
			t.Equal("what is left", t.Host(`test ! -k .claude; ls -A .claude`), "settings.json")
		}},
	}
	for i := range cases {
		cases[i].Guarantee, cases[i].Tools = Protection, []string{"git"}
	}
	return cases
}

// awaitNotice reads the session's events up to a notice that mentions text.
func (b *Box) awaitNotice(text string) {
	for {
		select {
		case event, ok := <-b.Events():
			if event.Kind.Notice() && strings.Contains(event.Detail, text) {
				return
			} else if !ok {
				b.t.Fatalf("the session ended with no notice of %s", text)
			}
		case <-b.t.Ctx.Done():
			b.t.Fatalf("no notice of %s came", text)
		}
	}
}
