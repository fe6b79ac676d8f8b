package main

import (
	"strconv"
	"sync"
	"testing"
)

func TestSessionsOverlapWhileTheHostRewritesGitConfig(t *testing.T) {
	onEachSandbox(t, func(r *rig) {
		longest := r.detach("--", "sleep", "600")
		var passing sync.WaitGroup
		for range 20 {
			passing.Go(func() {
				if out, err := r.command("run", "--", "git", "status").CombinedOutput(); err != nil {
					r.Errorf("a passing session: %v: %s", err, out)
				}
			})
		}
		passed := make(chan struct{})
		go func() { passing.Wait(); close(passed) }()
		last := ""
		for i, running := 0, true; running && i < 100_000; i++ {
			last = strconv.Itoa(i)
			r.shell("git config a.b " + last)
			select {
			case <-passed:
				running = false
			default:
			}
		}
		<-passed
		r.await("the last change is protected", func() bool {
			return r.command("exec", longest, "--", "sh", "-ec", `test ! -w .git/config; test "$(git config a.b)" = `+last).Run() == nil
		})
		for _, path := range []string{".envrc", ".git/config", ".git/commondir", ".claude/new"} {
			r.expect(2, "exec", longest, "--", "sh", "-c", "echo x >> "+path)
		}
	})
}
