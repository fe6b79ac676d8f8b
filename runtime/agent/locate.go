package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Installation is where a harness lives on the host.
type Installation struct {
	Program string   // absolute
	Mounts  []string // files and directories to mount read-only at the same path
	Path    []string // directories to put first on the session's PATH
}

// Locate finds the harness's program from a PATH value, with the packages and the interpreter that it needs.
func (h *Harness) Locate(searchPath string) (Installation, error) {
	var in Installation
	name := strings.Replace(h.Command[0], "{{plugin}}", ".", 1)
	local := strings.Contains(name, "/") && !filepath.IsAbs(name)
	if local || strings.Contains(strings.Join(h.templates(), " "), "{{plugin}}") {
		in.Mounts = append(in.Mounts, h.Plugin.Dir)
	}
	if local {
		name = filepath.Join(h.Plugin.Dir, name)
	}
	found, program := lookPath(name, searchPath)
	switch {
	case program == "":
		return in, fmt.Errorf("harness %s: the program %s was not found, or is not executable; install it and put its directory on PATH", h.Name, name)
	case local && !within(h.Plugin.Dir, program):
		return in, fmt.Errorf("harness %s: %s leads out of its plugin; keep the program in %s, or name one on PATH", h.Name, h.Command[0], h.Plugin.Dir)
	case local:
		in.Program = found
	default:
		// With the link that it was found by, a terminal in the session can call it by name.
		if in.add(found, program); !isSystem(found) && !within(InstalledTree(program), found) {
			in.Mounts = append(in.Mounts, found)
		}
	}
	if err := in.addInterpreter(program, searchPath); err != nil {
		return in, fmt.Errorf("harness %s: %w", h.Name, err)
	}
	slices.Sort(in.Mounts)
	in.Mounts, in.Path = slices.Compact(in.Mounts), slices.Compact(in.Path)
	return in, nil
}

// lookPath returns a program as found and with links resolved. Relative directories are skipped,
// since a session may have written to them.
func lookPath(name, searchPath string) (found, resolved string) {
	dirs := filepath.SplitList(searchPath)
	if filepath.IsAbs(name) {
		dirs = []string{"/"}
	}
	for _, dir := range dirs {
		if found = filepath.Join(dir, name); filepath.IsAbs(dir) && isProgram(found) {
			resolved, _ = filepath.EvalSymlinks(found)
			return found, resolved
		}
	}
	return "", ""
}

// isSystem reports a path that every session sees already.
func isSystem(path string) bool {
	return strings.HasPrefix(path, "/usr/") || strings.HasPrefix(path, "/bin/")
}

// add makes a program visible. The first one added is the harness's.
func (in *Installation) add(found, program string) {
	if in.Program == "" {
		// A system program may go by the name it is called with, as sh and busybox do.
		if in.Program = program; isSystem(found) && isSystem(program) {
			in.Program = found
		}
	}
	if !isSystem(program) {
		in.Mounts = append(in.Mounts, InstalledTree(program))
	}
}

// InstalledTree returns what belongs to a program's installation.
func InstalledTree(program string) string {
	// npm hoists a package's dependencies, and pnpm links them, anywhere below the outermost node_modules.
	if before, _, ok := strings.Cut(program, "/node_modules/"); ok {
		return before + "/node_modules"
	}
	// A release unpacked as NAME/bin/PROGRAM, with PROGRAM-resources beside bin.
	release := filepath.Dir(filepath.Dir(program))
	if info, err := os.Stat(filepath.Join(release, filepath.Base(program)+"-resources")); err == nil && info.IsDir() {
		return release
	}
	return program
}

// addInterpreter covers a script whose interpreter is outside the system, such as nvm's node.
func (in *Installation) addInterpreter(script, searchPath string) error {
	words, _ := Interpreter(script)
	if len(words) > 1 && filepath.Base(words[0]) == "env" {
		words = slices.DeleteFunc(words[1:], func(word string) bool { return word[0] == '-' || strings.Contains(word, "=") })
	}
	if len(words) == 0 {
		return nil
	}
	found, program := lookPath(words[0], searchPath)
	switch {
	case program == "":
		return fmt.Errorf("%s needs %s, which was not found; install it and put its directory on PATH", script, words[0])
	case isSystem(found) && isSystem(program):
		// These are on every PATH, and would shadow the session's other programs if they came first.
		if dir := filepath.Dir(found); dir != "/usr/bin" && dir != "/bin" {
			in.Path = append(in.Path, dir)
		}
	case filepath.IsAbs(words[0]):
		in.Mounts = append(in.Mounts, found)
	default:
		in.add(found, program)
		in.Path = append(in.Path, filepath.Dir(program))
	}
	return nil
}
