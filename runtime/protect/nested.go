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

// Unreviewed lists the hooks and command-running settings of unprotected repositories below the
// working directory that have changed since a time. It looks where git on the host would go by
// itself, which is wherever the index names a repository, and in the directories that changed.
func (p *Plan) Unreviewed(since time.Time) []string {
	since = since.Add(-20 * time.Millisecond) // file times come from a coarse clock
	changed := func(path string) bool {
		var stat unix.Stat_t
		return unix.Lstat(path, &stat) == nil && time.Unix(stat.Ctim.Unix()).After(since)
	}
	workdir := p.request.Workdir
	var checkouts []string
	if index := filepath.Join(gitDirOf(workdir), "index"); changed(index) {
		for _, name := range gitlinks(index) {
			checkouts = append(checkouts, filepath.Join(workdir, name))
		}
	}
	for queue, visited := []string{workdir}, 0; len(queue) > 0 && visited < maxVisited; queue = queue[1:] {
		dir, err := os.OpenFile(queue[0], os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			continue
		}
		entries, _ := dir.ReadDir(256)
		dir.Close()
		for _, e := range entries {
			if path := filepath.Join(queue[0], e.Name()); e.Name() == ".git" {
				checkouts = append(checkouts, queue[0])
			} else if visited++; e.IsDir() && e.Name() != "node_modules" && changed(path) {
				queue = append(queue, path)
			}
		}
	}
	slices.Sort(checkouts)
	var found []string
	for _, checkout := range slices.Compact(checkouts) {
		r := locate(checkout, gitDirOf(checkout))
		if checkout == workdir || p.gitDirs[r.gitDir] {
			continue
		}
		scripts, _ := os.ReadDir(r.common + "/hooks")
		for _, script := range scripts {
			if path := r.common + "/hooks/" + script.Name(); !strings.HasSuffix(path, ".sample") && changed(path) {
				found = append(found, path)
			}
		}
		if settings, err := readConfig(r.common + "/config"); changed(r.common+"/config") && (err != nil || slices.ContainsFunc(settings, setting.mayRun)) {
			found = append(found, r.common+"/config")
		}
	}
	return found[:min(len(found), maxListed)]
}

func gitDirOf(checkout string) string {
	if dir := pointer(checkout+"/.git", "gitdir: "); dir != "" {
		return dir
	}
	return checkout + "/.git"
}

// mayRun is true of every setting but those that init, clone and an identity leave.
func (s setting) mayRun() bool {
	section, _, _ := strings.Cut(s.key, ".")
	name := s.key[strings.LastIndexByte(s.key, '.')+1:]
	return !slices.Contains(strings.Fields(map[string]string{
		"core":       "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf worktree",
		"remote":     "url fetch tagopt promisor partialclonefilter",
		"branch":     "remote merge rebase",
		"submodule":  "url active",
		"user":       "name email",
		"extensions": "objectformat refstorage",
	}[section]), name)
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
