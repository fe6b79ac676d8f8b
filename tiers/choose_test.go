package tiers_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"oz0/tiers"
)

type named struct {
	tiers.Tier
	name tiers.Name
}

func (n named) Name() tiers.Name { return n.name }

func choose(asked tiers.Name, need tiers.Need, ready ...tiers.Name) (tiers.Tier, error) {
	all := []tiers.Tier{named{name: tiers.GVisor}, named{name: tiers.Bwrap}, named{name: tiers.None}}
	return tiers.Choose(all, asked, need, func(t tiers.Tier) error {
		if t.Name() != tiers.None && !slices.Contains(ready, t.Name()) {
			return errors.New("it is broken")
		}
		return nil
	})
}

func TestChooseFollowsTheNeed(t *testing.T) {
	const gvisor, bwrap, none, refused = tiers.GVisor, tiers.Bwrap, tiers.None, tiers.Name("")
	nodes := [][]tiers.Name{{gvisor, bwrap}, {gvisor}, {bwrap}, {}}
	for need, wants := range map[tiers.Need][]tiers.Name{
		tiers.NeedGVisor: {gvisor, gvisor, refused, refused},
		tiers.NeedBest:   {gvisor, gvisor, bwrap, refused},
		tiers.NeedTier1:  {bwrap, gvisor, bwrap, refused},
		tiers.NeedAny:    {bwrap, none, bwrap, none},
	} {
		for i, ready := range nodes {
			got, err := choose(tiers.Auto, need, ready...)
			notReady, _ := errors.AsType[*tiers.NotReadyError](err)
			switch {
			case wants[i] == refused && (notReady == nil || !strings.Contains(err.Error(), "gvisor: it is broken")):
				t.Errorf("need %d with %v: got %v, %v; want a refusal with reasons", need, ready, got, err)
			case wants[i] != refused && (err != nil || got.Name() != wants[i]):
				t.Errorf("need %d with %v: got %v, %v; want %s", need, ready, got, err, wants[i])
			}
		}
	}
}

func TestChooseGivesTheTierAskedForOrNone(t *testing.T) {
	for _, c := range []struct {
		asked   tiers.Name
		need    tiers.Need
		refusal string
	}{
		{tiers.None, tiers.NeedBest, ""},
		{tiers.Bwrap, tiers.NeedBest, ""},
		{tiers.Bwrap, tiers.NeedGVisor, "sandbox.isolation: gvisor"},
		{tiers.None, tiers.NeedTier1, "needs tier 1"},
		{tiers.GVisor, tiers.NeedAny, "tier gvisor is not ready"},
		{tiers.GVisor, tiers.NeedGVisor, "isolation.gvisor-sandbox=ready"},
		{tiers.Seatbelt, tiers.NeedBest, "this operating system does not have it"},
		{"docker", tiers.NeedAny, `there is no tier "docker"`},
	} {
		got, err := choose(c.asked, c.need, tiers.Bwrap)
		if c.refusal == "" && (err != nil || got.Name() != c.asked) || c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}
