package node

import (
	"net/url"
	"slices"

	"oz0/runtime/agent"
	"oz0/runtime/document"
)

// MCPServer is a tool server that the node runs (Command) or calls (URL).
type MCPServer struct {
	Name    string
	Command []string
	URL     string
	Env     map[string]string
	Label   *Label // of tools that Tools does not list; nil leaves them unlabelled
	Tools   map[string]Label
}

// Label marks a tool's results.
type Label struct {
	Level        string
	Compartments []string
}

func readServers(v *document.Value, vocabulary agent.Vocabulary) (servers []MCPServer) {
	if inner := v.Get("servers"); inner != nil && len(v.Fields()) == 1 && inner.Get("command") == nil && inner.Get("url") == nil {
		v = inner
	}
	v.Named(func(name, entry *document.Value) {
		servers = append(servers, readServer(agent.ReadName(name), entry, vocabulary))
	})
	return servers
}

func readServer(name string, v *document.Value, vocabulary agent.Vocabulary) MCPServer {
	s := MCPServer{Name: name}
	var args []string
	v.Closed(document.Keys{
		"name":    document.WordTo(new(string)),
		"command": func(v *document.Value) { s.Command = agent.ReadCommand(v) },
		"args": func(v *document.Value) {
			for _, item := range v.Words() {
				args = append(args, item.Text)
			}
		},
		"url": func(v *document.Value) {
			s.URL = v.Text
			if u, err := url.Parse(s.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
				v.Fail(CodeServer, v.Name+" is not a URL", "write it as https://host/path")
			}
		},
		"env":   func(v *document.Value) { s.Env = agent.ReadEnv(v) },
		"label": func(v *document.Value) { s.Label = new(readLabel(v, vocabulary)) },
		"tools": func(v *document.Value) {
			s.Tools = map[string]Label{}
			for _, f := range v.Fields() {
				s.Tools[f.Key.Word()] = readLabel(f.Value, vocabulary)
			}
		},
	})
	if remote := v.Get("url") != nil; v.Kind == document.Map && (remote == (v.Get("command") != nil) || remote && args != nil) {
		v.Fail(CodeServer, "the server "+name+" takes either a command or a url", "give it exactly one of the two")
	}
	s.Command = append(s.Command, args...)
	return s
}

// readLabel reads a level alone, or a map with compartments too.
func readLabel(v *document.Value, vocabulary agent.Vocabulary) Label {
	if v.Kind == document.Scalar {
		return Label{Level: vocabulary.ReadLevel(v)}
	}
	label := Label(*vocabulary.ReadClearance(v))
	if slices.Contains(label.Compartments, agent.EveryCompartment) {
		v.Get("compartments").Fail(agent.CodeClearance, "* belongs in a clearance, not in a label", "name the label's compartments")
	}
	return label
}
