// Package protect keeps a session from changing the files that programs on the host will later obey,
// such as git's hooks and an editor's tasks.
//
// Resolve works out which paths those are. Hold puts stand-ins where they are absent, so that each can
// be a mount point, and watches for the host replacing one.
package protect

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"oz0/runtime/agent"
)

// Request says what a session may write and what it asked to have protected. Absolute paths are free of links.
type Request struct {
	Workdir            string
	Writable           []string // the other writable paths
	ReadOnly           []string // paths granted for reading, which stay so inside a writable one
	Hidden             []string // directories that are covered, and must stay where they are
	Protect, Unprotect []string // relative to Workdir
	Home               string   // for git's global configuration
}

// Role is what an entry's mount is for.
type Role int

// The roles.
const (
	// Sealed is read-only, with all below it.
	Sealed Role = iota
	// Pinned is writable, but as a mount point it cannot be renamed or removed.
	Pinned
)

// Entry is one path that has to be a mount point.
type Entry struct {
	Path string
	Role Role
	// Blank marks a stand-in that is a socket, for an empty file to be mounted over it. Tools that
	// copy a tree then find a file, while git goes by the directory's entry and still passes over it.
	Blank bool
	form  form
	// spared entries get no mount in a live session, which is ended if it changes one.
	spared bool
}

// Plan is the protection of one session.
type Plan struct {
	// Entries is sorted, so a path follows its ancestors.
	Entries []Entry
	// Granted holds git directories outside the working directory that the session needs to write.
	Granted []string
	// Above is the top of the repository in whose subdirectory the session works, if it does.
	Above string

	request        Request
	entries        map[string]Entry
	gitDirs        map[string]bool
	configs        map[string][]setting // git's, by resolved path
	reopened       []string             // writable directories inside sealed ones
	submodulesSeen int
	sparing        bool // new entries are spared
	scanned        int
}

// LayoutError says that a path cannot be protected as things lie.
type LayoutError struct{ Path, Cause, Fix string }

func (e *LayoutError) Error() string {
	return fmt.Sprintf("cannot protect %s: %s; %s", e.Path, e.Cause, e.Fix)
}

// maxScanned bounds the search for links inside protected directories.
const maxScanned = 100_000

// Resolve works out the plan. It changes nothing.
func Resolve(request Request) (*Plan, error) {
	p := &Plan{request: request, entries: map[string]Entry{}, gitDirs: map[string]bool{}, configs: map[string][]setting{}}
	for _, name := range request.Unprotect {
		if _, err := agent.CleanUnprotect(name); err != nil {
			return nil, fmt.Errorf("cannot unprotect: %w", err)
		}
	}
	if err := p.repositories(); err != nil {
		return nil, err
	}
	for _, name := range agent.DefaultProtected {
		if strings.HasPrefix(name, ".git/") || !p.wants(name) {
			continue
		}
		if err := p.protect(filepath.Join(request.Workdir, name), formFor(name)); err != nil {
			return nil, err
		}
	}
	for _, name := range request.Protect {
		name, err := agent.CleanProtect(name)
		if err != nil {
			return nil, fmt.Errorf("cannot protect: %w", err)
		}
		if err := p.protect(filepath.Join(request.Workdir, name), formFor(name)); err != nil {
			return nil, err
		}
	}
	for _, path := range request.ReadOnly {
		if !p.isRoot(path) {
			if _, err := p.seal(path, socket); err != nil {
				return nil, err
			}
		}
	}
	for _, path := range slices.Concat(request.Hidden, request.Writable, p.Granted, []string{request.Workdir}) {
		p.pinAncestors(path)
	}
	return p, p.finish()
}

func (p *Plan) wants(name string) bool {
	return !slices.ContainsFunc(p.request.Unprotect, func(u string) bool { return filepath.Clean(u) == name })
}

// writable reports whether the session could write path, given what is sealed so far. The nearest
// grant, seal or cover above it decides.
func (p *Plan) writable(path string) bool {
	for at := path; at != "/" && at != "."; at = filepath.Dir(at) {
		if e, ok := p.entries[at]; ok && e.Role == Sealed || slices.Contains(p.request.Hidden, at) {
			return false
		}
		if p.isRoot(at) {
			return true
		}
	}
	return false
}

func (p *Plan) isRoot(path string) bool {
	return path == p.request.Workdir || slices.Contains(p.request.Writable, path) || slices.Contains(p.Granted, path) || slices.Contains(p.reopened, path)
}

// protect seals path, and whatever else would serve to change what is read through it.
func (p *Plan) protect(path string, absent form) error {
	sealed, err := p.seal(path, absent)
	if err != nil || sealed == "" {
		return err
	}
	return filepath.WalkDir(sealed, func(at string, d fs.DirEntry, err error) error {
		if p.scanned++; p.scanned > maxScanned {
			return &LayoutError{sealed, fmt.Sprintf("the protected directories hold over %d files", maxScanned), "protect less, or grant it with --read, which does not look for links"}
		}
		switch {
		case err != nil: // absent, or as unreadable to the host's tools as to us
			return nil
		case d.IsDir() && strings.HasSuffix(at, "/.claude/worktrees"):
			return fs.SkipDir // whole checkouts, which configure nothing here
		case d.Type() == fs.ModeSymlink:
			return p.protect(at, socket)
		case d.Type().IsRegular():
			if info, err := d.Info(); err == nil && links(info) > 1 {
				return &LayoutError{at, "it has another hard link, through which it could be written", "replace it with a copy, or unprotect it"}
			}
		}
		return nil
	})
}

func links(info fs.FileInfo) uint64 { return uint64(info.Sys().(*syscall.Stat_t).Nlink) } //nolint:unconvert // narrower on darwin

// seal makes what path leads to read-only, and returns that if it was writable until now.
func (p *Plan) seal(path string, absent form) (string, error) {
	target, passed, err := Follow(path)
	if errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP) || errors.Is(err, fs.ErrPermission) {
		err = nil // then the obstacle itself is sealed
	}
	if err != nil {
		return "", err
	}
	for _, link := range passed {
		if p.writable(filepath.Dir(link.Path)) {
			return "", &LayoutError{link.Path, "it is a symbolic link, which the session could replace", "put the real file or directory there, or unprotect it"}
		}
	}
	if !p.writable(target) {
		return "", nil
	}
	if target == p.request.Workdir {
		return "", &LayoutError{path, "it leads to the working directory itself", "point it at a directory of its own, or unprotect it"}
	}
	p.entries[target] = Entry{Path: target, Role: Sealed, form: absent, spared: p.sparing}
	p.pinAncestors(target)
	return target, nil
}

// pinAncestors stops path from being moved out of the way with one of the directories above it.
func (p *Plan) pinAncestors(path string) {
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		if e, ok := p.entries[dir]; (!ok || e.spared) && p.writable(filepath.Dir(dir)) && p.writable(dir) {
			p.entries[dir] = Entry{Path: dir, Role: Pinned, form: bareDir, spared: p.sparing}
		}
	}
}

// finish drops what a later seal made needless, and sorts the rest.
func (p *Plan) finish() error {
	for _, root := range p.request.Writable {
		if !p.writable(root) {
			return &LayoutError{root, "it is granted for writing too", "unprotect it, or drop the grant"}
		}
	}
	for _, dir := range p.reopened {
		if _, ok := p.entries[dir]; !ok {
			p.entries[dir] = Entry{Path: dir, Role: Pinned, form: bareDir}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(p.entries)) {
		if p.writable(filepath.Dir(path)) || p.isRoot(path) {
			p.Entries = append(p.Entries, p.entries[path])
		}
	}
	return nil
}

// LostError says that a path stopped being protected while its session ran.
type LostError struct{ Path, Cause string }

func (e *LostError) Error() string {
	return fmt.Sprintf("%s is no longer protected: %s", e.Path, e.Cause)
}
