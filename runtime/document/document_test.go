package document

import (
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

func show(v *Value) string {
	var parts []string
	for _, item := range v.items {
		parts = append(parts, show(item))
	}
	for _, f := range v.fields {
		parts = append(parts, show(f.Key)+"="+show(f.Value))
	}
	if v.Kind == Scalar {
		return v.Text
	}
	return "(" + strings.Join(parts, " ") + ")"
}

func TestSavedFormsReadAlike(t *testing.T) {
	const clean = "a: 1.10 # note\nb:\n  - \"!x\"\n  - no\n  - h:443\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean.yaml":     clean,
		"crlf.yaml":      strings.ReplaceAll(clean, "\n", "\r\n"),
		"cr.yaml":        strings.ReplaceAll(clean, "\n", "\r"),
		"bom.yaml":       "\ufeff" + clean,
		"utf16.yaml":     utf16,
		"marks.yaml":     "---\n---\n" + clean + "...\n---\n",
		"directive.yaml": "%YAML 1.2\n---\n" + clean,
		"merge.yaml":     "<<: {a: 1.10}\nb: &list ['!x', no, h:443]",
		"front.md":       "\ufeff\r\n--- \r\n" + clean + "---\nbody\n---\nc: 1\n",
		"tabs.json":      "{\n\t\"a\":1.10,\n\t\"b\"\n:[\"\\u0021x\",\"no\",\"h:443\"]}",
	} {
		f := Parse(name, []byte(text))
		if len(f.Findings) > 0 {
			t.Errorf("%s: %v", name, f.Findings)
		} else if got := show(f.Root); got != "(a=1.10 b=(!x no h:443))" {
			t.Errorf("%s reads as %s", name, got)
		}
	}
}

func TestTrapsAreRefused(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x]\n"
	for i := range 20 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	for _, c := range []struct{ name, text, want string }{
		{"tag.yaml", "e:\n  - !a.example\n  - b.example\n", "2:5 OZ-D003"},
		{"last tag.yaml", "e:\n  - b\n  - !a.example", "3:5 OZ-D003"},
		{"tag in brackets.yaml", "e: [b, !a.example]\nf: 1", "1:8 OZ-D003"},
		{"alias.yaml", "e:\n- *.example\n", "2:3 OZ-D003"},
		{"star.yaml", "c: *\nd: 1", "1:4 OZ-D003"},
		{"ipv6.yaml", "e:\n- [::1]:80", "2:8 OZ-D001"},
		{"duplicate.yaml", "a: 1\nb: 2\n'a': 3", "3:1 OZ-D002"},
		{"duplicate.json", "{\"é\": {\"a\": 1,\n \"\\u0061\": 2}}", "2:2 OZ-D002"},
		{"merged duplicate.yaml", "a: &x {b: 1}\nc:\n  <<: *x\n  b: 2", "4:3 OZ-D002"},
		{"cycle.yaml", "a: &x [*x]", "1:8 OZ-D001"},
		{"second document.yaml", "a: 1\n---\nb: 1", "3:1 OZ-D001"},
		{"empty item.yaml", "tags:\n-\ndata: local", "3:1 OZ-D001"},
		{"percent.yaml", "a: 1\n% b: 2\n", "2:1 OZ-D001"},
		{"tab.yaml", "a:\n\tb: 1", "2:1 OZ-D001"},
		{"inner tab.yaml", "a: rm\tx", "1:4 OZ-D001"},
		{"no-break space.yaml", "a:\n\u00a0\u00a0b: 1", "2:1 OZ-D001"},
		{"pasted.yaml", "a:\u00a01\nb: 1", "1:3 OZ-D001"},
		{"latin1.yaml", "a: 1\nb: caf\xe9", "2:7 OZ-D001"},
		{"line separator.yaml", "# c\u2028a: 1", "1:4 OZ-D001"},
		{"no space.yaml", "a:1", "1:1 OZ-D004"},
		{"comment.json", "{\n// c\n\"a\": 1}", "2:1 OZ-D001"},
		{"open.md", "---\na: 1\n", "1:1 OZ-D001"},
		{"plain.md", "# Title\n---\na: 1\n---\n", "1:1 OZ-D001"},
		{"bomb.yaml", bomb, "OZ-D006"},
		{"deep.yaml", "a: " + strings.Repeat("[", 1000), "OZ-D006"},
		{"deep items.yaml", strings.Repeat("- ", 1000), "OZ-D006"},
		{"large.yaml", strings.Repeat("#", MaxBytes+1), "1:1 OZ-D006"},
	} {
		found := Parse(c.name, []byte(c.text)).Findings
		if len(found) != 1 || !strings.HasSuffix(fmt.Sprintf("%d:%d %s", found[0].Line, found[0].Column, found[0].Code), c.want) {
			t.Errorf("%s: want %s alone, got %v", c.name, c.want, found)
		}
	}
}

func TestJSONReadsAsYAMLDoes(t *testing.T) {
	word := rapid.StringMatching(`[a-z!*:#\[&é ]{1,8}`)
	rapid.Check(t, func(t *rapid.T) {
		data, err := json.MarshalIndent(rapid.MapOf(word, rapid.SliceOf(word)).Draw(t, "fields"), "", " ")
		if err != nil {
			t.Fatal(err)
		}
		asJSON, asYAML := Parse("f.json", data), Parse("f.yaml", data)
		if len(asJSON.Findings)+len(asYAML.Findings) > 0 || show(asJSON.Root) != show(asYAML.Root) {
			t.Fatalf("%s: %v, %v", data, asJSON.Findings, asYAML.Findings)
		}
	})
}

// However a denial is typed, the file is refused or still holds it.
func TestDenialNeverVanishes(t *testing.T) {
	noise := rapid.SliceOfN(rapid.SampledFrom(strings.Split(" ,\n,\t,- ,-,: ,[,],{,},%,|,>,',\",? ,---,...,a,*,!", ",")), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		part := func() string { return strings.Join(noise.Draw(t, "noise"), "") }
		f := Parse("f.yaml", []byte("egress:\n"+part()+"  - "+part()+"!denied.example"+part()+"\nlast: 1\n"))
		if len(f.Findings) == 0 && !strings.Contains(show(f.Root), "!denied.example") {
			t.Fatalf("%q reads as %s", f.Text, show(f.Root))
		}
	})
}

func TestFindingStaysOneInertLine(t *testing.T) {
	if got := (Finding{File: "a\nb", Message: "\x1b[2J"}).String(); strings.ContainsAny(got, "\n\x1b") {
		t.Errorf("%q", got)
	}
}
