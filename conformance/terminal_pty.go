package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/console"
	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"oz0/runtime/guest"
)

const (
	hostPrompt  = "host> "
	innerPrompt = "inner> "
)

// desk is a user's terminal, with a shell in it that has job control and leaves the modes alone.
// There, `run` is `oz0-node sandbox run` on the tier under test, and `sandbox` is `oz0-node sandbox`.
type desk struct {
	t      *T
	master *os.File
	side   *os.File
	modes  guest.Modes // as the user had them

	mu     sync.Mutex
	screen []byte // what has not been expected yet
}

func (t *T) sitDown() *desk {
	master, side, err := pty.Open()
	t.Check(err)
	t.Cleanup(func() { side.Close(); master.Close() })
	d := &desk{t: t, master: master, side: side}
	d.resize(24, 80)
	go func() { _, _ = io.Copy(d, master) }()

	shell := exec.Command("/bin/sh", "-i")
	shell.Dir, shell.Stdin, shell.Stdout, shell.Stderr = t.Work, d.side, d.side, d.side
	shell.Env = append(t.env(), "HOME="+t.Root+"/home", "PATH="+systemPath+":"+os.Getenv("PATH"), "TERM=dumb", "PS1="+hostPrompt,
		"NODE="+t.host.Program(), "TIER="+string(t.tier.Name()))
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	t.Check(shell.Start())
	t.Cleanup(func() { _, _ = shell.Process.Kill(), shell.Wait() }) // its jobs get SIGHUP
	d.expect(hostPrompt)
	// Where sh is bash, its line editor would set modes of its own.
	d.enter(`[ -z "$BASH" ] || set +o emacs; stty erase ^H`, hostPrompt)
	d.enter(`alias sandbox='"$NODE" --data-dir "$DATA" sandbox' run='sandbox run --tier "$TIER" --env PROBE'`, hostPrompt)
	d.modes = d.modesNow()
	return d
}

func (d *desk) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.screen = append(d.screen, p...)
	return len(p), nil
}

func (d *desk) shows(text string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return bytes.Contains(d.screen, []byte(text))
}

// expect waits for each text in turn, and returns what was shown before the last.
func (d *desk) expect(texts ...string) (before string) {
	for _, text := range texts {
		for found, deadline := false, time.Now().Add(30*time.Second); !found; time.Sleep(time.Millisecond) {
			d.mu.Lock()
			head, rest, ok := bytes.Cut(d.screen, []byte(text))
			if before, found = string(head), ok; found {
				d.screen = rest
			}
			d.mu.Unlock()
			if !found && (time.Now().After(deadline) || d.t.Ctx.Err() != nil) {
				d.t.Fatalf("the terminal never showed %q, but %q", text, before[max(0, len(before)-500):])
			}
		}
	}
	return before
}

// press types keys, and expects texts.
func (d *desk) press(keys string, texts ...string) string {
	go func() { _, _ = io.WriteString(d.master, keys) }() // it blocks when nobody reads
	return d.expect(texts...)
}

func (d *desk) enter(line string, texts ...string) string { return d.press(line+"\r", texts...) }

func (d *desk) resize(rows, cols uint16) {
	d.t.Check(pty.Setsize(d.master, &pty.Winsize{Rows: rows, Cols: cols}))
}

func (d *desk) modesNow() guest.Modes {
	modes, err := guest.ReadModes(int(d.side.Fd()))
	d.t.Check(err)
	modes.Lflag &^= unix.PENDIN // a state, which macOS sets on leaving raw mode
	return *modes
}

// taken waits until a command has the keyboard.
func (d *desk) taken() {
	d.t.Eventually("the terminal is raw", func() bool { return d.modesNow() != d.modes })
}

func (d *desk) foreground() {
	d.enter("fg")
	d.taken()
}

// back waits for the user's shell, and checks the last command's exit code and the terminal's modes.
func (d *desk) back(code int) {
	d.expect(hostPrompt)
	d.t.Eventually("the terminal's modes are restored", func() bool { return d.modesNow() == d.modes })
	d.enter(`echo "code $?."`, fmt.Sprintf("code %d.", code), hostPrompt)
}

func terminalProbes() map[string]probe { return map[string]probe{"screen": probeScreen} }

// probeScreen is a full-screen program. It shows its size, and the checksum of as many raw bytes as it is told to read.
func probeScreen(args []string) error {
	screen, err := console.ConsoleFromFile(os.Stdin)
	if err != nil {
		return err
	}
	resized := make(chan os.Signal, 1)
	resized <- syscall.SIGWINCH
	signal.Notify(resized, syscall.SIGWINCH)
	if err := screen.SetRaw(); err != nil {
		return err
	}
	go func() {
		for range resized {
			size, _ := screen.Size()
			fmt.Printf("\x1b[?1049h\x1b[2J%dx%d.", size.Height, size.Width)
		}
	}()
	count, _ := strconv.ParseInt(args[0], 10, 64)
	_, err = fmt.Printf("\x1b[?1049l%s\n.", checksum(io.TeeReader(io.LimitReader(os.Stdin, count), os.Stdout), 0))
	return errors.Join(err, screen.Reset())
}
