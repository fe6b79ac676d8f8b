package clearance

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"oz0/runtime/agent"
	"oz0/runtime/node"
)

func newTenant() *node.Tenant {
	return &node.Tenant{Path: "/tenant.yaml", Levels: []string{"public", "internal", "secret"}, Compartments: []string{"hr", "legal"}}
}

func label(level string, compartments ...string) node.Label {
	return node.Label{Level: level, Compartments: compartments}
}

func holder(name, level string, compartments ...string) Holder {
	return Holder{name, &agent.Clearance{Level: level, Compartments: compartments}}
}

func TestLimit(t *testing.T) {
	tenant := newTenant()
	tenant.Agents = map[string]node.Override{"replaced": {Clearance: &agent.Clearance{Level: "internal"}}}
	for name, c := range map[string]struct {
		holders           []Holder
		admitted, refused node.Label
	}{
		"level":               {[]Holder{holder("a", "internal")}, label("internal"), label("secret")},
		"compartment":         {[]Holder{holder("a", "secret", "hr")}, label("public", "hr"), label("public", "hr", "legal")},
		"every compartment":   {[]Holder{holder("a", "internal", "*")}, label("internal", "hr", "legal"), label("secret", "hr")},
		"unknown level":       {[]Holder{holder("a", "secret", "*")}, label("secret"), label("Public")},
		"unknown compartment": {[]Holder{holder("a", "secret", "*")}, label("public", "hr"), label("public", "sales")},
		"no label":            {[]Holder{holder("a", "secret", "*")}, label("public"), node.Label{}},
		"tenant lowers":       {[]Holder{holder("replaced", "secret", "*")}, label("internal"), label("public", "hr")},
		"tenant raises":       {[]Holder{holder("replaced", "public")}, label("internal"), label("secret")},
		"tenant sets":         {[]Holder{{Name: "replaced"}}, label("internal"), label("secret")},
		"stricter level":      {[]Holder{holder("a", "secret", "hr"), holder("b", "internal", "*")}, label("internal", "hr"), label("secret")},
		"fewer compartments":  {[]Holder{holder("a", "secret", "hr"), holder("b", "internal", "*")}, label("public", "hr"), label("public", "legal")},
		"unset hand-off":      {[]Holder{{Name: "a"}, holder("b", "public")}, label("public"), label("internal")},
	} {
		limit, err := NewLimit(tenant, c.holders...)
		if err != nil || !limit.Admits(c.admitted) || limit.Admits(c.refused) || limit.Admits() {
			t.Errorf("%s: %v admits %v: %v, and %v: %v; %v", name, limit, c.admitted, limit.Admits(c.admitted), c.refused, limit.Admits(c.refused), err)
		}
	}
	if unset, _ := NewLimit(tenant, Holder{Name: "a"}); !unset.Admits(label("secret", "hr"), node.Label{}) || (Limit{}).Admits(label("public")) {
		t.Error("an unset clearance is no limit, and the zero Limit admits nothing")
	}
	if _, err := NewLimit(tenant, holder("a", "top")); err == nil || !strings.Contains(err.Error(), "/tenant.yaml") {
		t.Errorf("a level that the tenant lacks: %v", err)
	}
}

func TestNoResultLowersItsLabel(t *testing.T) {
	limit, _ := NewLimit(newTenant(), holder("a", "internal", "hr"))
	rapid.Check(t, func(t *rapid.T) {
		tool := rapid.SampledFrom([]node.Label{label("secret"), label("public", "legal"), {}}).Draw(t, "tool")
		meta := rapid.SampledFrom([]string{`{"level":"public"}`, `{"level":"public","compartments":[]}`, `{}`, `null`, `"public"`, `{`}).Draw(t, "meta")
		shape := rapid.SampledFrom([]string{`{M}`, `{"content":[{M}]}`, `{"content":[{"resource":{M}}],M}`}).Draw(t, "shape")
		if result := strings.ReplaceAll(shape, "M", `"_meta":{"`+LabelKey+`":`+meta+`}`); limit.Admits(resultLabels(tool, []byte(result))...) {
			t.Fatalf("%s lowered %v", result, tool)
		}
	})
}
