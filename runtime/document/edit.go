package document

import (
	"slices"
	"strconv"
	"strings"
)

// With returns the text of a YAML file with the scalar at a path of keys set to word, or removed if word
// is empty. Comments and layout stay. It edits by position, so the caller reads the result back to check it.
func (f *File) With(path []string, word string) string {
	parents := []*Value{f.Root}
	var fields []Field
	for _, key := range path {
		field := parents[len(parents)-1].Field(key)
		if field.Key == nil {
			break
		}
		fields, parents = append(fields, field), append(parents, field.Value)
	}
	last := parents[len(parents)-1]
	switch {
	case len(fields) < len(path) && word == "":
		return f.Text
	case len(fields) < len(path):
		return f.insert(last, path[len(fields):], word)
	case word == "":
		// A map that would be left empty goes too.
		i := len(fields) - 1
		for i > 0 && len(parents[i].fields) == 1 && !f.inBraces(parents[i]) {
			i--
		}
		return f.remove(fields[i:], f.inBraces(parents[i]))
	}
	start, end := f.span(last)
	if last.quoted {
		word = strconv.Quote(word)
	}
	return f.Text[:start] + word + f.Text[end:]
}

func (f *File) offset(p Position) int {
	lines := strings.SplitAfterN(f.Text, "\n", p.Line)
	rest := lines[len(lines)-1]
	columns := []rune(rest)
	return len(f.Text) - len(rest) + len(string(columns[:min(p.Column-1, len(columns))]))
}

// span returns where a scalar of one line starts and ends, with its quotes.
func (f *File) span(v *Value) (start, end int) {
	start = f.offset(v.Position)
	if end = start + len(v.Text); v.quoted {
		end += 2
	}
	return start, min(end, len(f.Text))
}

func (f *File) inBraces(v *Value) bool { return strings.HasPrefix(f.Text[f.offset(v.Position):], "{") }

// insert adds nested keys to the map v: first in it, or last in the file.
func (f *File) insert(v *Value, keys []string, word string) string {
	at := f.offset(v.Position)
	keys = slices.Clone(keys)
	for i, key := range keys {
		// Such a key could read as a number, a boolean or null.
		if strings.Trim(key, "abcdefghijklmnopqrstuvwxyz_-") != "" || slices.Contains([]string{"null", "true", "false"}, key) {
			keys[i] = strconv.Quote(key)
		}
	}
	if f.inBraces(v) {
		added := strings.Join(keys, ": {") + ": " + word + strings.Repeat("}", len(keys)-1)
		if len(v.fields) > 0 {
			added += ", "
		}
		return f.Text[:at+1] + added + f.Text[at+1:]
	}
	lines := make([]string, len(keys))
	for i, key := range keys {
		lines[i] = strings.Repeat(" ", v.Column-1+2*i) + key + ":"
	}
	added := strings.Join(lines, "\n") + " " + word + "\n"
	if v == f.Root {
		return strings.TrimSuffix(f.Text, "\n") + "\n" + added
	}
	// Comments above the first key stay with it.
	above := strings.SplitAfter(f.Text[:at], "\n")
	n := len(above) - 1
	for n > 0 && strings.HasPrefix(strings.TrimSpace(above[n-1]), "#") {
		n--
	}
	at = len(strings.Join(above[:n], ""))
	return f.Text[:at] + added + f.Text[at:]
}

// remove deletes a chain of keys and the scalar at its end, but no comment between them.
func (f *File) remove(chain []Field, inBraces bool) string {
	text := f.Text
	for i, field := range slices.Backward(chain) {
		start, end := f.span(field.Key)
		if end += strings.Index(text[end:], ":") + 1; i == len(chain)-1 {
			_, end = f.span(field.Value)
		}
		before, after := text[:start], strings.TrimLeft(text[end:], " ")
		if inBraces {
			after = strings.TrimLeft(strings.TrimPrefix(after, ","), " ")
		} else if strings.HasPrefix(after+"\n", "\n") {
			before, after = strings.TrimRight(before, " "), strings.TrimPrefix(after, "\n")
		}
		text = before + after
	}
	return text
}
