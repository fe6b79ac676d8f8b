package session_test

import (
	"context"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"

	"oz0/runtime/guest"
	"oz0/runtime/session"
	"oz0/runtime/sessiontest"
	"oz0/tiers"
	"oz0/tiers/none"
	"oz0/tiers/sock"
)

// impostor is a tier whose init is a function of the test's, as if a session had taken it over.
type impostor struct {
	none.Tier
	act func(*fakeInit)
}

func (impostor) Features() tiers.Features { return tiers.Features{tiers.PrivateNetwork} }

func (i impostor) Start(launch tiers.Launch) (tiers.Process, error) {
	fd, err := syscall.Dup(int(launch.Files[3].Fd()))
	check(err)
	conn, err := sock.Adopt(os.NewFile(uintptr(fd), "control"))
	check(err)
	f := &fakeInit{control: &guest.Channel{UnixConn: conn}, done: make(chan struct{})}
	go func() {
		defer close(f.done)
		boot, _, _ := f.control.Receive()
		f.port = boot.Ports[0]
		i.act(f)
		_, _ = io.Copy(io.Discard, f.control)
		f.Kill()
	}()
	return f, nil
}

type fakeInit struct {
	control *guest.Channel
	command *guest.Channel // once there is one
	port    uint16
	done    chan struct{}
	mu      sync.Mutex
}

func (f *fakeInit) Pid() int              { return 0 }
func (f *fakeInit) Started() error        { return nil }
func (f *fakeInit) Done() <-chan struct{} { return f.done }
func (f *fakeInit) Wait() error           { <-f.done; return nil }

func (f *fakeInit) Kill() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.control.Close()
	if f.command != nil {
		f.command.Close()
	}
}

// behave goes by the rules as far as the command's start.
func (f *fakeInit) behave() {
	_ = f.control.Send(guest.Message{Kind: guest.Ready})
	_, files, err := f.control.Receive()
	check(err)
	conn, err := sock.Adopt(files[0])
	check(err)
	f.mu.Lock()
	f.command = &guest.Channel{UnixConn: conn}
	f.mu.Unlock()
	_, files, _ = f.command.Receive()
	guest.CloseAll(files)
	_ = f.command.Send(guest.Message{Kind: guest.Running})
}

func TestAHostileInitDoesNoHarm(t *testing.T) {
	null, err := os.Open(os.DevNull)
	check(err)
	defer null.Close()
	files := slices.Repeat([]*os.File{null}, 20)
	raw := func(c *guest.Channel, frame string) { _, _ = c.Write([]byte(frame)) }
	const refused = -1
	for _, c := range []struct {
		name string
		code int
		act  func(*fakeInit)
	}{
		{"a frame of 4 GiB", refused, func(f *fakeInit) { raw(f.control, "\xff\xff\xff\xff") }},
		{"no JSON", refused, func(f *fakeInit) { raw(f.control, "\x00\x00\x00\x02{{") }},
		{"the wrong message, with descriptors", refused, func(f *fakeInit) { _ = f.control.Send(guest.Message{Kind: guest.Spawn}, files...) }},
		{"listeners that are none", refused, func(f *fakeInit) { _ = f.control.Send(guest.Message{Kind: guest.Ready}, files...) }},
		{"nonsense in place of an exit", 125, func(f *fakeInit) { f.behave(); raw(f.command, "\x00\x00\x00\x01[") }},
		{"an exit code out of range", 7, func(f *fakeInit) {
			f.behave()
			_ = f.command.Send(guest.Message{Kind: guest.Exited, Code: 1<<20 + 7, Offset: -1 << 60}, files...)
		}},
		{"a flood of the node's own messages", 0, func(f *fakeInit) {
			f.behave()
			for i := range 600 {
				kind := []guest.Kind{guest.Want, guest.Dial, guest.Attach, guest.Spawn, guest.Signal, "new"}[i%6]
				_ = f.control.Send(guest.Message{Kind: kind, Port: f.port + uint16(i%5), Signal: syscall.SIGKILL}, files...)
			}
			_ = f.command.Send(guest.Message{Kind: guest.Exited})
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			node := sessiontest.Node(t).With(impostor{act: c.act})
			assertNoLeak(t, node, func() {
				result := session.Result{Code: refused}
				s, err := node.Start(t.Context(), session.Config{Tier: tiers.None, Workdir: sessiontest.Dir(t), Command: []string{"true"}})
				if err == nil {
					result, err = s.Wait(t.Context())
				}
				if result.Code != c.code {
					t.Errorf("got %+v, %v; want %d", result, err, c.code)
				}
			})
		})
	}
}

func TestAnInitThatIgnoresEverythingIsStopped(t *testing.T) {
	node := sessiontest.Node(t).With(impostor{act: (*fakeInit).behave})
	s, err := node.Start(t.Context(), session.Config{Tier: tiers.None, Workdir: sessiontest.Dir(t), Command: []string{"true"}})
	check(err)
	now, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, "stop", s.Stop(now), nil)
	if result, err := s.Wait(t.Context()); err != nil || result.Code != 137 || result.Reason != session.Stopped {
		t.Errorf("got %+v, %v", result, err)
	}
}
