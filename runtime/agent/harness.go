package agent

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"oz0/runtime/document"
	"oz0/runtime/egress"
)

// Harness is a coding agent that a plugin declares. Its words and variables may hold {{placeholders}}.
type Harness struct {
	Name        string
	Plugin      *Plugin
	Command     []string
	Egress      []egress.Entry // its own entries and its plugin's
	Env         map[string]string
	Credentials []Credential

	modelArgs        []string // when the agent names a model
	mcpArgs          []string // when the session has tools
	instructionsArgs []string // when it has instructions and the job has arguments
	promptArgs       []string // when it has instructions and the job has none
}

// Site holds what placeholders stand for in one session.
type Site struct {
	Home     string            // the session's HOME
	Program  string            // Installation.Program; empty keeps the command's own first word
	BaseURLs map[string]string // by credential name: http://127.0.0.1:PORT, without BasePath
	MCPURL   string            // empty if the session has no tools
}

func (h *Harness) keys() document.Keys {
	wordsTo := func(to *[]string) func(*document.Value) {
		return func(v *document.Value) {
			for _, item := range v.Words() {
				*to = append(*to, item.Text)
			}
		}
	}
	credentials := func(v *document.Value) { h.Credentials = append(h.Credentials, ReadCredentials(v, egress.Harness)...) }
	return document.Keys{
		"name":        func(v *document.Value) { h.Name = ReadName(v) },
		"description": document.Note,
		"command": func(v *document.Value) {
			// Without a shell in between, the program can be found on the host.
			if h.Command = plainWords(v.Text); h.Command != nil {
				return
			}
			if h.Command = ReadCommand(v); strings.Contains(v.Text, "{{") && len(placeholdersIn(v.Text)) > 0 {
				v.Fail(CodePlaceholder, "a shell would run what the placeholder stands for", "write the command as a list, or pass the value in env")
			}
		},
		"model_args":        wordsTo(&h.modelArgs),
		"mcp_args":          wordsTo(&h.mcpArgs),
		"instructions_args": wordsTo(&h.instructionsArgs),
		"prompt_args":       wordsTo(&h.promptArgs),
		"egress":            func(v *document.Value) { h.Egress = ReadEgress(v, egress.Harness) },
		"env":               func(v *document.Value) { h.Env = ReadEnv(v) },
		"credential":        credentials,
		"credentials":       credentials,
	}
}

// placeholders gives each placeholder's value for one agent in one session.
func (h *Harness) placeholders(d *Definition, site Site) map[string]string {
	name := d.Model
	if _, after, ok := strings.Cut(name, "/"); ok {
		name = after
	}
	values := map[string]string{
		"{{home}}": site.Home, "{{plugin}}": h.Plugin.Dir, "{{mcp_url}}": site.MCPURL,
		"{{model}}": d.Model, "{{model_name}}": name, "{{instructions}}": d.Instructions,
	}
	for _, c := range slices.Backward(h.Credentials) {
		values["{{base_url}}"] = site.BaseURLs[c.Name]
		values["{{base_url."+c.Name+"}}"] = site.BaseURLs[c.Name]
	}
	return values
}

// placeholdersIn leaves alone the braces of other template languages, such as {{.Name}} and {{ name }}.
func placeholdersIn(s string) (found []string) {
	for _, after := range strings.Split(s, "{{")[1:] {
		if name, _, closed := strings.Cut(after, "}}"); closed && madeOf(name, letters+digits+"_.") && name[0] != '.' {
			found = append(found, "{{"+name+"}}")
		}
	}
	return found
}

func (h *Harness) templates() []string {
	return slices.Concat(h.Command, h.modelArgs, h.mcpArgs, h.instructionsArgs, h.promptArgs, slices.Collect(maps.Values(h.Env)))
}

func (h *Harness) checkPlaceholders(at *document.Value) {
	known := h.placeholders(&Definition{}, Site{})
	for _, used := range placeholdersIn(strings.Join(h.templates(), " ")) {
		if _, ok := known[used]; !ok {
			at.Fail(CodePlaceholder, fmt.Sprintf("the harness %s uses the unknown placeholder %.100s", h.Name, used),
				"use one of "+strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		}
	}
}

// expander replaces in one pass, so a placeholder inside the instructions stays text.
func (h *Harness) expander(d *Definition, site Site) *strings.Replacer {
	var pairs []string
	for placeholder, value := range h.placeholders(d, site) {
		pairs = append(pairs, placeholder, value)
	}
	return strings.NewReplacer(pairs...)
}

// Argv is the command that a job with these arguments runs, for a command agent and a harness agent alike.
func (d *Definition) Argv(site Site, args []string) []string {
	h := d.Harness
	if h == nil {
		return slices.Concat(d.Command, args)
	}
	argv := slices.Clone(h.Command)
	if d.Model != "" {
		argv = append(argv, h.modelArgs...)
	}
	if site.MCPURL != "" {
		argv = append(argv, h.mcpArgs...)
	}
	switch {
	case d.Instructions == "":
	case len(args) == 0 && h.promptArgs != nil:
		argv = append(argv, h.promptArgs...)
	default:
		argv = append(argv, h.instructionsArgs...)
	}
	expander := h.expander(d, site)
	for i, word := range argv {
		argv[i] = expander.Replace(word)
	}
	if site.Program != "" {
		argv[0] = site.Program
	}
	return append(argv, args...)
}

// Environ is the harness's variables as sorted NAME=VALUE, or nothing for a command agent.
func (d *Definition) Environ(site Site) (env []string) {
	if d.Harness == nil {
		return nil
	}
	expander := d.Harness.expander(d, site)
	for _, name := range slices.Sorted(maps.Keys(d.Harness.Env)) {
		env = append(env, name+"="+expander.Replace(d.Harness.Env[name]))
	}
	return env
}
