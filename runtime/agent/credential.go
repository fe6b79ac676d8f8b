package agent

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"oz0/runtime/document"
	"oz0/runtime/egress"
)

const maxKey = 16 << 10

// Credential is a key that stays outside the session.
type Credential struct {
	Name       string // the variable the session sees, holding a stand-in
	Header     string // carries Prefix followed by the real key
	Prefix     string
	Host       string // host[:port], reached over TLS
	BaseURLEnv string // the variable that holds the local base URL followed by BasePath; may be empty
	BasePath   string // empty, or starts with a slash

	// Only the tenant sets these.
	FromEnv, FromFile string
	Tenant            bool // the tenant named Host, so it may be a private address
}

// Key reads the real key from FromFile, FromEnv or else the node's variable Name. No error holds the key.
func (c Credential) Key() (string, error) {
	variable := cmp.Or(c.FromEnv, c.Name)
	key, origin := os.Getenv(variable), "the variable "+variable
	if c.FromFile != "" {
		data, err := readUpTo(c.FromFile, maxKey+1)
		if err != nil {
			return "", fmt.Errorf("credential %s: %w; correct from_file in tenant.yaml", c.Name, err)
		}
		key, origin = strings.TrimPrefix(string(data), "\ufeff"), c.FromFile
	}
	switch trimmed := strings.TrimSpace(key); {
	case trimmed == "":
		return "", fmt.Errorf("credential %s: %s holds no key; put it there, or name another source under credentials in tenant.yaml", c.Name, origin)
	case len(key) > maxKey || strings.ContainsFunc(trimmed, unicode.IsControl):
		return "", fmt.Errorf("credential %s: %s must hold the key alone, on one line of at most 16 KiB", c.Name, origin)
	default:
		return trimmed, nil
	}
}

func readUpTo(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit))
}

// ReadCredentials reads one credential, a list of them, or a map from their names.
func ReadCredentials(v *document.Value, source egress.Source) (all []Credential) {
	entries := []*document.Value{v}
	switch {
	case v.Kind == document.List:
		entries = v.Items()
	case v.Get("host") == nil && v.Get("name") == nil:
		v.Named(func(name, entry *document.Value) { all = append(all, readCredential(name, entry, source)) })
		return all
	}
	seen := document.Seen{}
	for _, entry := range entries {
		name := cmp.Or(entry.Get("env"), entry.Get("name"))
		if name == nil {
			entry.Is(document.Map)
			entry.Require("name")
		} else if seen.First(name, document.CodeDuplicate) {
			all = append(all, readCredential(name, entry, source))
		}
	}
	return all
}

// readCredential takes the variable from env if that is given; the name is then only a label.
func readCredential(name, v *document.Value, source egress.Source) Credential {
	c := Credential{Tenant: source == egress.Tenant}
	variableTo := func(to *string) func(*document.Value) {
		return func(v *document.Value) { *to = v.Text; CheckVariable(v, v.Text) }
	}
	v.Closed(document.Keys{
		"name": document.WordTo(new(string)), "env": document.WordTo(new(string)),
		"header": func(v *document.Value) {
			if c.Header = v.Text; !madeOf(c.Header, letters+digits+"-_") {
				v.Fail(CodeCredential, v.Name+" is not a header's name", "write the name alone, such as Authorization or x-api-key")
			}
		},
		"prefix": func(v *document.Value) {
			if c.Prefix = v.Text; v.Is(document.Scalar) && strings.ContainsFunc(c.Prefix, unicode.IsControl) {
				v.Fail(CodeCredential, v.Name+" holds a control character", `write it on one line, such as "Bearer "`)
			}
		},
		"host":         func(v *document.Value) { c.Host = readHost(v, source) },
		"base_url_env": variableTo(&c.BaseURLEnv),
		"base_path": func(v *document.Value) {
			if c.BasePath = strings.TrimRight(v.Text, "/"); !strings.HasPrefix(v.Text, "/") || !madeOf(v.Text, letters+digits+"/._~-") {
				v.Fail(CodeCredential, v.Name+" is not a URL's path", "write a path that starts with /, such as /v1")
			}
		},
		"from_env":  variableTo(&c.FromEnv),
		"from_file": document.WordTo(&c.FromFile),
	})
	v.Require("header", "host")
	variableTo(&c.Name)(cmp.Or(v.Get("env"), name))
	if from := cmp.Or(v.Get("from_file"), v.Get("from_env")); from != nil && !c.Tenant {
		from.Fail(CodeCredential, "a plugin cannot say where a key is read from", "remove the line; the operator sets it under credentials in tenant.yaml")
	} else if c.FromEnv != "" && c.FromFile != "" {
		from.Fail(CodeCredential, "the credential has both from_env and from_file", "keep one of the two")
	}
	if strings.EqualFold(c.Header, "Authorization") {
		if v.Get("prefix") == nil {
			c.Prefix = "Bearer"
		}
		// YAML drops the space after an unquoted scheme.
		if madeOf(c.Prefix, letters) {
			c.Prefix += " "
		}
	}
	return c
}

func readHost(v *document.Value, source egress.Source) string {
	if v.Word() == "" {
		return ""
	}
	entry, ok := readEntry(v, source, CodeCredential)
	if ok && strings.ContainsAny(entry.String(), "!*/") {
		v.Fail(CodeCredential, "a key goes to one host", "write host or host:port")
	}
	return entry.String()
}
