package agent

import (
	"fmt"
	"path/filepath"
	"slices"

	"oz0/runtime/document"
)

// flow reads a flow's file and returns its agent under the flow's purposes, or nil if there is none.
func (l *loader) flow(f *document.File, plugin *Plugin) *Definition {
	root := f.Root
	flow := &Flow{Path: absolute(f.Path), Digest: f.Digest}
	readTop(root, "a flow", document.Keys{
		"name":    func(v *document.Value) { flow.Name = ReadName(v) },
		"version": document.Note, "description": document.Note,
		"agent":    document.WordTo(&flow.Agent),
		"purposes": func(v *document.Value) { flow.Purposes = readPurposes(v) },
		"trigger":  func(v *document.Value) { flow.Trigger = readTrigger(v) },
	})
	if root.Get("name") == nil {
		flow.Name = nameAfter(root, stem(f.Path))
	}
	if p := flow.Trigger.Purpose; p != "" && !slices.Contains(flow.Purposes, p) {
		root.Get("trigger").Get("purpose").Fail(CodeTriggerPurpose,
			fmt.Sprintf("%.100q is not among the flow's purposes", p), "add it to purposes, or name one of them")
	}
	if root.Get("agent") == nil {
		root.Warn(CodeUnknownAgent, "the flow names no agent, so it cannot be run", "add `agent: NAME`")
	}
	if flow.Agent == "" {
		return nil
	}
	file := l.findAgent(flow, plugin)
	if file == nil {
		root.Get("agent").Fail(CodeUnknownAgent, fmt.Sprintf("there is no agent %.100q", flow.Agent),
			"name an agent of the plugin, or give the path of its file from the flow's directory")
		return nil
	}
	d := l.definition(file)
	if d == nil {
		return nil
	}
	started := *d
	if started.Flow = flow; len(flow.Purposes) > 0 {
		started.Purposes = flow.Purposes
	}
	return &started
}

func readTrigger(v *document.Value) (t Trigger) {
	v.Closed(document.Keys{
		"purpose": document.WordTo(&t.Purpose),
		// Whatever describes the webhook is for the service that receives it.
		"webhook": func(v *document.Value) { t.Webhook = document.Fold(v.Text) != "false" },
		"events": func(v *document.Value) {
			for _, event := range v.Words() {
				t.Events = append(t.Events, event.Text)
			}
		},
	})
	return t
}

// findAgent returns the file of the flow's agent. Files that it only looks into add no findings.
func (l *loader) findAgent(flow *Flow, plugin *Plugin) *document.File {
	dir := filepath.Dir(flow.Path)
	paths := []string{filepath.Join(dir, flow.Agent)}
	byPath := isDefinition(flow.Agent) && isFile(paths[0])
	switch {
	case byPath:
	case plugin != nil:
		paths, _ = definitionsIn(filepath.Join(plugin.Dir, agentsDir))
	default:
		paths = nil
		for _, ext := range extensions {
			paths = append(paths, filepath.Join(dir, flow.Agent+ext))
		}
	}
	for _, path := range paths {
		f, err := l.read(path)
		if err == nil && !isFlow(f) && (byPath || declaredName(f) == flow.Agent) {
			return f
		}
	}
	return nil
}

func declaredName(f *document.File) string {
	if f.Root != nil && f.Root.Get("name") != nil {
		return f.Root.Get("name").Text
	}
	return stem(f.Path)
}

func isFlow(f *document.File) bool {
	has := func(key string) bool { return f.Root != nil && f.Root.Get(key) != nil }
	inFlows := filepath.Base(filepath.Dir(absolute(f.Path))) == flowsDir
	return !has("command") && !has("harness") && (inFlows || has("agent") || has("trigger"))
}
