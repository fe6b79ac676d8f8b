package conformance

import (
	"fmt"
	"io"
	"strings"
	"syscall"

	"github.com/creack/pty"
)

func terminalCases() []Case {
	const bash = ` --env PS1="$(echo inner)> " --env HISTFILE= -- bash --norc`
	return []Case{
		{Name: "terminal/run", Guarantee: Terminals, Tools: []string{"bash"}, Run: func(t *T) { shellWorks(t, "run"+bash) }},
		{Name: "terminal/exec", Guarantee: Terminals, Tools: []string{"bash"}, Run: func(t *T) { shellWorks(t, "sandbox exec "+t.Open().ID()+bash) }},
		{Name: "terminal/full-screen", Guarantee: Terminals, Run: fullScreen},
		{Name: "terminal/suspend", Guarantee: Terminals, Run: suspendAndResume},
		{Name: "terminal/redirected", Guarantee: Terminals, Run: redirected},
		{Name: "terminal/restored", Guarantee: Terminals, Run: restored},
	}
}

// waiting is a command that shows "waiting" once it is in the foreground, and then copies lines with a mark.
const waiting = `sh -c 'echo wait""ing; while read -r line; do echo "<$line>"; done'`

func shellWorks(t *T, start string) {
	d := t.sitDown()
	d.enter(start, innerPrompt)
	d.enter(`tty && echo by"" name > "$(tty)" && echo by"" alias > /dev/tty`, "/dev/", "by name", "by alias", innerPrompt)
	d.enter("stty -a", "erase = ^H", innerPrompt)

	d.enter("stty rows 11 cols 22; stty size", "11 22", innerPrompt)
	size, err := pty.GetsizeFull(d.master)
	t.Check(err)
	t.Equal("the user's terminal, when the session has resized its own", fmt.Sprint(size.Rows, size.Cols), "24 80")
	d.resize(40, 120)
	t.Eventually("the new size is inside", func() bool { return strings.Contains(d.enter("stty size; echo .$?", ".0"), "40 120") })
	d.expect(innerPrompt)

	d.enter(waiting, "waiting")
	d.press("\x1a", "Stopped", innerPrompt)
	d.enter("fg", "while read")
	d.enter("again", "<again>")
	d.enter("wrong\x15right", "<right>")
	d.press("\x03", innerPrompt)

	// Ctrl-C gets past a line that nobody reads, and takes that and half a line with it.
	d.enter(`sh -c 'echo wait""ing; exec sleep 100'`, "waiting")
	d.enter("unread", "unread")
	d.press("half\x03", innerPrompt)
	d.enter(`echo "code $?."`, "code 130.", innerPrompt)

	// A paste, far larger than a terminal's buffers, with echo and line editing on.
	pasted := strings.Repeat("a line of pasted text, with a tab\tand an é in it\n", 2000)
	d.enter(`sh -c 'echo wait""ing; cat > pasted'`, "waiting")
	d.press(strings.ReplaceAll(pasted, "\n", "\r")+"\x04", innerPrompt)
	t.Equal("the paste", checksum(strings.NewReader(t.Host("cat pasted")), 0), checksum(strings.NewReader(pasted), 0))
	d.enter("exit 7")
	d.back(7)
}

// fullScreen pastes every byte there is, Ctrl-C and Ctrl-Z among them, to a program that shows what it reads.
func fullScreen(t *T) {
	const size = 256 << 10
	d := t.sitDown()
	d.enter(fmt.Sprint(`run -- "$PROBE" probe screen `, size), "\x1b[2J24x80.")
	d.resize(50, 132)
	d.expect("\x1b[2J50x132.")
	pasted, _ := io.ReadAll(noise(size))
	d.press(string(pasted), "\x1b[?1049l"+checksum(noise(size), 0))
	d.back(0)
}

func suspendAndResume(t *T) {
	d := t.sitDown()
	d.enter("run -- "+waiting, "waiting")
	d.press("\x1a", "Stopped", hostPrompt)
	t.Eventually("the terminal's modes are restored", func() bool { return d.modesNow() == d.modes })
	d.foreground()
	d.enter("again", "<again>")

	// In the background it runs on, and the keyboard is the shell's.
	d.press("\x1a", "Stopped", hostPrompt)
	d.enter("bg", hostPrompt)
	d.enter(`echo "the shell""'s"; jobs`, "the shell's", "Running", hostPrompt)
	d.foreground()
	d.enter("once more", "<once more>")
	d.press("\x03")
	d.back(130)
}

func redirected(t *T) {
	const streams = `run -- sh -c 'for fd in 0 1 2; do if test -t $fd; then printf T; else printf -- -; fi; done; printf "\no%s\n" ut; printf "e%s\n" rr >&2'`
	d := t.sitDown()
	d.enter(streams+" | cat > piped", "err\r")
	d.back(0)
	t.Equal("the pipe", t.Host("cat piped"), "T-T\nout")
	d.enter(streams+" 2> errors", "TT-\r\nout\r\n")
	d.back(0)
	t.mentions("the file", "\n"+t.Host("cat errors"), "\nerr\n")
	d.enter("run -- "+waiting+" | cat", "waiting")
	d.taken()
	d.enter("typed", "<typed>\r\n")
	d.press("\x04")
	d.back(0)

	// A pager keeps the keyboard, and the modes that it finds are the user's.
	t.Host("mkfifo gate")
	d.enter(`{ cat gate; run -- sh -c 'while echo; do sleep 0.1; done'; } |
		{ "$NODE" probe screen 3 </dev/tty & head -n 5 >/dev/null; echo pa""ged; wait; }`, "24x80.")
	t.Host(": > gate")
	d.expect("paged")
	d.press("abc", "3 bytes")
	d.back(0)
}

func restored(t *T) {
	const screen, showCursor = ` -- "$PROBE" probe screen 1`, "\x1b[?25h"
	d := t.sitDown()
	d.enter("run -- sh -c 'stty raw -echo; exit 3'")
	d.back(3)
	d.enter("run -- no-such-command", "not found")
	d.back(127)
	d.enter("run --timeout 300ms"+screen, "timed out")
	d.back(124)
	// Two sessions share the terminal, and the first to take it is the first to end.
	t.write(t.Work+"/both", `run() { "$NODE" --data-dir "$DATA" sandbox run --tier "$TIER" -- sh -c "touch $1; until test -e $2; do sleep 0.01; done"; }
		{ run first second </dev/tty; touch gone; } &
		until test -e first; do sleep 0.01; done
		run second gone`)
	d.enter("sh both")
	d.back(0)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		d.enter("run"+screen, "24x80.")
		running, err := t.Node().List(t.Ctx)
		if err != nil || len(running) != 1 {
			t.Fatalf("want one session, got %v and %v", running, err)
		}
		t.Check(syscall.Kill(running[0].Pid, signal))
		// After SIGKILL the shell's prompt may come first.
		t.Eventually("the cursor is shown", func() bool { return d.shows(showCursor) })
		d.back(128 + int(signal))
	}
	d.enter("sandbox ls", "JOB", hostPrompt) // clears up after the one that was killed
}
