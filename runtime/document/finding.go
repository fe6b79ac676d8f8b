// Package document reads YAML, JSON and Markdown front matter into values that know their position.
package document

// Finding is one problem in a file.
type Finding struct {
	Code    string `json:"code"`
	File    string `json:"file"`
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Message string `json:"message"`
	Fix     string `json:"fix"`
}
