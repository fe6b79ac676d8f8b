package document

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// maxExpanded bounds what aliases may add to a file, in values and bytes of text.
const maxExpanded = MaxBytes

func positionOf(t *token.Token) Position {
	if t == nil || t.Position == nil {
		return Position{1, 1}
	}
	return Position{t.Position.Line, max(t.Position.Column, 1)}
}

func (f *File) parseYAML(source string) *Value {
	// Without a last line end, the lexer drops a tag that ends the file.
	source += "\n"
	if !f.checkIndentation(source) {
		return nil
	}
	tokens := lexer.Tokenize(source)
	if !f.checkShape(tokens) {
		return nil
	}
	parsed, err := parser.Parse(f.quoteMarks(content(tokens)), 0, parser.AllowDuplicateMapKey())
	if err != nil {
		f.failSyntax(err)
		return nil
	}
	root := &Value{Kind: Null}
	b := yamlBuilder{file: f, anchors: map[string]anchor{}}
	for line := range strings.Lines(source) {
		b.lines = append(b.lines, []rune(line))
	}
	if len(parsed.Docs) > 0 && parsed.Docs[0].Body != nil {
		root = b.value(parsed.Docs[0].Body)
	}
	if b.expanded > maxExpanded {
		return nil
	}
	return root
}

// content drops the marks around documents, and the directives before the first: the parser loses what follows an empty document.
func content(tokens token.Tokens) token.Tokens {
	header := slices.IndexFunc(tokens, func(t *token.Token) bool { return t.Type == token.DocumentHeaderType })
	if header >= 3 && tokens[header-3].Type == token.DirectiveType && tokens[header-2].Value == "YAML" {
		tokens = slices.Delete(tokens, header-3, header)
	}
	return slices.DeleteFunc(tokens, func(t *token.Token) bool {
		return t.Type == token.DocumentHeaderType || t.Type == token.DocumentEndType
	})
}

func (f *File) failSyntax(err error) {
	at, message := Position{1, 1}, err.Error()
	if located, ok := errors.AsType[yaml.Error](err); ok {
		at, message = positionOf(located.GetToken()), located.GetMessage()
	}
	f.fail(at, CodeSyntax, fmt.Sprintf("not valid YAML: %.200s", message),
		`indent with spaces, and put double quotes around a value that holds ": " or starts with one of [ { ! * & % @`)
}

// checkIndentation refuses a key or an item indented with other than spaces, as it would land at another depth
// than it appears to have. Text below a | or > may hold anything.
func (f *File) checkIndentation(source string) bool {
	number, textBelow := 0, -1
	for line := range strings.Lines(source) {
		number++
		words := strings.TrimSpace(line)
		spaces := len(line) - len(strings.TrimLeft(line, " "))
		if words == "" || textBelow >= 0 && spaces > textBelow || words[0] == '#' {
			continue
		}
		if line[spaces] != words[0] {
			f.fail(Position{number, spaces + 1}, CodeSyntax, "the line is indented with a tab or a special space", "indent with plain spaces")
			return false
		}
		if i := strings.IndexAny(line, ":\"'#"); i >= 0 && strings.HasPrefix(line[i:], ":\u00a0") || strings.HasPrefix(words, "-\u00a0") {
			before, _, _ := strings.Cut(line, "\u00a0")
			f.fail(Position{number, 1}.after(before), CodeSyntax, "this is a no-break space, as text copied from a web page has", "type a plain space in its place")
			return false
		}
		textBelow = -1
		words, _, _ = strings.Cut(words, " #")
		if mark := strings.TrimRight(words, " \t+-123456789"); strings.HasSuffix(mark, "|") || strings.HasSuffix(mark, ">") {
			textBelow = spaces
		}
	}
	return true
}

// checkShape refuses a second document, and sizes at which the parser's cost stops being linear.
func (f *File) checkShape(tokens token.Tokens) bool {
	var columns []int // of the block items and keys that enclose the token
	brackets, keys, started, ended := 0, 0, false, false
	for i, t := range tokens {
		opener := t
		switch t.Type {
		case token.CommentType:
			continue
		case token.DocumentHeaderType, token.DocumentEndType:
			ended = started
			continue
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets = max(brackets-1, 0)
		case token.MappingValueType:
			if keys++; t.Prev != nil {
				opener = t.Prev
			}
			fallthrough
		case token.SequenceEntryType, token.MappingKeyType:
			for len(columns) > 0 && columns[len(columns)-1] >= opener.Position.Column {
				columns = columns[:len(columns)-1]
			}
			if brackets == 0 {
				columns = append(columns, opener.Position.Column)
			}
		}
		started = started || t.Type == token.MappingValueType
		switch {
		case ended:
			f.fail(positionOf(t), CodeSyntax, "a second YAML document starts here", "remove the --- above, or give Markdown with front matter a name that ends in .md")
		case t.Type == token.DirectiveType && (started || t.Next == nil || t.Next.Value != "YAML"):
			f.fail(positionOf(t), CodeSyntax, "without quotes, YAML reads % as a directive", "put the value in quotes; a comment starts with #")
		case brackets+len(columns) > maxDepth:
			f.fail(positionOf(t), CodeTooLarge, fmt.Sprintf("values are nested more than %d deep", maxDepth), "flatten them")
		case opener != t && len(opener.Value) > maxKey:
			f.fail(positionOf(opener), CodeTooLarge, fmt.Sprintf("the key is longer than %d bytes", maxKey), "shorten it, or quote the value that holds the colon")
		case keys > maxKeys || i > maxTokens:
			f.fail(positionOf(t), CodeTooLarge, fmt.Sprintf("the file has more than %d keys or %d values", maxKeys, maxTokens/2), "shorten it")
		case t.Type == token.StringType && !strings.Contains(t.Value, "\n") && strings.Count(strings.TrimSpace(t.Origin), "\t") > strings.Count(t.Value, "\t"):
			// The lexer would join the words on both sides of it.
			f.fail(positionOf(t), CodeSyntax, "an unquoted value holds a tab", "use a space, or put the value in quotes")
		default:
			continue
		}
		return false
	}
	return true
}

// quoteMarks reports each !host and *.host, which YAML takes for a tag and an alias, and turns it
// into the text that was meant, so that the rest of the file is still checked.
func (f *File) quoteMarks(tokens token.Tokens) (out token.Tokens) {
	anchors := map[string]bool{}
	for i := 0; i < len(tokens); i++ {
		t := tokens[i]
		name := ""
		if next := t.Next; next != nil && next.Position.Line == t.Position.Line && next.Indicator == token.NotIndicator {
			name = next.Value
		}
		if t.Type == token.AnchorType {
			anchors[name] = true
		}
		if t.Type == token.TagType || t.Type == token.AliasType && !anchors[name] {
			meaning := "an alias that no anchor defines"
			if t.Type == token.TagType {
				meaning = "a tag"
			}
			if name != "" {
				t.Value += name
				i++
			}
			// A tag also swallows the bracket that closes its list.
			closes := strings.Count(t.Value, "]") > strings.Count(t.Value, "[") && strings.HasSuffix(t.Value, "]")
			if closes {
				t.Value = strings.TrimSuffix(t.Value, "]")
			}
			f.fail(positionOf(t), CodeUnquoted, fmt.Sprintf("without quotes, YAML reads %.100s as %s", t.Value, meaning), fmt.Sprintf("write %.100q", t.Value))
			if t.Type, t.Indicator = token.DoubleQuoteType, token.QuotedScalarIndicator; closes {
				out, t = append(out, t), token.SequenceEnd("]", t.Position)
			}
		}
		out = append(out, t)
	}
	return out
}

type anchor struct {
	value *Value
	size  int
}

type yamlBuilder struct {
	file           *File
	lines          [][]rune
	anchors        map[string]anchor
	size, expanded int
}

func (b *yamlBuilder) value(node ast.Node) *Value {
	v := &Value{Kind: Null, Position: positionOf(node.GetToken()), file: b.file}
	b.size++
	switch n := node.(type) {
	case *ast.NullNode:
	case *ast.AnchorNode:
		before := b.size
		v = b.value(n.Value)
		b.anchors[n.Name.GetToken().Value] = anchor{v, b.size - before}
	case *ast.AliasNode:
		return b.alias(v, n.Value.GetToken().Value)
	case *ast.SequenceNode:
		v.Kind = List
		for _, item := range n.Values {
			built := b.value(item)
			// The parser takes the keys that follow an empty item for that item's own.
			if built.Kind == Map && built.Column <= v.Column && !n.IsFlowStyle && item.Type() != ast.AliasType {
				built.Fail(CodeSyntax, "the list above ends with an empty item", "remove the lone -")
			}
			v.items = append(v.items, built)
		}
	case *ast.MappingNode:
		v.Kind = Map
		for _, pair := range n.Values {
			v.fields = append(v.fields, b.fields(pair)...)
		}
		if len(n.Values) > 0 && !n.IsFlowStyle {
			v.Position = positionOf(n.Values[0].Key.GetToken())
		}
		v.checkDuplicates()
	case *ast.MappingKeyNode:
		return b.value(n.Value)
	case *ast.LiteralNode:
		v.Kind, v.Text, v.quoted = Scalar, n.Value.Value, true
	case ast.ScalarNode:
		// The text as written: version 1.10 is not 1.1, and the purpose "no" is not false.
		t := n.GetToken()
		v.Kind, v.Text, v.quoted = Scalar, t.Value, t.Indicator == token.QuotedScalarIndicator
		if !v.quoted {
			b.alignColumn(v)
		}
	default:
		v.Fail(CodeSyntax, "this YAML construct is not supported", "write plain keys, lists and values")
	}
	b.size += len(v.Text)
	return v
}

// alignColumn undoes the lexer's counting of the spaces after an unquoted value as if they stood before it.
func (b *yamlBuilder) alignColumn(v *Value) {
	const widestGap = 200
	if v.Line < 1 || v.Line > len(b.lines) {
		return
	}
	line, word := b.lines[v.Line-1], []rune(v.Text)
	last := min(v.Column-1, len(line)-len(word))
	for start := last; start >= max(last-widestGap, 0); start-- {
		if slices.Equal(line[start:start+len(word)], word) {
			v.Column = start + 1
			return
		}
	}
}

func (b *yamlBuilder) alias(at *Value, name string) *Value {
	target, ok := b.anchors[name]
	switch {
	case !ok:
		at.Fail(CodeSyntax, "the alias stands inside its own anchor", "write the value out")
	case b.expanded <= maxExpanded:
		b.size += target.size
		if b.expanded += target.size; b.expanded <= maxExpanded {
			return target.value
		}
		at.Fail(CodeTooLarge, "aliases add more than 1 MiB to the file", "use fewer aliases")
	}
	return at
}

// fields returns the one field of a pair, or all that a merge key brings in.
func (b *yamlBuilder) fields(pair *ast.MappingValueNode) (fields []Field) {
	key, value := b.value(pair.Key), b.value(pair.Value)
	if !pair.Key.IsMergeKey() {
		if value.Kind == Null {
			value.Position = key.Position
		}
		return []Field{{key, value}}
	}
	sources := []*Value{value}
	if value.Kind == List {
		sources = value.items
	}
	for _, source := range sources {
		if source.Kind != Map {
			key.Fail(CodeType, "<< merges only maps", "give it an alias of a map")
		}
		fields = append(fields, source.fields...)
	}
	return fields
}
