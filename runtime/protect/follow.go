package protect

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"oz0/tiers"
)

// Link is a symbolic link that a path goes through.
type Link struct{ Path, Target string }

// Follow resolves an absolute path as far as it exists, and returns the links on the way. With an
// error it returns the component that stands in the way.
func Follow(path string) (string, []Link, error) {
	if filepath.IsAbs(path) && linkFree(path) {
		return filepath.Clean(path), nil, nil
	}
	return walk(path)
}

func walk(path string) (string, []Link, error) {
	var passed []Link
	at, rest := "/", strings.Split(path, "/")
	for len(rest) > 0 {
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		if next == at {
			continue
		}
		target, err := os.Readlink(next)
		switch {
		case errors.Is(err, syscall.EINVAL):
			at = next
			continue
		case errors.Is(err, fs.ErrNotExist):
			return tiers.Respell(filepath.Join(next, filepath.Join(rest...))), passed, nil
		case err != nil:
			return at, passed, err
		case len(passed) == 40:
			return next, passed, &fs.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
		}
		passed = append(passed, Link{next, target})
		if filepath.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return tiers.Respell(at), passed, nil
}
