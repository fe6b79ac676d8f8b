// Package node reads the operator's files in the data directory: tenant.yaml and node.yaml.
package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"oz0/runtime/document"
)

const (
	tenantFile   = "tenant.yaml"
	settingsFile = "node.yaml"
)

// The rules that only these two files have. Codes are stable: docs/settings.md lists them.
const (
	CodeVersion document.Code = "OZ-N001"
	CodeLimit   document.Code = "OZ-N002"
	CodePath    document.Code = "OZ-N003"
	CodeServer  document.Code = "OZ-N004"
)

// open returns a file with no root and no findings for one that is absent.
func open(dataDir, name string) (*document.File, error) {
	path := filepath.Join(dataDir, name)
	f, err := document.Read(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	// Defaults in place of denials or limits that the operator did write would fail open.
	if target, err := os.Readlink(path); err == nil {
		return nil, fmt.Errorf("%s links to %s, which does not exist: restore it, or remove the link", path, target)
	}
	misnamed := strings.TrimSuffix(path, ".yaml") + ".yml"
	if _, err := os.Lstat(misnamed); err == nil {
		return nil, fmt.Errorf("%s is not read: rename it to %s", misnamed, name)
	}
	return &document.File{Path: path}, nil
}

func readTop(f *document.File, keys document.Keys) {
	if f.Root == nil {
		return
	}
	keys["version"] = func(v *document.Value) {
		if v.Text != "1" {
			v.Fail(CodeVersion, fmt.Sprintf("this program reads version 1 of the file, not %.20q", v.Text), "write `version: 1`, or upgrade the program")
		}
	}
	f.Root.Closed(keys)
}

// hostPath expands ~/ and refuses a relative path, whose meaning would change with the current directory.
func hostPath(at *document.Value, path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		path = filepath.Join(home, path[2:])
	}
	if !filepath.IsAbs(path) {
		at.Fail(CodePath, fmt.Sprintf("%s: %.200q is not an absolute path", at.Name, path), "start it with / or, with HOME set, ~/")
	}
	return filepath.Clean(path)
}
