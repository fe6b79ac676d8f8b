package agent

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"oz0/runtime/document"
)

// CleanProtect returns the clean form of a path to protect, which must lie below the working directory.
func CleanProtect(p string) (string, error) {
	clean := path.Clean(p)
	switch {
	case !filepath.IsLocal(p) || clean == "." || slices.Contains(strings.Split(p, "/"), "..") || p == "~" || strings.HasPrefix(p, "~/"):
		return "", fmt.Errorf("%.200q is not below the working directory: write a relative path without .., such as .idea or Makefile", p)
	case strings.ContainsAny(p, "*?"):
		return "", fmt.Errorf("%.200q is a pattern, which would protect nothing: name each file, or the directory that holds them", p)
	case strings.Contains(p, `\`):
		return "", fmt.Errorf("%.200q has a backslash: separate directories with /", p)
	case strings.TrimSpace(p) != p || strings.Contains(p, "\n") || strings.Contains(p, " - ") || strings.Contains(p, ", "):
		return "", fmt.Errorf("%.200q looks like several paths, or has space around it: write one path for each item, all indented alike", p)
	case strings.HasPrefix(p, "$HOME") || strings.HasPrefix(p, "${") || strings.HasPrefix(p, "$PWD"):
		return "", fmt.Errorf("%.200q starts with a variable, which is not expanded: write a path relative to the working directory", p)
	}
	return clean, nil
}

// CleanUnprotect returns the one of DefaultProtected that p names.
func CleanUnprotect(p string) (string, error) {
	if clean := path.Clean(p); slices.Contains(DefaultProtected, clean) {
		return clean, nil
	}
	return "", fmt.Errorf("%.200q is not protected by default: name one of %s", p, strings.Join(DefaultProtected, ", "))
}

func readSandbox(v *document.Value, harness bool) (s Sandbox) {
	paths := func(to *[]string, code document.Code, clean func(string) (string, error)) func(*document.Value) {
		return func(v *document.Value) {
			for _, item := range v.Words() {
				if p, err := clean(item.Text); err != nil {
					item.Reject(code, err)
				} else {
					*to = append(*to, p)
				}
			}
		}
	}
	v.Closed(document.Keys{
		"protect":   paths(&s.Protect, CodeProtect, CleanProtect),
		"unprotect": paths(&s.Unprotect, CodeUnprotect, CleanUnprotect),
		"ptrace":    func(v *document.Value) { s.Ptrace = v.Bool() },
		"isolation": func(v *document.Value) {
			if s.Isolation = v.Word(); s.Isolation != "" && s.Isolation != IsolationGVisor {
				v.Fail(CodeIsolation, fmt.Sprintf("%.100q is no kind of isolation", s.Isolation), "write gvisor, or remove the line")
			}
			if !harness {
				v.Fail(CodeIsolation, "sandbox.isolation is only for an agent with a harness", "replace command with harness, or remove the line")
			}
		},
	})
	for _, p := range DefaultProtected {
		covers := func(protected string) bool { return strings.HasPrefix(p+"/", protected+"/") }
		if slices.Contains(s.Unprotect, p) && slices.ContainsFunc(s.Protect, covers) {
			v.Get("unprotect").Fail(CodeUnprotect, p+" is both protected and unprotected", "remove it from one of the two lists")
		}
	}
	return s
}
