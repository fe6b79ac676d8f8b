package document

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"oz0/runtime/text"
)

// Code names a rule. Codes are stable: docs/agents.md lists them.
type Code string

// The rules that hold for every file.
const (
	CodeSyntax     Code = "OZ-D001"
	CodeDuplicate  Code = "OZ-D002"
	CodeUnquoted   Code = "OZ-D003"
	CodeType       Code = "OZ-D004"
	CodeUnknownKey Code = "OZ-D005"
	CodeTooLarge   Code = "OZ-D006"
	CodeMissing    Code = "OZ-D007"
)

// Severity says whether a finding refuses the file.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Finding is one problem in a file. Lines and columns count from 1.
type Finding struct {
	Severity Severity `json:"severity"`
	Code     Code     `json:"code"`
	File     string   `json:"file"`
	Line     int      `json:"line"`
	Column   int      `json:"column"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix"`
}

// String is one line that is safe to print, in the form that editors and CI systems link to.
func (f Finding) String() string {
	return text.Line(fmt.Sprintf("%s:%d:%d: %s %s: %s; fix: %s", f.File, f.Line, f.Column, f.Severity, f.Code, f.Message, f.Fix))
}

// Findings is a list of findings. As an error it is the reason why a file was refused.
type Findings []Finding

// Sorted orders the findings by position, without repeats.
func (fs Findings) Sorted() Findings {
	return slices.Compact(slices.SortedFunc(slices.Values(fs), func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line, a.Column-b.Column, cmp.Compare(a.Message, b.Message))
	}))
}

// Only returns the findings of one severity.
func (fs Findings) Only(s Severity) Findings {
	return slices.DeleteFunc(slices.Clone(fs), func(f Finding) bool { return f.Severity != s })
}

// Err returns the errors among the findings, or nil if there are only warnings.
func (fs Findings) Err() error {
	if errs := fs.Only(Error); len(errs) > 0 {
		return errs.Sorted()
	}
	return nil
}

func (fs Findings) Error() string {
	const shown = 50
	var lines []string
	for _, f := range fs[:min(len(fs), shown)] {
		lines = append(lines, f.String())
	}
	if len(fs) > shown {
		lines = append(lines, fmt.Sprintf("and %d more", len(fs)-shown))
	}
	return strings.Join(lines, "\n")
}
