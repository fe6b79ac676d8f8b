package conformance

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"oz0/runtime/session"
	"oz0/tiers"
)

// quietly defines run as $RUN without tier 0's notice.
const quietly = `run() { $RUN -- "$@" 2>>../said; }; status() { code=0; "$@" || code=$?; echo $code; }; `

func streamCases() []Case {
	return []Case{
		{Name: "streams/exit-codes", Guarantee: Streams, Run: func(t *T) {
			t.Equal("the codes", t.Host(quietly+`touch plain; echo 'exit 3' > bare; chmod +x bare
				{ status run sh -c 'exit 7'; status run sh -c 'kill -TERM $$'; status run sh -c 'kill -KILL $$'
				status run no-such-command; status run ./plain; status run ./bare; } | xargs`), "7 143 137 127 126 3")
		}},
		{Name: "streams/silent-when-all-is-well", Guarantee: Streams, Needs: []tiers.Feature{tiers.Confinement}, Run: func(t *T) {
			t.Equal("output", t.Host(`$RUN -- true; $RUN -- sh -c 'echo out; echo err >&2' >out 2>err; cat out err`), "out\nerr")
		}},
		{Name: "streams/arguments-are-bytes", Guarantee: Streams, Run: func(t *T) {
			t.Host(quietly + `odd=$(printf 'a\377 $(b)\n"c'); test "$(run printf %s%s "$odd" "")" = "$odd"
				test "$(run sh -c 'echo $#' sh $(seq 20000))" = 20000`)
		}},
		{Name: "streams/files", Guarantee: Streams, Run: func(t *T) {
			t.Equal("the log", t.Host(quietly+`echo old > log; run echo appended >> log
				{ echo before; run sh -c 'for i in 1 2; do echo out$i; echo err$i > /dev/stdout; done'; echo after; } > shared
				printf '1\n2\n3\n' > lines; { read skipped; run sh -c 'read line; echo got $line'; cat; } < lines > rest
				cat log shared rest | xargs`), "old appended before out1 err1 out2 err2 after got 2 3")
		}},
		{Name: "streams/one-file-keeps-its-order", Guarantee: Streams, Run: func(t *T) {
			t.Host(`$RUN -- sh -c 'for i in $(seq 200); do echo $i; echo $i >&2; done' > both 2>&1; grep '^[0-9]' both | sort -nc`)
		}},
		{Name: "streams/pipes", Guarantee: Streams, Run: func(t *T) {
			t.Equal("output", t.Host(quietly+`head -c 8000000 /dev/urandom > big; cat big | run cat | cmp - big
				printf '1\n2\n' | { run sh -c 'read line; echo got $line'; cat; }
				{ status run yes >&3 2>&1; } 3>&1 | head -n1; run cat < /dev/null`), "got 1\n2\ny")
		}},
		{Name: "streams/signals", Guarantee: Streams, Run: func(t *T) {
			for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1} {
				cmd := t.CLI("run", "--", "sh", "-c", fmt.Sprintf(`trap 'exit 42' %d; echo ready; sleep 60 & wait`, sig))
				out, err := cmd.StdoutPipe()
				t.Check(err)
				t.Check(cmd.Start())
				_, err = bufio.NewReader(out).ReadString('\n')
				t.Check(errors.Join(err, cmd.Process.Signal(sig)))
				_ = cmd.Wait()
				t.Equal(fmt.Sprint("the code after ", sig), fmt.Sprint(cmd.ProcessState.ExitCode()), "42")
			}
		}},
		{Name: "streams/stop-is-a-signal-first", Guarantee: Streams, Run: func(t *T) {
			s, line := t.Lines(`trap 'exit 42' TERM; echo ready; sleep 3 & wait`)
			line()
			t.Check(s.Stop(t.Ctx))
			result, err := s.Wait(t.Ctx)
			t.Check(err)
			t.Equal("the end", fmt.Sprint(result.Code, " ", result.Reason), "42 "+session.Stopped)
		}},
		{Name: "terminal/own-pty", Guarantee: Terminals, Run: func(t *T) {
			var screen bytes.Buffer
			p, err := t.Open().Exec(t.Ctx, session.Command{
				Args: []string{"sh", "-c", "stty size < /dev/tty"}, Terminal: &session.Terminal{Size: session.Size{Rows: 30, Cols: 90}, Screen: &screen},
			})
			t.Check(err)
			_, err = p.Wait(t.Ctx)
			t.Check(err)
			t.Equal("the screen", screen.String(), "30 90")
		}},
		{Name: "lifetime/orphans-are-reaped", Guarantee: Lifetime, Run: func(t *T) {
			t.Open().Do(`pid=$(sh -c '(while kill -0 $$; do sleep 0.01; done) >/dev/null 2>&1 & echo $!')
				for i in $(seq 50); do kill -0 $pid 2>/dev/null || exit 0; sleep 0.1; done; false`)
		}},
		{Name: "lifetime/daemon-ends-with-the-command", Guarantee: Lifetime, Run: func(t *T) {
			outlives(t, func(input *os.File) {
				t.Config.Stdin = input
				s, line := t.Lines(leavesDaemon)
				t.Equal("output", line(), "ready")
				_, err := s.Wait(t.Ctx)
				t.Check(err)
			})
		}},
		{Name: "lifetime/supervisor-is-killed", Guarantee: Lifetime, Run: func(t *T) {
			outlives(t, func(input *os.File) {
				cmd := t.CLI("run", "--env", t.probeVariable(), "--", "sh", "-c", leavesDaemon+"; sleep 60")
				cmd.Stdin = input
				out, err := cmd.StdoutPipe()
				t.Check(errors.Join(err, cmd.Start()))
				line, _ := bufio.NewReader(out).ReadString('\n')
				t.Check(cmd.Process.Kill())
				_ = cmd.Wait()
				t.Equal("output", line, "ready")
			})
		}},
	}
}

const leavesDaemon = `"$PROBE" probe daemon; echo ready`

// outlives has session leave a daemon behind, holding the only read end of a pipe, and sees that end close.
func outlives(t *T, session func(input *os.File)) {
	before := t.Host(`touch .envrc; ` + listing)
	r, w, err := os.Pipe()
	t.Check(err)
	defer w.Close()
	session(r)
	t.Check(r.Close())
	t.Eventually("the daemon is gone", func() bool { _, err := io.WriteString(w, "x"); return err != nil })
	t.Check(t.CLI("sandbox", "ls").Run())
	t.Equal("the files after the next command", t.Host(listing+`; ls "$DATA/run"`), before)
}

func streamProbes() map[string]probe {
	return map[string]probe{
		"daemon": func(args []string) error {
			if len(args) > 0 {
				signal.Ignore(syscall.SIGTERM, syscall.SIGHUP)
				_, err := io.Copy(io.Discard, os.Stdin) // until the case ends
				return err
			}
			_, err := os.StartProcess(os.Args[0], append(os.Args, "detached"), &os.ProcAttr{Files: []*os.File{os.Stdin}, Sys: &syscall.SysProcAttr{Setsid: true}})
			return err
		},
	}
}
