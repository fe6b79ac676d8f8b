package guest

import (
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"oz0/runtime/trim"
)

// running is a command that has started.
type running struct {
	pid      int // it leads a process group
	statuses <-chan syscall.WaitStatus
	terminal *terminal // or nil
	stdin    *os.File  // kept only if it is a file, to tell how much was read
}

// runCommand serves one command's channel from Spawn to Exited.
func runCommand(channel *Channel, children *reaper, ports *ports, mendKeys bool) {
	defer trim.Soon()
	defer channel.Close()
	m, files, err := channel.Receive()
	if err != nil || m.Command == nil || len(m.Command.Args) == 0 {
		CloseAll(files)
		return
	}
	r, err := start(m, files, children, mendKeys)
	if err != nil {
		_ = channel.Send(Message{Kind: Exited, Code: StartFailure(errno(err)), Errno: errno(err)})
		return
	}
	_ = channel.Send(Message{Kind: Running})
	ended := make(chan struct{})
	go r.obey(channel, ended)
	status := <-r.statuses
	for ; status.Stopped(); status = <-r.statuses {
		_ = channel.Send(Message{Kind: Stopped})
	}
	close(ended)
	if m.Command.Main {
		children.killAll()
		ports.sending.Flush()
	}
	if r.terminal != nil {
		r.terminal.close()
	}
	result := exited(status)
	if r.stdin != nil {
		result.Offset, _ = r.stdin.Seek(0, io.SeekCurrent)
		r.stdin.Close()
	}
	_ = channel.Send(result)
}

// obey applies signals and sizes. A command whose caller has gone is ended.
func (r *running) obey(channel *Channel, ended <-chan struct{}) {
	for {
		m, files, err := channel.Receive()
		CloseAll(files)
		select {
		case <-ended:
			return
		default:
		}
		switch {
		case err != nil:
			_ = syscall.Kill(-r.pid, syscall.SIGKILL)
			return
		case m.Kind == Resize && r.terminal != nil && m.Size != nil:
			r.terminal.resize(*m.Size)
		case m.Kind == Signal && (m.Signal == syscall.SIGUSR1 || m.Signal == syscall.SIGUSR2):
			_ = syscall.Kill(r.pid, m.Signal) // they mean something to one program, and kill the others
		case m.Kind == Signal:
			_ = syscall.Kill(-r.pid, m.Signal)
		}
	}
}

// start runs the command and closes files.
func start(m Message, files []*os.File, children *reaper, mendKeys bool) (r *running, err error) {
	r = &running{}
	var fallback *os.File
	if m.Size != nil && len(files) > 0 {
		r.terminal, fallback, err = openTerminal(files[0], *m.Size, m.Modes, mendKeys)
		files = files[1:]
	} else {
		fallback, err = os.OpenFile(os.DevNull, os.O_RDWR, 0)
	}
	defer func(terminal *terminal) {
		CloseAll(slices.DeleteFunc(files, func(f *os.File) bool { return err == nil && f == r.stdin }))
		fallback.Close()
		if err != nil && terminal != nil {
			terminal.close()
		}
	}(r.terminal)
	if err != nil {
		return nil, err
	}
	attr := &syscall.ProcAttr{Env: MergeEnv(os.Environ(), texts(m.Command.Env)), Sys: &syscall.SysProcAttr{Setsid: true}}
	rest := files
	for _, passed := range m.Command.Passed {
		stream := fallback
		if passed && len(rest) > 0 {
			stream, rest = rest[0], rest[1:]
		}
		attr.Files = append(attr.Files, stream.Fd())
	}
	if m.Command.Passed[0] && len(files) > 0 {
		if info, err := files[0].Stat(); err == nil && info.Mode().IsRegular() {
			r.stdin = files[0]
		}
	}
	args := texts(m.Command.Args)
	path, err := lookPath(args[0], attr.Env)
	if err != nil {
		return nil, err
	}
	syscall.Umask(m.Command.Umask)
	if r.terminal != nil {
		r.pid, r.statuses, err = startLed(children, path, args, attr)
		return r, err
	}
	c, err := children.start(path, args, attr)
	if err != nil {
		return nil, err
	}
	r.pid, r.statuses = c.pid, c.ended
	return r, nil
}

// MergeEnv joins lists of NAME=VALUE. A later value replaces an earlier one.
func MergeEnv(lists ...[]string) []string {
	var merged []string
	index := map[string]int{}
	for _, entry := range slices.Concat(lists...) {
		name, _, _ := strings.Cut(entry, "=")
		if i, ok := index[name]; ok {
			merged[i] = entry
			continue
		}
		index[name] = len(merged)
		merged = append(merged, entry)
	}
	return merged
}
