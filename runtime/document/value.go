package document

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Kind is the shape of a value, worded for messages.
type Kind string

// The kinds of value.
const (
	Null   Kind = "no value"
	Scalar Kind = "a single value"
	List   Kind = "a list"
	Map    Kind = "a map"
)

// Value is a scalar, a list or a map at a position in a file.
type Value struct {
	Position
	Kind Kind
	Text string // of a scalar, as written
	Name string // the dotted keys that lead here, for messages

	quoted bool
	items  []*Value
	fields []Field
	file   *File
}

// Field is one key of a map and its value.
type Field struct{ Key, Value *Value }

// Fail adds an error at v.
func (v *Value) Fail(code Code, message, fix string) { v.file.fail(v.Position, code, message, fix) }

// Warn adds a warning at v.
func (v *Value) Warn(code Code, message, fix string) {
	v.file.Findings = append(v.file.Findings, Finding{Warning, code, v.file.Path, v.Line, v.Column, message, fix})
}

// Reject adds an error worded "problem: fix", as the parsers of single values word theirs.
func (v *Value) Reject(code Code, err error) {
	message, fix := err.Error(), "correct the value"
	if i := strings.LastIndex(message, ": "); i >= 0 {
		message, fix = message[:i], message[i+2:]
	}
	v.Fail(code, v.Name+": "+message, fix)
}

// Is reports whether v has the wanted kind, and adds an error if not.
func (v *Value) Is(want Kind) bool {
	if v.Kind == want {
		return true
	}
	fix := "write " + string(want)
	switch {
	case v.Kind == Null:
		fix += ", indented if it goes below the key, or remove the line"
	case want == Map:
		fix += ", as indented `key: value` lines"
	case want == Scalar && v.Kind == Map:
		fix += ": remove the space after the colon, as in host:443, or put the value in quotes"
	case want == Scalar:
		fix += ", in quotes if it starts with ["
	}
	v.Fail(CodeType, fmt.Sprintf("%s has %s where it takes %s", v.Name, v.Kind, want), fix)
	return false
}

// Word returns a scalar's text. For anything else, a blank one included, it adds an error and returns "".
func (v *Value) Word() string {
	if v.Is(Scalar) && (strings.TrimSpace(v.Text) == "" || strings.Contains(v.Text, "\x00")) {
		v.Fail(CodeType, v.Name+" is blank or holds a NUL character", "give it a value, or remove it")
		return ""
	}
	return v.Text
}

// Bool accepts true and false alone, since YAML versions disagree on yes, no, on and off.
func (v *Value) Bool() bool {
	word := strings.ToLower(v.Text)
	if v.quoted || word != "true" && word != "false" {
		v.Fail(CodeType, v.Name+" is neither true nor false", "write true or false, without quotes")
		return false
	}
	return word == "true"
}

// Items returns the items of a list, or adds an error.
func (v *Value) Items() []*Value {
	v.Is(List)
	for _, item := range v.items {
		item.Name = v.Name
	}
	return v.items
}

// Words returns the items of a list that Word accepts, and adds an error for each other one.
func (v *Value) Words() []*Value {
	return slices.DeleteFunc(slices.Clone(v.Items()), func(item *Value) bool { return item.Word() == "" })
}

// Fields returns the fields of a map in order, or adds an error.
func (v *Value) Fields() []Field {
	v.Is(Map)
	for _, f := range v.fields {
		f.Key.Name = v.Name
		f.Value.Name = strings.TrimPrefix(v.Name+"."+f.Key.Text, ".")
	}
	return v.fields
}

// Field returns the field with that key. Its Key and Value are nil if there is none.
func (v *Value) Field(key string) Field {
	for _, f := range v.fields {
		if f.Key.Text == key {
			return f
		}
	}
	return Field{}
}

// Get returns the value of key, or nil.
func (v *Value) Get(key string) *Value { return v.Field(key).Value }

// Require adds an error for each of keys that the map v lacks.
func (v *Value) Require(keys ...string) {
	for _, key := range keys {
		if v.Kind == Map && v.Get(key) == nil {
			v.Fail(CodeMissing, strings.TrimPrefix(v.Name+"."+key, ".")+" is missing", "add "+key)
		}
	}
}

// Keys gives the reader of each key that a map takes.
type Keys map[string]func(*Value)

// Names returns the keys in order.
func (k Keys) Names() []string { return slices.Sorted(maps.Keys(k)) }

// WordTo returns a reader that stores a value's Word.
func WordTo(to *string) func(*Value) { return func(v *Value) { *to = v.Word() } }

// Note is the reader of text that is only for people, and may be empty.
func Note(v *Value) {
	if v.Kind != Null {
		v.Is(Scalar)
	}
}

// Open calls the reader of each field, and returns the fields that have none.
func (v *Value) Open(keys Keys) (unknown []Field) {
	for _, f := range v.Fields() {
		if read, ok := keys[f.Key.Text]; ok {
			read(f.Value)
		} else {
			unknown = append(unknown, f)
		}
	}
	return unknown
}

// Closed is Open for a map that takes no other key.
func (v *Value) Closed(keys Keys) {
	for _, f := range v.Open(keys) {
		fix := "use only " + strings.Join(keys.Names(), ", ")
		if outer, inner, dotted := strings.Cut(f.Key.Text, "."); dotted && keys[outer] != nil {
			fix = Nest(outer, inner)
		} else if near := Nearest(f.Key.Text, keys.Names()); near != "" {
			fix = "write " + near
		}
		f.Key.Fail(CodeUnknownKey, fmt.Sprintf("unknown key %.100q", f.Value.Name), fix)
	}
}

// Nest words the fix for a key that belongs inside another.
func Nest(outer, inner string) string {
	return fmt.Sprintf("write `%s:` on a line of its own, and `%.100s:` indented below it", outer, inner)
}

// Named calls read for each entry of a list of maps that have a name key, or of a map from names to maps.
// It refuses a name that is used twice.
func (v *Value) Named(read func(name, entry *Value)) {
	if v.Kind != List {
		for _, f := range v.Fields() {
			if inner := f.Value.Get("name"); inner != nil && inner.Text != f.Key.Text {
				inner.Fail(CodeDuplicate, f.Value.Name+" has a second name", "remove name, or make it the same as the key")
			}
			read(f.Key, f.Value)
		}
		return
	}
	seen := Seen{}
	for _, item := range v.Items() {
		item.Fields()
		item.Require("name")
		if name := item.Get("name"); name != nil && name.Word() != "" && seen.First(name, CodeDuplicate) {
			read(name, item)
		}
	}
}

// Seen remembers the line on which each text first stood.
type Seen map[string]int

// First reports whether v's text is new, and adds an error if not.
func (s Seen) First(v *Value, code Code) bool {
	line, repeated := s[v.Text]
	if repeated {
		v.Fail(code, fmt.Sprintf("%.100q is already on line %d", v.Text, line), "keep one of the two")
	} else {
		s[v.Text] = v.Line
	}
	return !repeated
}

func (v *Value) checkDuplicates() {
	seen := Seen{}
	for _, f := range v.fields {
		seen.First(f.Key, CodeDuplicate)
	}
}
