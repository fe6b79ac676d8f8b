package oci

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"time"

	"oz0/oci/head"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// HookKind is a point in a container's life.
type HookKind string

// The kinds of hook, as the spec names them.
const (
	Prestart        HookKind = "prestart"
	CreateRuntime   HookKind = "createRuntime"
	CreateContainer HookKind = "createContainer"
	StartContainer  HookKind = "startContainer"
	Poststart       HookKind = "poststart"
	Poststop        HookKind = "poststop"
)

// HookKinds lists them in the order in which they run.
func HookKinds() []HookKind {
	return []HookKind{Prestart, CreateRuntime, CreateContainer, StartContainer, Poststart, Poststop}
}

// Of returns the hooks of this kind.
func (k HookKind) Of(h *specs.Hooks) []specs.Hook {
	if h == nil {
		return nil
	}
	return map[HookKind][]specs.Hook{
		Prestart:      h.Prestart, //nolint:staticcheck // deprecated, but still to be run
		CreateRuntime: h.CreateRuntime, CreateContainer: h.CreateContainer, StartContainer: h.StartContainer,
		Poststart: h.Poststart, Poststop: h.Poststop,
	}[k]
}

// Run runs the hooks of this kind in order, and stops at the first that fails.
func (k HookKind) Run(hooks *specs.Hooks, state specs.State) error {
	for _, hook := range k.Of(hooks) {
		if err := k.RunOne(hook, state); err != nil {
			return err
		}
	}
	return nil
}

// RunOne runs a hook with the state on its standard input.
func (k HookKind) RunOne(hook specs.Hook, state specs.State) error {
	input, err := json.Marshal(state)
	if err != nil {
		return err
	}
	ctx := context.Background()
	if hook.Timeout != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(min(*hook.Timeout, 1<<30))*time.Second)
		defer cancel()
	}
	cmd := exec.CommandContext(ctx, hook.Path)
	if len(hook.Args) > 0 {
		cmd.Args = hook.Args
	}
	output := &head.Writer{}
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append([]string{}, hook.Env...), bytes.NewReader(input), output, output
	cmd.WaitDelay = time.Second // a daemon that the hook started may keep the pipe
	if k != StartContainer {
		cmd.Dir = state.Bundle
	}
	switch err = cmd.Run(); {
	case cmd.ProcessState != nil && cmd.ProcessState.Success():
		return nil
	case ctx.Err() != nil:
		err = fmt.Errorf("it ran past its timeout of %d s", *hook.Timeout)
	}
	if said := output.String(); said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return fmt.Errorf("the %s hook %s failed: %w", k, hook.Path, err)
}
