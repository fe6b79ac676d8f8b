package guest

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"oz0/runtime/text"
	"oz0/runtime/trim"
	"oz0/tiers/sock"
)

const (
	controlFD = 3
	failure   = 125
)

// InitArgs is the command line of a bundle's process. links, from path to target, are made before
// anything runs: they lie on file systems that exist only once the sandbox does.
func InitArgs(program string, links [][2]string, command []string) []string {
	args := []string{program, "init"}
	for _, link := range links {
		args = append(args, "--link", link[0], link[1])
	}
	return append(append(args, "--"), command...)
}

// Dispatch takes over the process if it was started for one of the jobs inside a sandbox.
func Dispatch() {
	var code int
	var err error
	switch args := os.Args; {
	case len(args) > 2 && args[1] == "init":
		code, err = runInit(args[2:])
	case len(args) > 3 && args[1] == "lead":
		err = lead(args[2], args[3:])
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "oz0:", text.Lines(err.Error()))
		code = max(code, failure)
	}
	os.Exit(code)
}

func runInit(args []string) (int, error) {
	for ; len(args) > 3 && args[0] == "--link"; args = args[3:] {
		if err := os.MkdirAll(filepath.Dir(args[1]), 0o755); err != nil {
			return 0, err
		}
		if err := os.Symlink(args[2], args[1]); err != nil {
			return 0, err
		}
	}
	if err := becomeInit(); err != nil {
		return 0, err
	}
	children := newReaper()
	defer children.killAll()

	var stat syscall.Stat_t
	if syscall.Fstat(controlFD, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFSOCK {
		return runAlone(children, args[1:])
	}
	conn, err := sock.Adopt(os.NewFile(controlFD, "control"))
	if err != nil {
		return 0, err
	}
	// Signals come by message. One that arrives directly is from the session.
	dropSignals()
	trim.Enable()
	return 0, serve(&Channel{UnixConn: conn}, children)
}

// fatal holds the signals that would end a Go program.
var fatal = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGABRT, syscall.SIGUSR1, syscall.SIGUSR2}

// catchSignals does not ignore them, as commands would inherit that.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, fatal...)
	return signals
}

// runAlone runs the bundle's own command, as under a runtime that knows nothing of our channel.
func runAlone(children *reaper, command []string) (int, error) {
	if len(command) == 0 {
		return 0, fmt.Errorf("the bundle names no command")
	}
	env, signals := os.Environ(), catchSignals()
	path, err := lookPath(command[0], env)
	var child *child
	if err == nil {
		child, err = children.start(path, command, &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}})
	}
	if err != nil {
		return StartFailure(errno(err)), fmt.Errorf("%s: %w", command[0], err)
	}
	for {
		select {
		case sig := <-signals:
			_ = syscall.Kill(child.pid, sig.(syscall.Signal))
		case status := <-child.ended:
			return exited(status).Code, nil
		}
	}
}

// serve follows the control channel until it closes.
func serve(control *Channel, children *reaper) error {
	ports, mendKeys := &ports{control: control}, false
	for {
		m, files, err := control.Receive()
		if err != nil {
			return nil // the node is gone, or has no more use for us
		}
		if m.Kind == Boot {
			mendKeys = m.MendKeys
			if m.Limited {
				SpareThreads()
			}
			if err := ports.open(m); err != nil {
				return err
			}
			continue
		}
		if len(files) != 1 {
			return fmt.Errorf("%s came with %d descriptors", m.Kind, len(files))
		}
		conn, err := sock.Adopt(files[0])
		switch {
		case m.Kind == Stream:
			ports.join(m.Port, conn)
		case err != nil: // out of descriptors; the node sees its socket close
		case m.Kind == Attach:
			go runCommand(&Channel{UnixConn: conn}, children, ports, mendKeys)
		case m.Kind == Dial:
			go dial(m.Port, conn)
		}
	}
}
