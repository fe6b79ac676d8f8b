// Package document reads YAML, JSON and Markdown front matter into values that know their position.
// Reading a value as the wrong type adds a finding to its file, so one pass reports every problem.
package document

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on one file.
const (
	MaxBytes  = 1 << 20
	maxDepth  = 32
	maxKey    = 256
	maxKeys   = 5_000
	maxTokens = 40_000
)

// File is one parsed file and what was found wrong with it so far.
type File struct {
	Path     string
	Digest   string // sha256:HEX of the bytes on disk
	Text     string // as UTF-8, with \n line ends
	Body     string // what follows Markdown front matter
	Root     *Value // a map, which is empty if the file is; nil if the file could not be parsed
	Findings Findings
}

// Position is a place in a file. Both numbers count from 1, the column in characters.
type Position struct{ Line, Column int }

// Read parses the file at path. The error is only for a file that cannot be read.
func Read(path string) (*File, error) {
	in, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(in, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	return Parse(path, data), nil
}

// IsMarkdown reports whether path is read as Markdown with front matter.
func IsMarkdown(path string) bool {
	ext := strings.ToLower(filepath.Ext(path))
	return ext == ".md" || ext == ".markdown"
}

// Parse reads data as JSON, Markdown or else YAML, by the extension of path.
func Parse(path string, data []byte) *File {
	f := &File{Path: path, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(data))}
	start := Position{1, 1}
	if len(data) > MaxBytes {
		f.fail(start, CodeTooLarge, "the file is larger than 1 MiB", "shorten it")
		return f
	}
	// Bytes that do not decode are reported with their position by checkCharacters.
	data, _, _ = transform.Bytes(utf.BOMOverride(utf.UTF8.NewDecoder()), data)
	f.Text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))

	var root *Value
	switch {
	case !f.checkCharacters():
	case IsMarkdown(path):
		root = f.parseMarkdown()
	case strings.EqualFold(filepath.Ext(path), ".json"):
		root = f.parseJSON()
	default:
		root = f.parseYAML(f.Text)
	}
	switch {
	case root == nil:
	case root.Kind == Null:
		f.Root = &Value{Kind: Map, Position: start, file: f}
	case root.Kind == Map:
		f.Root = root
	default:
		f.fail(root.Position, CodeType, "the file holds "+string(root.Kind)+", not fields", "write one `key: value` on each line, with a space after the colon")
	}
	return f
}

func (f *File) fail(at Position, code Code, message, fix string) {
	f.Findings = append(f.Findings, Finding{Error, code, f.Path, at.Line, at.Column, message, fix})
}

// checkCharacters refuses what an editor shows differently from how it is parsed.
func (f *File) checkCharacters() bool {
	i := strings.IndexFunc(f.Text, func(r rune) bool {
		return r == utf8.RuneError || r == '\u2028' || r == '\u2029' || unicode.IsControl(r) && r != '\n' && r != '\t'
	})
	if i < 0 {
		return true
	}
	at := Position{1, 1}.after(f.Text[:i])
	if r, _ := utf8.DecodeRuneInString(f.Text[i:]); r != utf8.RuneError && r != 0 {
		f.fail(at, CodeSyntax, fmt.Sprintf("the file holds the control character %U", r), "delete it")
	} else {
		f.fail(at, CodeSyntax, "the file is not UTF-8 text", "save it as UTF-8")
	}
	return false
}

// after returns the position that follows s, when s starts at p.
func (p Position) after(s string) Position {
	if last := strings.LastIndexByte(s, '\n'); last >= 0 {
		p, s = Position{p.Line + strings.Count(s, "\n"), 1}, s[last+1:]
	}
	p.Column += utf8.RuneCountInString(s)
	return p
}

func (f *File) parseMarkdown() *Value {
	opened, offset := false, 0
	for line := range strings.Lines(f.Text) {
		mark := strings.TrimRight(line, " \t\n")
		if opened && (mark == "---" || mark == "...") {
			f.Body = strings.TrimSpace(f.Text[offset+len(line):])
			return f.parseYAML(f.Text[:offset])
		}
		if !opened && mark != "" && mark != "---" {
			break
		}
		opened = opened || mark == "---"
		offset += len(line)
	}
	if opened {
		f.fail(Position{1, 1}, CodeSyntax, "the front matter never ends", "put a line of --- after the last field")
	} else {
		f.fail(Position{1, 1}, CodeSyntax, "the file has no front matter", "start it with the fields between two lines of ---")
	}
	return nil
}
