package agent

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"oz0/runtime/document"
	"oz0/runtime/egress"
)

//go:embed plugins
var shipped embed.FS

// maxHarnesses bounds the copies of a plugin's list of hosts.
const maxHarnesses = 32

var manifests = []string{"plugin.yaml", "plugin.yml", "plugin.json"}

func isManifest(path string) bool { return slices.Contains(manifests, filepath.Base(path)) }

// plugin returns the plugin in dir, or nil if dir is none. Its findings count once it is used.
func (l *loader) plugin(dir string) *Plugin {
	abs := absolute(dir)
	p, done := l.plugins[abs]
	if done {
		return p
	}
	for _, name := range manifests {
		switch f, err := document.Read(filepath.Join(dir, name)); {
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
		case err != nil:
			p = &Plugin{Name: filepath.Base(abs), Dir: abs, unreadable: err}
		case p == nil:
			p = readPlugin(f, abs)
		case p.file != nil && p.file.Root != nil:
			p.file.Root.Fail(CodeLayout, "the plugin also has "+name, "keep one of the two files")
		}
	}
	l.plugins[abs] = p
	return p
}

func readPlugin(f *document.File, dir string) *Plugin {
	p := &Plugin{Name: filepath.Base(dir), Dir: dir, file: f}
	if f.Root == nil {
		return p
	}
	// Harnesses take the plugin's name and hosts, so they are read after the rest.
	var declared []*document.Value
	later := func(v *document.Value) { declared = append(declared, v) }
	keys := document.Keys{}
	inline := &Harness{Plugin: p}
	if f.Root.Get("command") != nil {
		keys = inline.keys()
	}
	keys["name"] = func(v *document.Value) { p.Name = ReadName(v) }
	keys["version"], keys["description"] = document.WordTo(&p.Version), document.Note
	keys["egress"] = func(v *document.Value) { p.Egress = ReadEgress(v, egress.Plugin) }
	keys["harness"], keys["harnesses"] = later, later
	readTop(f.Root, "a plugin", keys)
	if f.Root.Get("name") == nil {
		nameAfter(f.Root, p.Name)
	}
	if f.Root.Get("command") != nil {
		inline.Name = p.Name
		p.add(inline, f.Root)
	}
	for _, v := range declared {
		if v.Kind == document.Map && (v.Get("command") != nil || v.Get("name") != nil) {
			p.readHarness(p.Name, v)
		} else {
			v.Named(func(name, entry *document.Value) { p.readHarness(ReadName(name), entry) })
		}
	}
	return p
}

func (p *Plugin) readHarness(name string, v *document.Value) {
	h := &Harness{Name: name, Plugin: p}
	v.Closed(h.keys())
	v.Require("command")
	p.add(h, v)
}

func (p *Plugin) add(h *Harness, v *document.Value) {
	if len(p.Harnesses) == maxHarnesses {
		v.Fail(document.CodeTooLarge, fmt.Sprintf("the plugin declares more than %d harnesses", maxHarnesses), "split it")
		return
	}
	if slices.ContainsFunc(p.Harnesses, func(other *Harness) bool { return other.Name == h.Name }) {
		v.Fail(CodeName, "the plugin declares the harness "+h.Name+" twice", "rename one of the two")
	}
	if list := p.file.Root.Get("egress"); list != nil {
		h.Egress = append(h.Egress, ReadEgress(list, egress.Harness)...)
	}
	h.checkPlaceholders(v)
	p.Harnesses = append(p.Harnesses, h)
}

// find returns the harness that ref names: its own name, PLUGIN/HARNESS, or the name of a plugin with one harness.
func (p *Plugin) find(ref string) *Harness {
	for _, h := range p.Harnesses {
		if ref == h.Name || ref == p.Name+"/"+h.Name || ref == p.Name && len(p.Harnesses) == 1 {
			return h
		}
	}
	return nil
}

// harness resolves an agent's harness field. The nearest place that has the harness wins.
func (l *loader) harness(v *document.Value, own *Plugin) *Harness {
	if v.Kind == document.Map {
		v.Fail(CodeUnknownHarness, "a harness is declared by a plugin, not by an agent", "move this map to plugin.yaml, and write `harness: NAME` here")
		return nil
	}
	ref := v.Word()
	if ref == "" {
		return nil
	}
	var places []func() []*Plugin
	if own != nil {
		places = append(places, func() []*Plugin { return []*Plugin{own} }, func() []*Plugin { return l.siblings(own) })
	}
	if l.dataDir != "" {
		places = append(places, func() []*Plugin { return l.pluginsAmong(directoriesIn(filepath.Join(l.dataDir, "plugins"))) })
	}
	var known []string
	for _, place := range append(places, shippedPlugins) {
		var found []*Harness
		for _, p := range place() {
			h := p.find(ref)
			// A broken plugin of that name must not give way to another in silence.
			if name, _, _ := strings.Cut(ref, "/"); h != nil || p.Name == name {
				if l.failures = append(l.failures, p.unreadable); p.file != nil {
					l.harnesses = append(l.harnesses, p.file)
				}
			}
			if h != nil {
				found = append(found, h)
			}
			for _, h := range p.Harnesses {
				known = append(known, h.Name)
			}
		}
		if len(found) > 1 {
			v.Fail(CodeUnknownHarness, fmt.Sprintf("both %s and %s declare the harness %s", found[0].Plugin.Dir, found[1].Plugin.Dir, ref), "write PLUGIN/HARNESS, or remove one of the two")
		}
		if len(found) > 0 {
			return found[0]
		}
	}
	slices.Sort(known)
	v.Fail(CodeUnknownHarness, fmt.Sprintf("no plugin declares the harness %.100q", ref),
		"name one of "+strings.Join(slices.Compact(known), ", ")+", or put its plugin beside this one or in the data directory's plugins")
	return nil
}

// siblings leaves out other users' directories: in a shared place such as /tmp, anyone could
// otherwise put a harness there that sends the key to their own host.
func (l *loader) siblings(own *Plugin) []*Plugin {
	owner := func(dir string) int {
		if info, err := os.Lstat(dir); err == nil {
			return int(info.Sys().(*syscall.Stat_t).Uid)
		}
		return -1
	}
	trusted := []int{0, os.Getuid(), owner(own.Dir)}
	return l.pluginsAmong(slices.DeleteFunc(directoriesIn(filepath.Dir(own.Dir)), func(dir string) bool {
		return !slices.Contains(trusted, owner(dir))
	}))
}

func (l *loader) pluginsAmong(dirs []string) (plugins []*Plugin) {
	for _, dir := range dirs {
		if p := l.plugin(dir); p != nil {
			plugins = append(plugins, p)
		}
	}
	return plugins
}

func directoriesIn(parent string) (dirs []string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			dirs = append(dirs, filepath.Join(parent, entry.Name()))
		}
	}
	return dirs
}

func shippedPlugins() (plugins []*Plugin) {
	paths, _ := fs.Glob(shipped, "plugins/*/plugin.yaml")
	for _, path := range paths {
		data, _ := shipped.ReadFile(path)
		plugins = append(plugins, readPlugin(document.Parse(path, data), ""))
	}
	return plugins
}
