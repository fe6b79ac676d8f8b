package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// jsonReader walks a text that is known to be valid JSON.
type jsonReader struct {
	file   *File
	dec    *json.Decoder
	offset int
	at     Position // of offset
}

func (f *File) parseJSON() *Value {
	if err := json.Unmarshal([]byte(f.Text), new(json.RawMessage)); err != nil {
		at := Position{1, 1}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			at = at.after(f.Text[:max(syntax.Offset-1, 0)])
		}
		f.fail(at, CodeSyntax, err.Error(), "correct the JSON, which has no comments or trailing commas; YAML has both")
		return nil
	}
	r := jsonReader{file: f, dec: json.NewDecoder(strings.NewReader(f.Text)), at: Position{1, 1}}
	r.dec.UseNumber()
	return r.value()
}

func (r *jsonReader) value() *Value {
	start := len(r.file.Text) - len(strings.TrimLeft(r.file.Text[r.dec.InputOffset():], " \t\n,:"))
	r.at, r.offset = r.at.after(r.file.Text[r.offset:start]), start
	v := &Value{Kind: Null, Position: r.at, file: r.file}
	token, _ := r.dec.Token()
	switch token {
	case nil:
	case json.Delim('['):
		for v.Kind = List; r.dec.More(); {
			v.items = append(v.items, r.value())
		}
		_, _ = r.dec.Token()
	case json.Delim('{'):
		for v.Kind = Map; r.dec.More(); {
			v.fields = append(v.fields, Field{r.value(), r.value()})
		}
		_, _ = r.dec.Token()
		v.checkDuplicates()
	default:
		_, v.quoted = token.(string)
		v.Kind, v.Text = Scalar, fmt.Sprint(token)
	}
	return v
}
