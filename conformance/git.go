package conformance

import (
	"strings"

	"oz0/tiers"
)

const (
	newRepository = `git init -q; echo one > file; git add -A; git commit -qm one; `
	// withSubmodule adds one at deps/lib.
	withSubmodule = `git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib; git submodule -q add ../lib deps/lib; git commit -qm lib; `
	// dailyWork prints nothing when git finds nothing amiss.
	dailyWork = `git status --porcelain
		echo two >> file; echo new > new; git stash -uq; git status --porcelain; git stash pop -q
		git add -A; test "$(git diff --cached --name-only | xargs)" = "file new"; git commit -qm two
		mkdir -p junk/deep; touch junk/deep/x; git clean -fdq; test ! -e junk
		git switch -qc topic; git mv new moved; git commit -qm three; git gc -q; git status --porcelain`
	// listing shows every name below the case's directory but git's own data.
	listing = `cd "$ROOT"; find . -name node -prune -o -name objects -prune -o -name 'run.sh' -o -print | sort`
)

func gitCases() []Case {
	cases := []Case{
		{Name: "git/daily-work", Run: func(t *T) {
			t.Host(newRepository + `git config extensions.worktreeConfig true`)
			box := t.Open()
			t.Equal("status on the host", t.Host(`git status --porcelain; git clean -fd; git add -A; git status --porcelain`), "")
			t.Equal("output", box.Do(dailyWork), "")
			result, notices := box.Close()
			t.Equal("notices", result.Reason+notices, "")
			t.Equal("files", t.Host(`ls -A | xargs; git log --format=%s | xargs; git config a.b c`), ".git file moved\nthree two one")
		}},
		{Name: "git/untracked-editor-directory", Run: func(t *T) {
			t.Host(newRepository + `mkdir .vscode; echo {} > .vscode/settings.json`)
			t.Equal("output", t.Open().Do(`git stash -uq; git stash pop -q >/dev/null; git clean -fdq; git status --porcelain`), "")
		}},
		{Name: "git/linked-worktree", Run: func(t *T) { linkedWorktree(t, "") }},
		{Name: "git/worktree-of-bare-repository", Run: func(t *T) { linkedWorktree(t, "--bare") }},
		{Name: "git/submodule", Run: func(t *T) {
			t.Host(newRepository + withSubmodule)
			box := t.Open()
			t.Equal("output", box.Do(`git -C deps/lib commit -q --allow-empty -m more; git commit -qam bump; `+dailyWork), "")
			box.Close()
			t.Config.Workdir += "/deps/lib"
			t.Open().Do(`git commit -q --allow-empty -m inside`)
		}},
		{Name: "git/repository-in-subdirectory", Run: func(t *T) {
			t.Host(newRepository)
			box := t.Open()
			box.Do(`git init -q sub; cd sub; git remote add origin ../; git fetch -q; git checkout -q main; git worktree add -q "$TMPDIR/other"`)
			_, notices := box.Close()
			t.Equal("notices", notices, "")
			t.Open().Do(`git -C sub remote remove origin; rm -rf sub`)
		}},
		{Name: "git/below-a-mount-point", Run: func(t *T) {
			t.Host(newRepository + `mkdir -p src/deep`)
			t.Config.Protect = []string{"src/Makefile"}
			box := t.Open()
			t.Equal("the top", box.Do(`git -C src/deep rev-parse --show-toplevel`), t.Work)
			box.Close()
			t.Config.Protect, t.Config.Workdir, t.Config.Write = nil, t.Work+"/src/deep", []string{t.Work}
			t.Equal("the top", t.Open().Do(`touch new; git add -A; git commit -qm new; git rev-parse --show-toplevel`), t.Work)
		}},
		{Name: "git/hidden-repository-is-named", Needs: []tiers.Feature{tiers.Confinement}, Run: func(t *T) {
			t.mentions("git's failure", t.Host(newRepository+`mkdir sub; cd sub; ! $RUN -- git status`), "--read "+t.Work)
			t.Equal("other runs", t.Host(`cd sub; $RUN -- true; $RUN --read .. -- git status --porcelain; ! $RUN --read .. -- sh -c 'exit 128'`), "")
		}},
		{Name: "git/new-hooks-are-listed", Run: func(t *T) {
			t.Host(newRepository + `mkdir -p old/deep`)
			box := t.Open()
			box.Do(`git init -q sub; echo true > sub/.git/hooks/pre-push
				git init -q old/deep/sub; cd old/deep/sub; git commit -q --allow-empty -m x; git config core.fsmonitor true
				cd -; git add old 2>&1; git init -q --bare bare; git -C bare config core.pager less`)
			_, notices := box.Close()
			for _, path := range []string{"sub/.git/hooks/pre-push", "old/deep/sub/.git/config", "bare/config"} {
				if !strings.Contains(notices, path) {
					t.Fatalf("the notices lack %s: %q", path, notices)
				}
			}
		}},
		{Name: "git/push", Needs: []tiers.Feature{tiers.Confinement}, Run: func(t *T) {
			before := t.Host(newRepository + withSubmodule + `git submodule -q deinit deps/lib; git init -q --bare ../remote; git remote add origin ../remote; cat .git/config`)
			t.Config.Write = []string{t.Root + "/remote"}
			box := t.Open()
			for _, script := range []string{`git push -u origin main`, `git remote add other elsewhere`, `git submodule update --init`} {
				out, _ := box.Try(script)
				t.mentions(script, out, ".git/config")
			}
			if _, notices := box.Close(); t.Has(tiers.Mounts) {
				t.mentions("the explanation", notices, "unprotect .git/config")
			}
			t.Equal("configuration", t.Host(`git -C ../remote rev-parse -q --verify main >/dev/null; git rev-parse -q --verify origin/main >/dev/null; cat .git/config`), before)
		}},
		{Name: "git/other-lock-files-are-not-blamed", Run: func(t *T) {
			t.Host(newRepository + `touch Gemfile Gemfile.lock`)
			t.Config.Protect = []string{"Gemfile"}
			box := t.Open()
			box.Do(`rm Gemfile.lock`)
			_, notices := box.Close()
			t.Equal("notices", notices, "")
		}},
		{Name: "git/unprotect", Run: func(t *T) {
			t.Config.Unprotect = []string{".git/hooks", ".git/config", ".git/config.worktree", ".git/commondir", ".claude"}
			box := t.Open()
			box.Do(newRepository + `git switch -qc skills; mkdir .claude; echo x > .claude/x.md; git add -A; git commit -qm x; git switch -q main; git switch -q skills`)
			box.Close()
			t.Config.Unprotect = []string{".git/config", ".claude"}
			t.Open().Do(`git remote add origin elsewhere; git worktree add -q .claude/worktrees/a`)
		}},
		{Name: "git/no-trace", Run: func(t *T) {
			t.Host(newRepository + `touch .envrc; mkdir .codex sub ../empty ../fixed; chmod 555 ../fixed`)
			before := t.Host(listing)
			for _, dir := range []string{"work", "work/sub", "empty", "fixed"} {
				t.Config.Workdir = t.Root + "/" + dir
				box := t.Open()
				t.Equal("the top of the repository", t.Host(`git -C sub rev-parse --show-toplevel`), t.Work)
				box.Close()
				t.Equal("the files after a session in "+dir, t.Host(listing), before)
			}
		}},
	}
	for i := range cases {
		cases[i].Guarantee, cases[i].Tools = Git, []string{"git"}
	}
	return cases
}

func linkedWorktree(t *T, bare string) {
	t.Host(`git init -q ../first; (cd ../first; ` + newRepository + `); git clone -q ` + bare + ` ../first ../main
		git -C ../main worktree add -q ../work; git -C ../main worktree add -q ../other`)
	t.Equal("output", t.Open().Do(dailyWork), "")
	t.Equal("the other worktree", t.Host(`git -C ../other status --porcelain; git -C ../other log --format=%s -1 topic`), "three")
}
