package session_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
	"oz0/runtime/session"
	"oz0/runtime/sessiontest"
	"oz0/tiers"
)

// unproven is this system's tier 1, made to need a self-test, and weakened if a test says how.
type unproven struct {
	tiers.Tier
	version string
	starts  int
	weaken  func(*specs.Spec)
}

func newUnproven(weaken func(*specs.Spec)) *unproven {
	all := session.Tiers()
	return &unproven{Tier: all[slices.IndexFunc(all, func(t tiers.Tier) bool { return t.Name().Level() == 1 })], weaken: weaken}
}

func (*unproven) Unproven() {}

func (u *unproven) Version(context.Context, string) (string, error) { return u.version, nil }

func (u *unproven) Start(launch tiers.Launch) (tiers.Process, error) {
	u.starts++
	u.weaken(launch.Bundle.Spec)
	return u.Tier.Start(launch)
}

// runOn reports whether a command ran.
func runOn(t *testing.T, node *session.Node, tier tiers.Tier) (bool, error) {
	work := sessiontest.Dir(t)
	s, err := node.With(tier).Start(t.Context(), session.Config{Tier: tier.Name(), Workdir: work, Command: []string{"touch", "ran"}})
	if err == nil {
		_, err = s.Wait(t.Context())
	}
	_, statErr := os.Stat(work + "/ran")
	return statErr == nil, err
}

func TestAnUnprovenTierIsTestedOncePerVersion(t *testing.T) {
	node, tier := sessiontest.Node(t), newUnproven(func(*specs.Spec) {})
	for i, step := range []struct {
		version string
		tested  bool
	}{{"1", true}, {"1", false}, {"2", true}} {
		tier.version, tier.starts = step.version, 0
		if ran, err := runOn(t, node, tier); !ran || err != nil || (tier.starts > 1) != step.tested {
			t.Fatalf("step %d: ran %v in %d starts: %v", i, ran, tier.starts, err)
		}
	}
}

func TestAnUnprovenTierThatLeaksRunsNothing(t *testing.T) {
	for want, weaken := range map[string]func(*specs.Spec){
		"read a file": func(spec *specs.Spec) {
			secret := filepath.Dir(spec.Process.Cwd) + "/secret"
			if _, err := os.Stat(secret); err == nil {
				spec.Mounts = append(spec.Mounts, specs.Mount{Type: "bind", Source: secret, Destination: secret, Options: []string{"rbind", "ro"}})
			}
		},
		"reach its own port": func(spec *specs.Spec) {
			spec.Process.Env = slices.DeleteFunc(spec.Process.Env, func(entry string) bool { return strings.HasPrefix(entry, "OPEN=") })
		},
	} {
		ran, err := runOn(t, sessiontest.Node(t), newUnproven(weaken))
		if _, ok := errors.AsType[*tiers.NotReadyError](err); ran || !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("want a refusal that mentions %q; ran %v: %v", want, ran, err)
		}
	}
}

// hostNetwork is a tier whose sessions reach every port of the host.
type hostNetwork struct{ *unproven }

func (h hostNetwork) Features() tiers.Features {
	return slices.DeleteFunc(h.unproven.Features(), func(f tiers.Feature) bool { return f == tiers.PrivateNetwork })
}

func TestAnUnprovenTierWithAnOpenPortRunsNothing(t *testing.T) {
	tier := newUnproven(nil)
	tier.weaken = func(spec *specs.Spec) {
		if tier.Features().Has(tiers.PrivateNetwork) {
			spec.Linux.Namespaces = slices.DeleteFunc(spec.Linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == specs.NetworkNamespace })
			return
		}
		for _, entry := range spec.Process.Env {
			if port, ok := strings.CutPrefix(entry, "SHUT=127.0.0.1:"); ok {
				spec.Annotations[oci.AnnotationPorts] += "," + port
			}
		}
	}
	if ran, err := runOn(t, sessiontest.Node(t), hostNetwork{tier}); ran || err == nil || !strings.Contains(err.Error(), "reached a port") {
		t.Errorf("ran %v: %v", ran, err)
	}
}
