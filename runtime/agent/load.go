package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"oz0/runtime/document"
)

const (
	agentsDir = "agents"
	flowsDir  = "flows"
)

var extensions = []string{".yaml", ".yml", ".json", ".md", ".markdown"}

// loader reads each file once. Load and Lint differ only in which files they give it.
type loader struct {
	dataDir     string
	vocabulary  Vocabulary
	files       map[string]*document.File // by absolute path
	definitions map[*document.File]*Definition
	plugins     map[string]*Plugin // by absolute directory; nil where there is none
	used        []*document.File   // whose findings count
	harnesses   []*document.File   // of other plugins, whose errors count
	failures    []error
}

func newLoader(dataDir string, vocabulary Vocabulary) *loader {
	return &loader{
		dataDir: dataDir, vocabulary: vocabulary,
		files: map[string]*document.File{}, definitions: map[*document.File]*Definition{}, plugins: map[string]*Plugin{},
	}
}

// Load reads an agent's or a flow's file. If lint finds errors, they are returned as document.Findings.
// Harnesses are also looked for in dataDir/plugins, unless dataDir is empty.
func Load(path, dataDir string) (*Definition, error) {
	if info, err := os.Stat(path); err == nil && (info.IsDir() || isManifest(path)) {
		return nil, fmt.Errorf("%s is not an agent's file: name one in the plugin's agents or flows directory", path)
	}
	l := newLoader(dataDir, Vocabulary{})
	f, err := l.read(path)
	if err != nil {
		return nil, err
	}
	d := l.definition(f)
	findings, err := l.findings()
	switch {
	case err != nil:
		return nil, err
	case findings.Err() != nil:
		return nil, findings.Err()
	case d == nil:
		return nil, findings
	}
	d.Warnings = findings
	return d, nil
}

// Lint returns every finding in a plugin, given as its directory or its plugin.yaml, or in one agent's or flow's file.
// The error is for files that cannot be read.
func Lint(path, dataDir string, vocabulary Vocabulary) (document.Findings, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	l := newLoader(dataDir, vocabulary)
	switch {
	case info.IsDir():
		l.lintPlugin(path)
	case isManifest(path):
		l.lintPlugin(filepath.Dir(path))
	default:
		l.lintFiles([]string{path})
	}
	return l.findings()
}

func (l *loader) lintPlugin(dir string) {
	plugin := l.plugin(dir)
	if plugin == nil {
		absent := document.Parse(filepath.Join(dir, manifests[0]), nil)
		absent.Root.Fail(CodeLayout, "the file does not exist", "add it, or lint one agent's file")
		l.used = append(l.used, absent)
		return
	}
	l.use(plugin)
	for _, sub := range []string{agentsDir, flowsDir} {
		paths, err := definitionsIn(filepath.Join(dir, sub))
		l.failures = append(l.failures, err)
		l.lintFiles(paths)
	}
}

func (l *loader) lintFiles(paths []string) {
	owners := map[string]string{}
	for _, path := range paths {
		f, err := l.read(path)
		if err != nil {
			l.failures = append(l.failures, err)
			continue
		}
		l.definition(f)
		name := declaredName(f)
		if first, taken := owners[name]; taken && f.Root != nil {
			at := f.Root
			if v := at.Get("name"); v != nil {
				at = v
			}
			at.Fail(CodeName, fmt.Sprintf("%.100q is also the name in %s", name, first), "rename one of the two")
		}
		owners[name] = path
	}
}

func (l *loader) read(path string) (*document.File, error) {
	key := absolute(path)
	if l.files[key] == nil {
		f, err := document.Read(path)
		if err != nil {
			return nil, err
		}
		l.files[key] = f
	}
	return l.files[key], nil
}

func (l *loader) definition(f *document.File) *Definition {
	if d, done := l.definitions[f]; done {
		return d
	}
	l.used = append(l.used, f)
	plugin := l.enclosing(f.Path)
	if plugin != nil {
		l.use(plugin)
	}
	var d *Definition
	switch {
	case f.Root == nil:
	case isFlow(f):
		d = l.flow(f, plugin)
	default:
		d = l.agent(f, plugin)
	}
	l.definitions[f] = d
	return d
}

func (l *loader) use(p *Plugin) {
	if l.failures = append(l.failures, p.unreadable); p.file != nil && !slices.Contains(l.used, p.file) {
		l.used = append(l.used, p.file)
	}
}

// enclosing returns the plugin whose agents or flows directory holds path, or what path links to.
func (l *loader) enclosing(path string) *Plugin {
	path = absolute(path)
	resolved, _ := filepath.EvalSymlinks(path)
	for _, dir := range []string{path, resolved} {
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if base := filepath.Base(dir); base != agentsDir && base != flowsDir {
				continue
			}
			if plugin := l.plugin(filepath.Dir(dir)); plugin != nil {
				return plugin
			}
		}
	}
	return nil
}

func (l *loader) findings() (all document.Findings, err error) {
	for _, f := range l.used {
		all = append(all, f.Findings...)
	}
	for _, f := range l.harnesses {
		all = append(all, f.Findings.Only(document.Error)...)
	}
	return all.Sorted(), errors.Join(l.failures...)
}

func isDefinition(path string) bool {
	return slices.Contains(extensions, strings.ToLower(filepath.Ext(path)))
}

// definitionsIn lists the files below dir that hold definitions. An absent dir has none.
func definitionsIn(dir string) (paths []string, err error) {
	// The last separator makes the walk enter dir if it is a link.
	err = filepath.WalkDir(dir+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && isDefinition(path) && entry.Name()[0] != '.' && !strings.EqualFold(stem(path), "readme") {
			paths = append(paths, path)
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return paths, err
}

// absolute fails only without a current directory, where no relative path could have been opened.
func absolute(path string) string {
	abs, _ := filepath.Abs(path)
	return abs
}
