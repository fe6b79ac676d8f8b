package agent

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"oz0/runtime/document"
	"oz0/runtime/egress"
	"oz0/runtime/text"
)

// The readers in this file are for fields that several kinds of file share, the tenant's among them.

const (
	lower       = "abcdefghijklmnopqrstuvwxyz"
	digits      = "0123456789"
	letters     = lower + "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	maxID       = 64
	maxPurposes = 20
)

func madeOf(s, alphabet string) bool { return s != "" && strings.Trim(s, alphabet) == "" }

// CheckName says what is wrong with the name of an agent, a flow, a plugin or a harness.
func CheckName(name string) error {
	if !madeOf(name, letters+digits+"._-") || !madeOf(name[:1], letters+digits) || len(name) > maxID {
		return fmt.Errorf("%.100q is not a name: use up to 64 letters, digits and . _ -, starting with a letter or a digit", name)
	}
	return nil
}

// ReadName reads a name that CheckName accepts.
func ReadName(v *document.Value) string {
	if err := CheckName(v.Word()); err != nil && v.Text != "" {
		v.Reject(CodeName, err)
	}
	return v.Text
}

// ReadEgress reads a list of allowlist entries.
func ReadEgress(v *document.Value, source egress.Source) (entries []egress.Entry) {
	for _, item := range v.Words() {
		entry, ok := readEntry(item, source, CodeEgress)
		if !ok {
			continue
		}
		if kind, open := egress.OpenHosting(entry); open {
			item.Warn(CodeOpenHosting, fmt.Sprintf("%s serves files that anyone can publish (%s)", entry, kind),
				"remove it unless the agent needs it, or name a host whose content you control")
		}
		entries = append(entries, entry)
	}
	return entries
}

func readEntry(v *document.Value, source egress.Source, code document.Code) (egress.Entry, bool) {
	entry, err := egress.ParseEntry(v.Text, source)
	if err != nil {
		v.Fail(code, fmt.Sprintf("%s cannot hold %.300q", v.Name, v.Text), cmp.Or(errors.Unwrap(err), err).Error())
	}
	return entry, err == nil
}

// ReadPeriod reads a period such as 30d.
func ReadPeriod(v *document.Value) Period {
	period, err := ParsePeriod(v.Word())
	if err != nil && v.Text != "" {
		v.Reject(CodePeriod, err)
	}
	return period
}

// ReadPurpose reads one purpose ID.
func ReadPurpose(v *document.Value) string {
	if id := v.Word(); id != "" && (!madeOf(id, lower+digits+"._-") || len(id) > maxID) {
		v.Fail(CodePurposes, fmt.Sprintf("%.100q is not a purpose ID", id), "use up to 64 lowercase letters, digits and . _ -")
	}
	return v.Text
}

func readPurposes(v *document.Value) (ids []string) {
	seen := document.Seen{}
	for _, item := range v.Words() {
		if seen.First(item, CodePurposes) {
			ids = append(ids, ReadPurpose(item))
		}
	}
	if len(ids) > maxPurposes {
		v.Fail(CodePurposes, fmt.Sprintf("there are %d purposes", len(ids)), "declare at most 20")
	}
	return ids
}

// Vocabulary is the tenant's levels and compartments. A nil list is not checked against.
type Vocabulary struct{ Levels, Compartments []string }

// ReadClearance reads a level and compartments, of which * is every one.
func (voc Vocabulary) ReadClearance(v *document.Value) *Clearance {
	c := &Clearance{}
	v.Closed(document.Keys{
		"level": func(v *document.Value) { c.Level = voc.ReadLevel(v) },
		"compartments": func(v *document.Value) {
			items := []*document.Value{v}
			if v.Text != EveryCompartment {
				items = v.Words()
			}
			for _, item := range items {
				if item.Text != EveryCompartment {
					checkListed(item, "compartments", voc.Compartments)
				}
				c.Compartments = append(c.Compartments, item.Text)
			}
		},
	})
	v.Require("level")
	return c
}

// ReadLevel reads one of the tenant's levels.
func (voc Vocabulary) ReadLevel(v *document.Value) string {
	if v.Word() != "" {
		checkListed(v, "levels", voc.Levels)
	}
	return v.Text
}

func checkListed(v *document.Value, list string, known []string) {
	if known != nil && !slices.Contains(known, v.Text) {
		v.Fail(CodeClearance, fmt.Sprintf("%.100q is not among the tenant's %s %.300v", v.Text, list, fmt.Sprint(known)),
			"use one of them, or add it to "+list+" in tenant.yaml")
	}
}

// ReadCommand reads a list of words, or a line for /bin/sh. Arguments appended to the result are the
// line's "$@", and follow the line's own words if it is one simple command that does not refer to them.
func ReadCommand(v *document.Value) (argv []string) {
	if v.Kind != document.List {
		line := strings.TrimSpace(v.Word())
		positional := func(after string) bool {
			return strings.IndexAny(strings.TrimPrefix(after, "{"), "@*123456789") == 0
		}
		if !strings.ContainsAny(line, "\n;&|()<>#`") && !slices.ContainsFunc(strings.Split(line, "$")[1:], positional) {
			line += ` "$@"`
		}
		return []string{"/bin/sh", "-c", line, "sh"}
	}
	for i, item := range v.Items() {
		if i == 0 || item.Text != "" || item.Kind != document.Scalar {
			item.Word()
		}
		argv = append(argv, item.Text)
	}
	if len(argv) == 0 {
		v.Fail(CodeCommand, v.Name+" is an empty list", "list the program and its arguments")
	}
	return argv
}

// plainWords splits a line in which the shell would do nothing else. Otherwise it returns nil.
func plainWords(line string) []string {
	words := strings.Fields(line)
	special := func(word string) bool {
		word = strings.NewReplacer("{{", "_", "}}", "_", "=", "_").Replace(word)
		return text.Shell(word) != word
	}
	if len(words) == 0 || strings.Contains(strings.TrimSpace(line), "\n") || strings.Contains(words[0], "=") || slices.ContainsFunc(words, special) {
		return nil
	}
	return words
}

// CheckVariable adds an error at v unless name can be an environment variable's.
func CheckVariable(v *document.Value, name string) {
	if !madeOf(name, letters+digits+"_") || madeOf(name[:1], digits) {
		v.Fail(CodeVariable, fmt.Sprintf("%.100q is not a variable's name", name), "use letters, digits and _, not starting with a digit")
	}
}

// ReadEnv reads a map of variables.
func ReadEnv(v *document.Value) map[string]string {
	env := map[string]string{}
	for _, f := range v.Fields() {
		CheckVariable(f.Key, f.Key.Text)
		if f.Value.Text != "" || f.Value.Kind != document.Scalar {
			f.Value.Word()
		}
		env[f.Key.Text] = f.Value.Text
	}
	return env
}

// readTop reads the top level of an agent, a flow or a plugin. An unknown key is a warning, unless
// the author may have meant a security field, which would then silently not apply.
func readTop(root *document.Value, kind string, keys document.Keys) {
	keys["$schema"] = func(*document.Value) {}
	for _, f := range root.Open(keys) {
		unknown := fmt.Sprintf("unknown key %.100q", f.Key.Text)
		outer, inner := securityField(f)
		switch near := document.Nearest(f.Key.Text, keys.Names()); {
		case outer != "" && keys[outer] == nil:
			f.Key.Fail(CodeMisspelt, fmt.Sprintf("%s has no effect in %s", outer, kind), "move it to the file it belongs in, or remove it")
		case inner != "":
			f.Key.Fail(CodeMisspelt, unknown+" looks like a field of "+outer, document.Nest(outer, inner))
		case outer != "":
			f.Key.Fail(CodeMisspelt, unknown+" looks like the security field "+outer, "write "+outer)
		case near != "":
			f.Key.Warn(CodeUnknownKey, unknown+" is ignored", "write "+near)
		default:
			f.Key.Warn(CodeUnknownKey, unknown+" is ignored", "remove it")
		}
	}
}

// securityField returns the security field that an unknown key resembles, and the key inside it if there is one.
func securityField(f document.Field) (outer, inner string) {
	fields := []string{"data", "sandbox", "clearance", "egress", "keep_for", "purposes", "decides_about_subject", "verify", "trigger", "credentials"}
	key := document.Fold(f.Key.Text)
	for _, inner := range []string{"protect", "unprotect", "ptrace", "isolation"} {
		// These are ordinary words, one letter from a field.
		if key != "project" && key != "trace" && document.Nearest(key, []string{inner, "sandbox" + inner}) != "" {
			return "sandbox", document.Nearest(strings.TrimPrefix(key, "sandbox"), []string{"protect", "unprotect", "ptrace", "isolation", inner})
		}
	}
	if key == "compartments" {
		return "clearance", key
	}
	if before, after, dotted := strings.Cut(f.Key.Text, "."); dotted && document.Nearest(before, fields) != "" {
		return document.Nearest(before, fields), after
	}
	if key == "date" && document.Fold(f.Value.Text) != "local" {
		return "", ""
	}
	return document.Nearest(key, fields), ""
}
