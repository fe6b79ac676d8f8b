package protect

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxVisited = 2000    // directories that Unreviewed looks into
	maxIndex   = 1 << 28 // bytes
	maxListed  = 20
)

// Unreviewed lists the hooks and command-running settings that have changed since a time, in the
// repositories and worktrees that are not protected. It looks where git on the host would go by
// itself, which is wherever the index names a repository, and in the directories that changed.
func (p *Plan) Unreviewed(since time.Time) []string {
	since = since.Add(-20 * time.Millisecond) // file times come from a coarse clock
	changed := func(path string) bool {
		var stat unix.Stat_t
		return unix.Lstat(path, &stat) == nil && time.Unix(stat.Ctim.Unix()).After(since)
	}
	var found []string
	for _, gitDir := range p.otherGitDirs(changed) {
		r := locate("", gitDir)
		configs := []string{r.gitDir + "/config.worktree"}
		if !p.gitDirs[r.common] && r.common != locate("", gitDirOf(p.request.Workdir)).common {
			configs = append(configs, r.common+"/config")
			scripts, _ := os.ReadDir(r.common + "/hooks")
			for _, script := range scripts {
				if path := r.common + "/hooks/" + script.Name(); !strings.HasSuffix(path, ".sample") && changed(path) {
					found = append(found, path)
				}
			}
		}
		for _, path := range configs {
			if settings, err := readConfig(path); changed(path) && (err != nil || slices.ContainsFunc(settings, setting.mayRun)) {
				found = append(found, path)
			}
		}
	}
	slices.Sort(found)
	found = slices.Compact(found)
	return found[:min(len(found), maxListed)]
}

func (p *Plan) otherGitDirs(changed func(path string) bool) []string {
	workdir := p.request.Workdir
	own := locate(workdir, gitDirOf(workdir))
	var dirs []string
	if index := own.gitDir + "/index"; changed(index) {
		for _, name := range gitlinks(index) {
			dirs = append(dirs, gitDirOf(filepath.Join(workdir, name)))
		}
	}
	if worktrees := own.common + "/worktrees"; p.writable(worktrees) {
		for _, e := range list(worktrees) {
			dirs = append(dirs, worktrees+"/"+e.Name())
		}
	}
	for queue, visited := []string{workdir}, 0; len(queue) > 0 && visited < maxVisited; queue = queue[1:] {
		for _, e := range list(queue[0]) {
			switch path := filepath.Join(queue[0], e.Name()); {
			case e.Name() == ".git":
				dirs = append(dirs, gitDirOf(queue[0]))
			case e.Name() == "HEAD" && isGitDir(queue[0]): // git takes it for a bare repository
				dirs = append(dirs, queue[0])
			case e.IsDir() && e.Name() != "node_modules":
				if visited++; changed(path) {
					queue = append(queue, path)
				}
			}
		}
	}
	return slices.DeleteFunc(dirs, func(dir string) bool { dir = resolved(dir); return dir == own.gitDir || p.gitDirs[dir] })
}

// list returns a directory's first entries, so that a huge one costs no more than a small one.
func list(path string) []os.DirEntry {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	defer dir.Close()
	entries, _ := dir.ReadDir(256)
	return entries
}

func gitDirOf(checkout string) string {
	if dir := pointer(checkout+"/.git", "gitdir: "); dir != "" {
		return dir
	}
	return checkout + "/.git"
}

// gitlinks returns the paths that an index records as repositories.
func gitlinks(index string) []string {
	info, err := os.Lstat(index)
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxIndex {
		return nil
	}
	data, _ := os.ReadFile(index)
	for _, hashSize := range []int{20, 32} {
		if names, ok := parseIndex(data, hashSize); ok {
			return names
		}
	}
	return nil
}

// parseIndex reads versions 2 to 4 of the format in git's gitformat-index(5).
func parseIndex(data []byte, hashSize int) (gitlinks []string, ok bool) {
	if len(data) < 12 || string(data[:4]) != "DIRC" {
		return nil, false
	}
	version, count, rest := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:]), data[12:]
	var name []byte
	for range count {
		start := 40 + hashSize + 2
		if len(rest) < start+4 {
			return nil, false
		}
		flags := int(binary.BigEndian.Uint16(rest[start-2:]))
		if flags&0x4000 != 0 {
			start += 2
		}
		dropped := len(name)
		if version == 4 { // a name gives how much of the last one to drop
			for dropped = int(rest[start] & 0x7f); rest[start]&0x80 != 0 && dropped <= len(name) && start+2 < len(rest); {
				start++
				dropped = (dropped+1)<<7 | int(rest[start]&0x7f)
			}
			start++
		}
		length := bytes.IndexByte(rest[start:], 0)
		if length < 0 || dropped > len(name) {
			return nil, false
		}
		if name = append(name[:len(name)-dropped], rest[start:start+length]...); min(len(name), 0xfff) != flags&0xfff {
			return nil, false
		}
		if binary.BigEndian.Uint32(rest[24:]) == 0o160000 && filepath.IsLocal(string(name)) && len(gitlinks) < maxVisited {
			gitlinks = append(gitlinks, string(name))
		}
		size := start + length + 1
		if version != 4 {
			size = (size + 7) &^ 7
		}
		rest = rest[min(size, len(rest)):]
	}
	return gitlinks, true
}
