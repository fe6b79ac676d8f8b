package conformance_test

import (
	"testing"

	"oz0/conformance"
	"oz0/runtime/session"
	"oz0/runtime/sessiontest"
)

func TestSuite(t *testing.T) {
	t.Parallel()
	node := sessiontest.Node(t)
	for _, tier := range session.Tiers() {
		for _, c := range conformance.Cases() {
			t.Run(string(tier.Name())+"/"+c.Name, func(t *testing.T) {
				t.Parallel()
				switch result := conformance.RunCase(t.Context(), node, tier, c); {
				case result.Expected:
					t.Skip(result.Detail)
				case result.Status == conformance.Fail, result.Status == conformance.Skip:
					t.Fatal(result.Detail)
				}
			})
		}
	}
}
