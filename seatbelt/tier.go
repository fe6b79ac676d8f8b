// Package seatbelt is tier 1 on macOS. Lower turns a bundle into a profile for sandbox-exec, on any
// system; the launcher, which only macOS has, runs it and ends all that it started.
package seatbelt

import "oz0/tiers"

// Tier implements tiers.Tier on macOS.
type Tier struct{}

// Name implements tiers.Tier.
func (Tier) Name() tiers.Name { return tiers.Seatbelt }

// Features implements tiers.Tier.
func (Tier) Features() tiers.Features { return tiers.Features{tiers.Confinement, tiers.HostKernel} }

// Unproven implements tiers.Unproven: Apple documents neither the language nor its changes.
func (Tier) Unproven() {}
