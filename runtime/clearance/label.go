package clearance

import (
	"bytes"
	"cmp"
	"encoding/json"

	"oz0/runtime/node"
)

// LabelKey is where, in the _meta of a result or of its content, a server raises the label.
const LabelKey = "ai.oz0/label"

// toolLabel returns the tenant's label for a tool: the zero Label, which is unknown, if it gave none.
func toolLabel(server node.MCPServer, tool string) node.Label {
	if label, ok := server.Tools[tool]; ok {
		return label
	}
	return *cmp.Or(server.Label, &node.Label{})
}

// resultLabels returns the tool's label and every label in an encoded result.
// They all have to be cleared, which is why a result can raise its label and never lower it.
func resultLabels(tool node.Label, result []byte) []node.Label {
	type labelled struct {
		Meta map[string]json.RawMessage `json:"_meta"`
	}
	var parsed struct {
		labelled
		Content []struct {
			labelled
			Resource labelled `json:"resource"`
		} `json:"content"`
	}
	labels := []node.Label{tool}
	if json.Unmarshal(result, &parsed) != nil {
		return append(labels, node.Label{})
	}
	places := []labelled{parsed.labelled}
	for _, item := range parsed.Content {
		places = append(places, item.labelled, item.Resource)
	}
	for _, place := range places {
		if raw, ok := place.Meta[LabelKey]; ok {
			labels = append(labels, parseLabel(raw, tool.Level))
		}
	}
	return labels
}

// parseLabel reads a label that may leave its level out. What it cannot read in full is unknown.
func parseLabel(raw []byte, level string) node.Label {
	var label struct {
		Level        string   `json:"level"`
		Compartments []string `json:"compartments"`
	}
	dec := json.NewDecoder(bytes.NewReader(raw))
	dec.DisallowUnknownFields()
	if dec.Decode(&label) != nil || label.Level == "" && len(label.Compartments) == 0 {
		return node.Label{}
	}
	return node.Label{Level: cmp.Or(label.Level, level), Compartments: label.Compartments}
}
