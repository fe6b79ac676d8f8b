// Package none is tier 0: it runs a bundle's process on the host and confines nothing.
package none

import (
	"context"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
	"oz0/tiers"
)

// Tier implements tiers.Tier.
type Tier struct{}

// Name implements tiers.Tier.
func (Tier) Name() tiers.Name { return tiers.None }

// Features implements tiers.Tier.
func (Tier) Features() tiers.Features { return tiers.Features{tiers.HostKernel, tiers.ResourceLimits} }

// Locate implements tiers.Tier. There is no runtime to find.
func (Tier) Locate(tiers.Host) (string, error) { return "", nil }

// Version implements tiers.Tier.
func (Tier) Version(context.Context, string) (string, error) { return "", nil }

// Start implements tiers.Tier.
func (Tier) Start(launch tiers.Launch) (tiers.Process, error) {
	spec := launch.Bundle.Spec
	limits := &oci.Bundle{Spec: &specs.Spec{Linux: &specs.Linux{Resources: spec.Linux.Resources}}}
	if err := tiers.CheckFields(tiers.None, limits, nil); err != nil {
		return nil, err
	}
	cmd := tiers.NewCommand(launch)
	cmd.Args, cmd.Env, cmd.Dir = spec.Process.Args, spec.Process.Env, spec.Process.Cwd
	return cmd.Start()
}
