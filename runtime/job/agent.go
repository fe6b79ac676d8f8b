package job

import "oz0/runtime/agent"

// Agent is what a record keeps of a definition, which may change or go once the job has started.
type Agent struct {
	Name      string           `json:"name"`
	Version   string           `json:"version,omitempty"`
	Digest    string           `json:"digest,omitempty"`
	Harness   string           `json:"harness,omitempty"`
	Flow      string           `json:"flow,omitempty"`
	Models    []Model          `json:"models,omitempty"`
	Local     bool             `json:"data_local,omitempty"`
	KeepFor   agent.Period     `json:"keep_for,omitempty"`
	Decides   bool             `json:"decides_about_subject,omitempty"`
	Clearance *agent.Clearance `json:"clearance,omitempty"`
}

// Model is a model that a definition names, and what for.
type Model struct {
	Role string `json:"role"`
	Name string `json:"name"`
}

// Describe returns what a record keeps of def, or nil for a bare command.
func Describe(def *agent.Definition) *Agent {
	if def == nil {
		return nil
	}
	a := &Agent{
		Name: def.Name, Version: def.Version, Digest: def.Digest, Local: def.Local,
		KeepFor: def.KeepFor, Decides: def.DecidesAboutSubject, Clearance: def.Clearance,
	}
	if def.Harness != nil {
		a.Harness = def.Harness.Name
	}
	if def.Flow != nil {
		a.Flow = def.Flow.Name
	}
	add := func(role string, names ...string) {
		for _, name := range names {
			if name != "" {
				a.Models = append(a.Models, Model{role, name})
			}
		}
	}
	add("model", def.Model)
	add("judge", def.Judges...)
	add("reviewer", def.Reviewers...)
	add("candidate", def.BestOf...)
	return a
}
