package session

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"oz0/oci"
	"oz0/runtime/protect"
)

// view is the part of the host's files that a session sees. Its paths are free of links.
type view struct {
	workdir, home, dataDir     string
	system, readable, writable []string
	hidden                     []string       // though they lie in one of the above
	links                      []protect.Link // so that a path also works as the caller spelt it
	detours                    []detour
	sockets                    bool // a socket is granted
}

// detour is a link on the way to a granted path.
type detour struct{ link, end string }

func newView(dataDir, workdir string, read, write []string) (*view, error) {
	v := &view{dataDir: dataDir}
	homes := homeDirs()
	if len(homes) > 0 {
		v.home = homes[0]
	}
	var info fs.FileInfo
	var err error
	if v.workdir, info, err = v.resolve(workdir); err != nil {
		return nil, fmt.Errorf("the working directory: %w", err)
	}
	switch {
	case !info.IsDir():
		return nil, fmt.Errorf("the working directory %s is not a directory", workdir)
	case slices.ContainsFunc(homes, func(home string) bool { return oci.Within(home, v.workdir) }):
		return nil, fmt.Errorf("the working directory %s is, or holds, your home directory; go to a project's directory, or pass --workdir", v.workdir)
	case oci.Within(v.workdir, dataDir):
		return nil, fmt.Errorf("the working directory %s is in the node's data directory; use a path outside it", v.workdir)
	case isSystem(v.workdir):
		return nil, fmt.Errorf("the working directory %s is a system directory; go to a project's directory, or pass --workdir", v.workdir)
	}
	for _, dir := range systemDirs {
		if path, _, err := v.resolve(dir); err == nil && !covers(v.system, path) {
			v.system = append(v.system, path)
		}
	}
	for _, path := range write {
		if err := v.grant(path, oci.Writable); err != nil {
			return nil, err
		}
	}
	for _, path := range read {
		if err := v.grant(path, oci.ReadOnly); err != nil {
			return nil, err
		}
	}
	granted := slices.Concat([]string{v.workdir}, v.readable, v.writable)
	// An earlier session could have aimed such a link at anything.
	for _, d := range v.detours {
		if writable := append([]string{v.workdir}, v.writable...); covers(writable, d.link) && !covers(writable, d.end) {
			return nil, fmt.Errorf("%s is a symbolic link that a session can change, and it leads to %s; if you mean that path, name it instead", d.link, d.end)
		}
	}
	private := append([]string{dataDir}, homes...)
	if usual, err := canonical(filepath.Join(v.home, ".local/share/orchestrator-zero-node")); err == nil {
		private = append(private, usual)
	}
	for _, dir := range private {
		// A service account's home may be a system directory.
		if (covers(granted, dir) || covers(v.system, dir)) && !slices.Contains(granted, dir) && !slices.Contains(v.hidden, dir) && !isSystem(dir) {
			v.hidden = append(v.hidden, dir)
		}
	}
	return v, nil
}

func isSystem(dir string) bool {
	return slices.Contains(systemDirs, strings.TrimPrefix(dir, "/private")) || dir == "/usr/bin" || dir == "/usr/sbin"
}

// homeDirs returns $HOME and the account's own home, which differ under sudo.
func homeDirs() []string {
	candidates := []string{os.Getenv("HOME")}
	if u, err := user.Current(); err == nil {
		candidates = append(candidates, u.HomeDir)
	}
	var homes []string
	for _, dir := range slices.Compact(candidates) {
		if path, err := canonical(dir); err == nil && filepath.IsAbs(dir) {
			homes = append(homes, path)
		}
	}
	return homes
}

func covers(dirs []string, path string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return oci.Within(path, dir) })
}

// resolve checks that a path may be granted, and notes the links that lead to it.
func (v *view) resolve(spelt string) (string, fs.FileInfo, error) {
	if spelt == "" {
		return "", nil, errors.New("the path is empty")
	}
	abs, err := filepath.Abs(spelt)
	if err != nil {
		return "", nil, err
	}
	path, links, err := protect.Follow(abs)
	if err != nil {
		return "", nil, err
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil, fmt.Errorf("%s does not exist; create it first", path)
	case err != nil:
		return "", nil, err
	case !utf8.ValidString(path):
		return "", nil, fmt.Errorf("%q is not UTF-8, which a bundle cannot hold; rename it", path)
	case path == "/":
		return "", nil, errors.New("/ would open the whole machine to the session; name a directory below it")
	case oci.Within(path, v.dataDir) && !oci.Within(path, filepath.Join(v.dataDir, "plugins")):
		return "", nil, fmt.Errorf("%s is in the node's data directory, which no session may see; use a path outside it", path)
	case covers([]string{"/proc", "/dev", ownRoot}, path) && !oci.Within(path, "/dev/shm"):
		return "", nil, fmt.Errorf("%s cannot be granted, as the session has its own", path)
	}
	v.links = append(v.links, links...)
	for _, link := range links {
		v.detours = append(v.detours, detour{link.Path, path})
	}
	return path, info, nil
}

func (v *view) grant(spelt string, access oci.Access) error {
	path, info, err := v.resolve(spelt)
	switch {
	case err != nil && access == oci.Writable:
		return fmt.Errorf("cannot grant writing: %w", err)
	case err != nil:
		return fmt.Errorf("cannot grant reading: %w", err)
	case access == oci.Writable && oci.Within(path, v.dataDir):
		return fmt.Errorf("cannot grant writing: %s is in the node's data directory; use a path outside it", path)
	case access == oci.Writable:
		v.writable = append(v.writable, path)
	case !slices.Contains(v.system, path):
		v.readable = append(v.readable, path)
	}
	v.sockets = v.sockets || info.Mode().Type() == fs.ModeSocket
	return nil
}

// nearestMount returns the mount that decides what is at path, or the zero Mount.
func nearestMount(mounts []oci.Mount, path string) (under oci.Mount) {
	for _, m := range mounts {
		if oci.Within(path, m.Path) && len(m.Path) >= len(under.Path) {
			under = m
		}
	}
	return under
}

// shows reports whether a session can see path.
func (v *view) shows(path string) bool { return nearestMount(v.mounts(), path).Access != oci.Hidden }

// mounts lists the view so that, of two mounts at one path, the right one is the later.
func (v *view) mounts() []oci.Mount {
	var mounts []oci.Mount
	add := func(access oci.Access, paths ...string) {
		for _, path := range paths {
			mounts = append(mounts, oci.Mount{Path: path, Access: access})
		}
	}
	add(oci.ReadOnly, v.system...)
	add(oci.ReadOnly, v.readable...)
	add(oci.Writable, v.workdir)
	add(oci.Writable, v.writable...)
	add(oci.Hidden, v.hidden...)
	return mounts
}
