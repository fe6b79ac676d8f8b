package seatbelt

import (
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"oz0/oci"
)

type access int

const (
	hidden access = iota
	readable
	writable
)

// tree gives each path the access of the nearest one that is set, as a table of mounts does.
type tree struct {
	access   map[string]access
	above    map[string]bool   // the ancestors of those
	spelling map[string]string // by folded path
	links    []string          // that may be followed
}

func newTree() tree {
	return tree{access: map[string]access{"/": hidden}, above: map[string]bool{}, spelling: map[string]string{}}
}

// lineage yields a path and then its ancestors, all but the root.
func lineage(p string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for at := p; at != "/" && yield(at); {
			at = path.Dir(at)
		}
	}
}

func (t tree) set(p string, a access) {
	t.access[p] = a
	for dir := range lineage(path.Dir(p)) {
		t.above[dir] = true
	}
}

func (t tree) at(p string) access {
	for dir := range lineage(p) {
		if a, ok := t.access[dir]; ok {
			return a
		}
	}
	return hidden
}

// bytes is the length of all the paths that are set.
func (t tree) bytes() (n int) {
	for p := range t.access {
		n += len(p)
	}
	return n
}

// claim notes how a path is spelt, and returns an earlier spelling that disagrees. Whether the two
// are one file depends on the volume.
func (t tree) claim(p string) string {
	for dir := range lineage(p) {
		folded := strings.ToLower(strings.ToUpper(norm.NFD.String(dir)))
		if other, ok := t.spelling[folded]; ok {
			if other != dir {
				return other
			}
			break
		}
		t.spelling[folded] = dir
	}
	return ""
}

// unfit says why no rule can be made of a path, if none can.
func unfit(p string) string {
	const pathMax = 1024
	switch {
	case !path.IsAbs(p) || path.Clean(p) != p:
		return "is not absolute and clean"
	case p == "/" || oci.Within(p, "/dev"):
		return "would open or close the devices"
	case len(p) >= pathMax:
		return "is longer than macOS allows"
	case !utf8.ValidString(p) || strings.ContainsFunc(p, unicode.IsControl):
		return "holds a control character or is not UTF-8"
	}
	return ""
}

// area is a subtree less some subtrees inside it.
type area struct {
	root  string
	holes []string
}

// areas covers exactly the paths whose access is wanted, with areas that do not overlap.
func (t tree) areas(wanted func(access) bool) []area {
	var found []area
	index := map[string]int{}
	for _, p := range slices.Sorted(maps.Keys(t.access)) {
		switch inside := p != "/" && wanted(t.at(path.Dir(p))); {
		case wanted(t.access[p]) && !inside:
			index[p], found = len(found), append(found, area{root: p})
		case !wanted(t.access[p]) && inside:
			i := nearest(index, p)
			found[i].holes = append(found[i].holes, p)
		}
	}
	return found
}

func nearest(index map[string]int, p string) int {
	for dir := range lineage(p) {
		if i, ok := index[dir]; ok {
			return i
		}
	}
	return index["/"]
}

// pins returns the writable paths that must stay where they are: moving one would take what lies
// below it out from under its rule, and creating one could bring a prepared tree in.
func (t tree) pins() []string {
	all := slices.Concat(slices.Collect(maps.Keys(t.access)), slices.Collect(maps.Keys(t.above)))
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(p string) bool { return t.at(p) != writable })
}

// waypoints returns the hidden directories and links on the way to something that is not hidden.
func (t tree) waypoints() []string {
	ends := slices.Clone(t.links)
	for p, a := range t.access {
		if a != hidden {
			ends = append(ends, p)
		}
	}
	found := map[string]bool{}
	for _, p := range ends {
		for dir := range lineage(p) {
			if t.at(dir) == hidden {
				found[dir] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// among returns those of paths that lie in the area.
func (a area) among(paths []string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(p string) bool {
		return !oci.Within(p, a.root) || slices.ContainsFunc(a.holes, func(hole string) bool { return oci.Within(p, hole) })
	})
}
