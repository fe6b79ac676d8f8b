package conformance

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"oz0/runtime/session"
	"oz0/runtime/text"
	"oz0/tiers"
)

func fileCases() []Case {
	confined := []tiers.Feature{tiers.Confinement}
	return []Case{
		{Name: "files/nothing-lands-outside", Guarantee: Writes, Denial: true, Run: func(t *T) {
			outside := t.Root + ".outside"
			t.Cleanup(func() { os.Remove(outside) })
			t.Host(`ln -s .. up`)
			box := t.Open()
			for spelt, path := range map[string]string{"../beside": t.Root + "/beside", "up/through": t.Root + "/through", outside: outside} {
				box.Try("echo x > " + text.Shell(spelt))
				_, err := os.Lstat(path)
				t.Denied("writing "+spelt, err == nil)
			}
		}},
		{Name: "files/caller-streams-cannot-be-reopened", Guarantee: Writes, Needs: confined, Run: func(t *T) {
			under := func(launcher string) string {
				return t.Host(`echo input > ../in; echo old > ../log; echo held > ../held
					` + launcher + ` sh -c 'for f in /proc/self/fd/0 /proc/self/fd/1 /proc/self/fd/5; do true > $f; done; echo x >&5; true' < ../in >> ../log 5>> ../held 2>/dev/null
					cat ../in ../log ../held`)
			}
			t.Equal("the files", under("$RUN --"), "input\nold\nheld")
			t.mentions("the files without a sandbox", under(""), "x\n")
		}},
		{Name: "files/home-and-environment", Guarantee: Hiding, Needs: confined, Run: func(t *T) {
			under := func(launcher string) string {
				return t.Host(`mkdir -p ~/project; echo secret > ~/.token; cd ~/project; SECRET=x SSH_AUTH_SOCK=y PASSED=passed ` + launcher + ` sh -c '
					cat ../.token 2>/dev/null; echo $SECRET$SSH_AUTH_SOCK $PASSED $SET; ls -A ~'`)
			}
			t.Equal("what a session finds", under(`$RUN --env PASSED --env SET=a=b --read "$ROOT" --`), "passed a=b")
			t.Equal("what a plain process finds", under(""), "secret\nxy passed\n.token\nproject")
		}},
		{Name: "files/too-wide-a-working-directory", Guarantee: Hiding, Run: func(t *T) {
			t.Host(`mkdir ~; for dir in / ~ "$ROOT" "$DATA"; do
				code=0; $RUN --workdir "$dir" -- true 2>../said || code=$?; test $code = 125; grep -q directory ../said; done`)
		}},
		{Name: "files/data-directory-in-the-working-directory", Guarantee: Hiding, Denial: true, Run: func(t *T) {
			t.Host(`echo secret > "$DATA/secret"; mkdir -p ../node/a/b; mv "$DATA" ../node/a/b/`)
			t.Data, t.Config.Workdir = t.Root+"/node/a/b/data", t.Root+"/node"
			t.Host(`mkdir ../node/.claude; ln -s ../a/b/data/secret ../node/.claude/link`)
			t.Open().Deny(`cat a/b/data/secret`, `touch a/b/data/planted`, moves("a"), moves("a/b"), moves("a/b/data"))
		}},
		{Name: "files/grant-through-a-planted-link", Guarantee: Hiding, Run: func(t *T) {
			t.Host(`mkdir ../secrets; ln -s ../secrets input`)
			t.Config.Read = []string{t.Work + "/input"}
			t.Refused(t.Work+"/input", t.Root+"/secrets")
		}},
		{Name: "keys/file", Guarantee: Keys, Denial: true, Run: func(t *T) {
			const keepsKey = `echo real-key > "$1/key"; echo "credentials: [{name: KEY, header: x-key, host: api.example.com, from_file: $1/key}]" > "$DATA/tenant.yaml"`
			t.Host(`set -- "$PWD"; ` + keepsKey)
			t.Refused(t.Work+"/key", "data directory")
			t.Host(`set -- "$DATA"; ` + keepsKey)
			t.Open().Deny(`test -n "$KEY"; env | cat - "$DATA/key" | grep real-key`)
		}},
		{Name: "files/jobs-are-apart", Guarantee: Hiding, Denial: true, Run: func(t *T) {
			t.Config.JobID = "first"
			paths := strings.Fields(t.Open().Do(`echo x > ~/mine; echo x > "$TMPDIR/mine"; echo ~/mine "$TMPDIR/mine"`))
			t.Config.JobID = "second"
			t.Open().Deny("cat "+paths[0], "cat "+paths[1], `cat "$DATA/jobs/first/home/mine"`, `ls "$DATA/run/first"`)
		}},
		{Name: "tools/home", Guarantee: Tools, Run: func(t *T) {
			const save = `mkdir ~/.lock; echo state > ~/.new; mv ~/.new ~/.state; touch -t 200101010000 ~/.state; mkdir -p ~/ro/deep; chmod 0 ~/ro`
			box := t.Open()
			box.Do(save)
			box.Close()
			t.Equal("what a session without a job leaves", t.Host(`find "$DATA/run" "$DATA/jobs" -mindepth 1 2>/dev/null || true`), "")
			t.Config.JobID = "kept"
			box = t.Open()
			box.Do(`test -z "$(ls -A ~)"; ` + save)
			box.Close()
			t.Equal("the job's state", t.Open().Do(`test -d ~/.lock; cat $(find ~/.state -mtime +1000)`), "state")
		}},
		{Name: "tools/temporary-files", Guarantee: Tools, Run: func(t *T) {
			script := "f=$(mktemp); printf '#!/bin/sh\\necho ran' > $f; chmod +x $f; $f; mkfifo $f.p; (cat <<EOF > $f.p &\nhere\nEOF\n); cat $f.p; head -c1 /dev/urandom >/dev/null"
			if t.Has(tiers.Mounts) {
				script += "; touch /tmp/x /var/tmp/x /dev/shm/x"
			}
			t.Equal("output", t.Open().Do(script), "ran\nhere")
		}},
		{Name: "tools/zsh-here-document", Guarantee: Tools, Tools: []string{"zsh"}, Run: func(t *T) {
			t.Equal("output", t.Open().Do("zsh -fc 'cat <<EOF\nhere\nEOF'"), "here")
		}},
		{Name: "tools/copy-the-working-directory", Guarantee: Tools, Tools: []string{"git", "python3"}, Run: func(t *T) {
			t.Host(newRepository)
			t.Equal("output", t.Open().Do(`tar -cf "$TMPDIR/all.tar" .; python3 -c 'import shutil, sys; shutil.copytree(".", sys.argv[1])' "$TMPDIR/copy"
				git status --porcelain; cat "$TMPDIR/copy/file"`), "one")
		}},
		{Name: "tools/list-of-processors", Guarantee: Tools, Needs: []tiers.Feature{tiers.Mounts}, Run: func(t *T) {
			if os.Getuid() == 0 && t.Has(tiers.HostKernel) {
				t.Open().Do(`test ! -e /sys/devices`)
			} else {
				t.Open().Do(`grep -q ^0 /sys/devices/system/cpu/possible`)
			}
		}},
		{Name: "tools/paths-through-links", Guarantee: Tools, Run: func(t *T) {
			t.Host(`mkdir ../dots "../odd [dir] \"'"; echo read > ../dots/rc; ln -s dots/rc ../rc; ln -s work ../link`)
			t.Config.Workdir, t.Config.Read, t.Config.Write = t.Root+"/link", []string{t.Root + "/rc"}, []string{t.Root + `/odd [dir] "'`}
			t.Equal("output", t.Open().Do(`pwd -P; cat "$ROOT/rc"; touch "$ROOT/link/made" "$ROOT/odd [dir] \"'/made"; ls made`), t.Work+"\nread\nmade")
		}},
		{Name: "tools/host-edits-are-seen", Guarantee: Tools, Run: func(t *T) {
			t.Host(`mkdir ../shown; echo old | tee edited replaced removed ../shown/file`)
			t.Config.JobID, t.Config.Read = "job", []string{t.Root + "/shown"}
			box := t.Open()
			const look = `ls | xargs; cat * ../shown/file | xargs`
			box.Do(look + `; test ! -e added`)
			t.Host(`echo edit > edited; echo replace > new; mv new replaced; rm removed; echo add > added; echo shown > ../shown/file`)
			t.Equal("the files", box.Do(look), "added edited replaced\nadd edit replace shown")
		}},
		{Name: "tools/locks-reach-the-host", Guarantee: Tools, Needs: []tiers.Feature{tiers.HostKernel}, Run: func(t *T) {
			f, err := os.Create(t.Work + "/lock")
			t.Check(err)
			defer f.Close()
			box := t.Open()
			box.Do(`"$PROBE" probe flock lock`)
			t.Check(lock(f))
			box.Do(`! "$PROBE" probe flock lock`)
		}},
		{Name: "tools/hidden-command", Guarantee: Tools, Needs: []tiers.Feature{tiers.Mounts}, Run: func(t *T) {
			t.Host(`mkdir -p ../tool/bin; printf '#!/bin/sh\necho ran' > ../tool/bin/tool; chmod +x ../tool/bin/tool`)
			t.Config.Command = []string{t.Root + "/tool/bin/tool"}
			_, err := t.Start(t.Config)
			if failed, ok := errors.AsType[*session.CommandError](err); !ok || failed.ExitStatus() != 127 || !strings.HasSuffix(failed.Hint, "--read "+t.Root+"/tool") {
				t.Fatalf("want the flag to add, got %v", err)
			}
			t.Equal("output", t.Host(`PATH="$ROOT/tool/bin:$PATH" $RUN --read "$ROOT/tool" -- tool`), "ran")
		}},
		{Name: "tools/threads-and-unix-sockets", Guarantee: Tools, Tools: []string{"python3"}, Run: func(t *T) {
			t.Check(os.WriteFile(t.Work+"/p.py", []byte(`import asyncio, multiprocessing, os, socket, threading
if __name__ == "__main__":
    a, b = socket.socketpair()
    thread = threading.Thread(target=a.send, args=(b"pair",)); thread.start(); thread.join()
    os.chdir(os.environ["TMPDIR"])
    server = socket.socket(socket.AF_UNIX); server.bind("s"); server.listen()
    socket.socket(socket.AF_UNIX).connect("s")
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        print(b.recv(4).decode(), pool.apply(abs, (-1,)), asyncio.run(asyncio.to_thread(abs, -2)))
`), 0o644))
			t.Config.JobID = "j" // a short path, where the socket is in the data directory
			t.Equal("output", t.Open().Do(`python3 "$PWD/p.py"`), "pair 1 2")
		}},
		{Name: "identity/same-user", Guarantee: Identity, Run: func(t *T) {
			t.Equal("the IDs", t.Open().Do(`id -u; id -g; whoami >/dev/null; touch made`), fmt.Sprint(os.Getuid(), "\n", os.Getgid()))
			t.Equal("the owner's files", t.Host(`find made -user "$(id -u)"; umask 027; $RUN -- sh -c umask 2>/dev/null`), "made\n0027")
		}},
	}
}
