package tiers

import (
	"os"
	"path/filepath"
	"slices"

	"oz0/oci"
)

// LookPath finds a program on PATH, passing over any that a session could have written or could redirect.
func (h Host) LookPath(name string) (string, bool) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path := filepath.Join(dir, name)
		if !filepath.IsAbs(dir) {
			continue
		}
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
			continue
		}
		resolvedDir, dirErr := filepath.EvalSymlinks(dir)
		resolved, err := filepath.EvalSymlinks(path)
		if dirErr == nil && err == nil && !slices.ContainsFunc([]string{path, resolvedDir, resolved}, h.writable) {
			return resolved, true
		}
	}
	return "", false
}

func (h Host) writable(path string) bool {
	return oci.Within(path, filepath.Join(h.DataDir, "jobs")) || oci.Within(path, filepath.Join(h.DataDir, "run")) ||
		slices.ContainsFunc(h.Writable, func(dir string) bool { return oci.Within(path, dir) })
}
