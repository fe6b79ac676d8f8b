package container

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
	"oz0/tiers"
	"oz0/tiers/disk"
	"oz0/tiers/proc"
	"oz0/tiers/sock"
)

// Options say how to make a container.
type Options struct {
	ID, Bundle string
	Tier       tiers.Name
	PidFile    string
	// ConsoleSocket is sent the master of the container's terminal.
	ConsoleSocket string
	Stdio         [3]*os.File
}

// Create makes a container that waits for Start. When it fails, nothing is left.
func (s *Store) Create(o Options) error {
	_, _, err := s.create(o, false)
	return err
}

// create returns the terminal's master to a caller that attaches, unless a console socket takes it.
func (s *Store) create(o Options, attached bool) (_ *record, master *os.File, err error) {
	bundle, err := oci.Read(o.Bundle, func(message string) { s.Log.Warn(message) })
	if err != nil {
		return nil, nil, err
	}
	spec := bundle.Spec
	if spec.Process.Terminal && o.ConsoleSocket == "" && !attached {
		return nil, nil, errors.New("process.terminal is set, and nothing would hold the terminal; pass --console-socket, or use `run` without --detach")
	} else if !spec.Process.Terminal && o.ConsoleSocket != "" {
		return nil, nil, errors.New("--console-socket is given, but process.terminal is not set; set it, or leave the flag out")
	}
	runtime, err := s.Runtime(o.Tier)
	if err != nil {
		return nil, nil, err
	}
	how := tiers.Creation{Host: tiers.Host{DataDir: s.DataDir}, Bundle: bundle, Stdio: o.Stdio}
	r := &record{Format: recordVersion, Handle: tiers.Container{ID: o.ID}, Creator: identify(os.Getpid()), State: State{
		State:  specs.State{Version: specs.Version, ID: o.ID, Status: specs.StateCreating, Bundle: bundle.Dir, Annotations: spec.Annotations},
		Rootfs: bundle.Rootfs(), Created: time.Now().UTC(), Tier: runtime.Name(),
	}}
	if r.Handle.Program, err = runtime.Locate(how.Host); err != nil {
		return nil, nil, err
	}
	dir, err := s.claim(r)
	if err != nil {
		return nil, nil, err
	}
	defer dir.Close()
	defer func() {
		if err != nil {
			err = errors.Join(err, s.destroy(r))
		}
	}()

	var terminal *net.UnixListener
	if spec.Process.Terminal {
		if terminal, err = sock.Listen(r.Handle.Dir, consoleName); err != nil {
			return nil, nil, err
		}
		defer terminal.Close()
		// A short path, which our children can use too.
		how.ConsoleSocket = proc.Path(os.Getpid(), fmt.Sprint("fd/", dir.Fd(), "/", consoleName))
	}
	how.Spawned = func(pid int) error {
		r.Process, r.State.Pid = identify(pid), pid
		return r.save()
	}
	how.RuntimeHooks = func() (specs.State, error) { return r.runtimeHooks(spec.Hooks) }
	if err := createOn(runtime, r, how); err != nil {
		return nil, nil, err
	}
	if terminal != nil {
		if master, err = handOver(terminal, spec.Process.ConsoleSize, o.ConsoleSocket); err != nil {
			return nil, nil, err
		}
	}
	if o.PidFile != "" {
		if err := disk.Replace(o.PidFile, []byte(strconv.Itoa(r.Process.Pid)), 0o644, false); err != nil {
			return nil, nil, fmt.Errorf("--pid-file: %w", err)
		}
	}
	r.State.Status = specs.StateCreated
	return r, master, r.save()
}

// runtimeHooks runs the first hooks. From then on the record holds them all, so poststop will follow.
func (r *record) runtimeHooks(hooks *specs.Hooks) (specs.State, error) {
	state := r.State.State
	if state.Pid != 0 { // the spec counts a container as created once its environment exists
		state.Status = specs.StateCreated
	}
	r.Hooks = hooks
	err := r.save()
	for _, kind := range []oci.HookKind{oci.Prestart, oci.CreateRuntime} {
		if err == nil {
			err = kind.Run(hooks, state)
		}
	}
	return state, err
}

func createOn(runtime tiers.Runtime, r *record, how tiers.Creation) error {
	if !runtime.Features().Has(tiers.HostKernel) && !how.Bundle.Spec.Process.Terminal {
		pipes, err := r.relayFiles(&how.Stdio)
		for _, pipe := range pipes {
			defer pipe.Close()
		}
		if err != nil {
			return err
		}
	}
	return runtime.Create(r.Handle, how)
}

// Start runs the program of a created container. If that or a hook fails, the container is destroyed.
func (s *Store) Start(id string) error {
	r, dir, err := s.lock(id)
	if err != nil {
		return err
	}
	defer dir.Close()
	if status := r.state().Status; status != specs.StateCreated {
		return fmt.Errorf("container %s is %s; only a created one can be started", id, status)
	}
	runtime, err := s.Runtime(r.State.Tier)
	if err != nil {
		return err
	}
	if err = runtime.Release(r.Handle); err == nil {
		r.State.Status = specs.StateRunning
		err = r.save()
	}
	if err == nil {
		err = oci.Poststart.Run(r.Hooks, r.State.State)
	}
	if err != nil {
		return errors.Join(err, s.destroy(r))
	}
	return nil
}

// Kill signals a container's process.
func (s *Store) Kill(id string, signal syscall.Signal) error {
	r, err := s.load(id)
	if err != nil {
		return err
	}
	runtime, err := s.Runtime(r.State.Tier)
	if err != nil {
		return err
	}
	handle := r.Process.open()
	if handle == nil || r.State.Status == specs.StateCreating {
		return fmt.Errorf("container %s is not running; only a created or running one takes a signal", id)
	}
	defer handle.Release() //nolint:errcheck // it cannot fail on Unix
	return runtime.Signal(r.Handle, handle, signal)
}

// Delete removes a stopped container. With force it ends one that is not, and accepts one that is gone.
func (s *Store) Delete(id string, force bool) error {
	r, dir, err := s.lock(id)
	if _, gone := errors.AsType[*NotFoundError](err); gone && force {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	if status := r.state().Status; status != specs.StateStopped && !force {
		return fmt.Errorf("container %s is %s; kill it first, or pass --force", id, status)
	}
	return s.destroy(r)
}

// destroy undoes create, and then runs the poststop hooks. The caller holds the lock.
func (s *Store) destroy(r *record) error {
	runtime, err := s.Runtime(r.State.Tier)
	if err != nil {
		return err
	}
	if err := errors.Join(r.Process.kill(), runtime.Remove(r.Handle), tiers.SweepCgroups(r.Handle.Dir)); err != nil {
		return err
	}
	for _, relay := range r.Relays {
		if err := relay.await(); err != nil {
			return err
		}
	}
	if err := os.RemoveAll(r.Handle.Dir); err != nil {
		return err
	}
	state := r.State.State
	state.Status, state.Pid = specs.StateStopped, 0
	for _, hook := range oci.Poststop.Of(r.Hooks) {
		if err := oci.Poststop.RunOne(hook, state); err != nil {
			s.Log.Warn(err.Error()) // the spec has the rest go on
		}
	}
	return nil
}
