package oci

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxConfigBytes bounds config.json.
const MaxConfigBytes = 16 << 20

// maxFaults bounds how many faults one error lists.
const maxFaults = 20

// Read loads and validates the bundle in dir. The runtime spec demands that unknown properties be
// passed over; as one may be a misspelling, the first is reported to unknown.
func Read(dir string, unknown func(message string)) (*Bundle, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	c := config{path: filepath.Join(dir, "config.json")}
	if err := c.load(); err != nil {
		return nil, err
	}
	b := &Bundle{Dir: dir, Spec: &specs.Spec{}}
	anyCase := json.MatchCaseInsensitiveNames(true) // as in runc and runsc
	if err := json.Unmarshal(c.text, b.Spec, anyCase); err != nil {
		return nil, c.explain(err)
	}
	if err, ok := errors.AsType[*json.SemanticError](json.Unmarshal(c.text, &specs.Spec{}, anyCase, json.RejectUnknownMembers(true))); ok {
		unknown(c.fault(err.JSONPointer, "is not in the runtime spec, and has no effect").Error())
	}
	var errs []error
	b.validate(func(at, problem string) {
		if len(errs) < maxFaults {
			errs = append(errs, c.fault(jsontext.Pointer(at), problem))
		}
	})
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return b, nil
}

type config struct {
	path string
	text []byte
}

func (c *config) load() error {
	switch info, err := os.Stat(c.path); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s does not exist; name the bundle's directory with --bundle", c.path)
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", c.path)
	case info.Size() > MaxConfigBytes:
		return fmt.Errorf("%s is over the limit of %d MiB; move data out of it, into the root filesystem", c.path, MaxConfigBytes>>20)
	}
	f, err := os.Open(c.path)
	if err != nil {
		return err
	}
	defer f.Close()
	c.text, err = io.ReadAll(transform.NewReader(io.LimitReader(f, MaxConfigBytes), unicode.BOMOverride(transform.Nop)))
	return err
}

func (c *config) explain(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("%s: %w; correct the JSON, which is UTF-8 without comments, trailing commas or repeated keys", c.place(syntax.ByteOffset), syntax.Err)
	}
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok && wrong.GoType != nil {
		wanted := map[string]string{"slice": "a list", "struct": "an object", "map": "an object", "string": "a string", "bool": "true or false"}[wrong.GoType.Kind().String()]
		if wanted == "" {
			wanted = "a whole number that fits " + wrong.GoType.Kind().String()
		}
		return c.fault(wrong.JSONPointer, "must be "+wanted)
	}
	return fmt.Errorf("%s: %w", c.path, err)
}

func (c *config) place(offset int64) string {
	return fmt.Sprintf("%s:%d", c.path, 1+bytes.Count(c.text[:min(offset, int64(len(c.text)))], []byte("\n")))
}

// fault places a problem at a value, or at its nearest ancestor that the file holds.
func (c *config) fault(at jsontext.Pointer, problem string) error {
	var best jsontext.Pointer
	var offset int64
	for dec := jsontext.NewDecoder(bytes.NewReader(c.text)); best != at; {
		if _, err := dec.ReadToken(); err != nil {
			break
		}
		if here := dec.StackPointer(); len(here) > len(best) && here.Contains(at) {
			best, offset = here, dec.InputOffset()
		}
	}
	name := strings.ReplaceAll(strings.TrimPrefix(string(at), "/"), "/", ".")
	if name == "" {
		name = "the file"
	}
	return fmt.Errorf("%s: %s %s", c.place(offset), name, problem)
}
