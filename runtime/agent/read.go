package agent

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"oz0/runtime/document"
	"oz0/runtime/egress"
)

const localModel = "local/"

// agent reads one agent's file, whose root is not nil.
func (l *loader) agent(f *document.File, plugin *Plugin) *Definition {
	root := f.Root
	d := &Definition{Path: absolute(f.Path), Digest: f.Digest, Instructions: f.Body, Plugin: plugin}
	var models []*document.Value
	modelsTo := func(to *[]string) func(*document.Value) {
		return func(v *document.Value) {
			for _, model := range readModels(v) {
				*to, models = append(*to, model.Text), append(models, model)
			}
		}
	}
	readTop(root, "an agent", document.Keys{
		"name":        func(v *document.Value) { d.Name = ReadName(v) },
		"version":     document.WordTo(&d.Version),
		"description": func(v *document.Value) { document.Note(v); d.Description = v.Text },
		"instructions": func(v *document.Value) {
			d.Instructions = strings.TrimSpace(v.Word() + "\n\n" + f.Body)
		},
		"command": func(v *document.Value) { d.Command = ReadCommand(v) },
		"harness": func(v *document.Value) { d.Harness = l.harness(v, plugin) },
		"verify":  d.readVerify,
		"model": func(v *document.Value) {
			if d.Model = v.Word(); d.Model != "" {
				models = append(models, v)
			}
		},
		"judges":    modelsTo(&d.Judges),
		"reviewers": modelsTo(&d.Reviewers),
		"best_of":   modelsTo(&d.BestOf),
		"data": func(v *document.Value) {
			if d.Local = v.Word() == "local"; !d.Local && v.Text != "" {
				v.Fail(CodeData, fmt.Sprintf("data is %.100q", v.Text), "write local, or remove the line")
			}
		},
		"egress":                func(v *document.Value) { d.egress = ReadEgress(v, egress.Agent) },
		"sandbox":               func(v *document.Value) { d.Sandbox = readSandbox(v, root.Get("harness") != nil) },
		"clearance":             func(v *document.Value) { d.Clearance = l.vocabulary.ReadClearance(v) },
		"keep_for":              func(v *document.Value) { d.KeepFor = ReadPeriod(v) },
		"purposes":              func(v *document.Value) { d.Purposes = readPurposes(v) },
		"decides_about_subject": func(v *document.Value) { d.DecidesAboutSubject = v.Bool() },
	})
	if root.Get("name") == nil {
		d.Name = nameAfter(root, stem(f.Path))
	}
	switch command, harness := root.Field("command").Key, root.Get("harness"); {
	case command != nil && harness != nil:
		command.Fail(CodeCommand, "the agent has both a harness and a command", "keep one of the two")
	case command == nil && harness == nil:
		root.Fail(CodeCommand, "the agent has nothing to run", "add harness, such as claude-code or codex, or command")
	}
	if d.Local {
		d.checkLocal(root, models)
	}
	d.inheritEgress()
	return d
}

func stem(path string) string { return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) }

// nameAfter stands in for a missing name. Records and the tenant's overrides go by name, hence the warning.
func nameAfter(root *document.Value, fallback string) string {
	if CheckName(fallback) != nil {
		root.Require("name")
	} else {
		root.Warn(CodeName, "there is no name, so "+fallback+" is used", "add `name: "+fallback+"`")
	}
	return fallback
}

// readModels returns the models named in judges, reviewers or best_of. A count names none: it repeats the agent's own.
func readModels(v *document.Value) (models []*document.Value) {
	add := func(v *document.Value) { models = append(models, readModels(v)...) }
	switch v.Kind {
	case document.List:
		for _, item := range v.Items() {
			add(item)
		}
	case document.Map:
		// The map is closed so that no model hides from data: local under another key.
		note := document.Note
		v.Closed(document.Keys{
			"model": add, "models": add, "candidates": add, "n": checkCount, "count": checkCount,
			"name": note, "description": note, "instructions": note, "prompt": note, "rubric": note,
		})
	default:
		if _, err := strconv.ParseFloat(v.Word(), 64); err == nil {
			checkCount(v)
		} else if v.Text != "" {
			models = append(models, v)
		}
	}
	return models
}

func checkCount(v *document.Value) {
	if n, err := strconv.Atoi(v.Text); err != nil || n < 1 {
		v.Fail(CodeModel, v.Name+" is not a count", "write a whole number from 1 up, or a list of models")
	}
}

func (d *Definition) checkLocal(root *document.Value, models []*document.Value) {
	for _, model := range models {
		if name, ok := strings.CutPrefix(model.Text, localModel); !ok || name == "" || strings.ContainsAny(name, ", \t\n") {
			model.Fail(CodeLocalModel, fmt.Sprintf("%s names %.100q, but data: local keeps the data on the node", model.Name, model.Text),
				"name one local/<model>, or remove data: local")
		}
	}
	if d.Harness != nil && root.Get("model") == nil {
		root.Get("data").Warn(CodeLocalModel, "no model is named, and data: local closes the hosts of the harness's default", "add `model: local/<model>`")
	}
}

func (d *Definition) inheritEgress() {
	// The agent's plugin may be the harness's too. Its list then counts as the harness's.
	shared := d.Harness != nil && d.Harness.Plugin == d.Plugin
	if d.Plugin != nil && !shared {
		d.egress = append(d.egress, d.Plugin.Egress...)
	}
	if d.Harness != nil {
		d.egress = append(d.egress, slices.DeleteFunc(slices.Clone(d.Harness.Egress), func(e egress.Entry) bool {
			return d.Local && !e.Denies()
		})...)
	}
}
