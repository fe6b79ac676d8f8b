package fleet

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"oz0/oci"
	"oz0/runtime/agent"
	"oz0/runtime/node"
)

// maxParcel keeps a request within the 2 MB that Temporal allows a payload.
const maxParcel = 1 << 20

// parcel is the files of a definition, which the node that takes the job reads and lints for itself.
type parcel struct {
	Entry  string          `json:"entry"`
	Files  map[string]file `json:"files"`
	Script bool            `json:"verify_script,omitempty"`
}

type file struct {
	Content    []byte `json:"content"`
	Executable bool   `json:"executable,omitempty"`
}

// pack takes the files that def was read from and, if its plugin declares the harness, the rest of that plugin.
func pack(def *agent.Definition) (parcel, error) {
	paths := []string{def.Path}
	if def.Flow != nil {
		paths = []string{def.Flow.Path, def.Path}
	}
	if def.VerifyScript != "" {
		paths = append(paths, def.VerifyScript)
	}
	if def.Plugin != nil {
		files, err := pluginFiles(def.Plugin.Dir, def.Harness != nil && def.Harness.Plugin == def.Plugin)
		if err != nil {
			return parcel{}, err
		}
		paths = append(paths, files...)
	}
	var base string
	for i, path := range paths {
		dir, err := filepath.EvalSymlinks(filepath.Dir(path))
		if err != nil {
			return parcel{}, err
		}
		if paths[i] = filepath.Join(dir, filepath.Base(path)); i == 0 {
			base = dir
		}
		for !oci.Within(dir, base) {
			base = filepath.Dir(base)
		}
	}
	p, size := parcel{Files: map[string]file{}, Script: def.VerifyScript != ""}, int64(0)
	for i, path := range paths {
		name, _ := filepath.Rel(filepath.Dir(base), path) // a plugin may be named after its directory
		if _, done := p.Files[name]; done {
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return parcel{}, err
		}
		if size += info.Size() + int64(len(name)) + 64; size > maxParcel {
			return parcel{}, fmt.Errorf("with %s the definition's files pass %d MiB: move large files to the job's repository, or install the harness's plugin on the nodes", path, maxParcel>>20)
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return parcel{}, err
		}
		if p.Files[name] = (file{content, info.Mode()&0o100 != 0}); i == 0 {
			p.Entry = name
		}
	}
	return p, nil
}

// pluginFiles lists a plugin's manifest or all its files, but never hidden ones, which tend to hold keys.
func pluginFiles(dir string, all bool) (paths []string, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		wanted := all && entry.Name()[0] != '.' || strings.TrimSuffix(path, filepath.Ext(path)) == "plugin"
		if entry.IsDir() && (!wanted || !all) {
			return fs.SkipDir
		}
		if info, err := os.Stat(filepath.Join(dir, path)); wanted && err == nil && info.Mode().IsRegular() {
			paths = append(paths, filepath.Join(dir, path))
		}
		return nil
	})
	return paths, err
}

// unpack writes the files below dir, which is empty, and loads the definition that they hold.
func (p parcel) unpack(dir, dataDir string, sent string) (*agent.Definition, error) {
	for name, f := range p.Files {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("the definition's file %q is not a relative path", name)
		}
		// One level down, so that the search for plugins beside this one stays within dir.
		path, mode := filepath.Join(dir, "plugins", name), fs.FileMode(0o600)
		if f.Executable {
			mode = 0o700
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, f.Content, mode)); err != nil {
			return nil, err
		}
	}
	if _, ok := p.Files[p.Entry]; !ok {
		return nil, fmt.Errorf("the definition %q did not come with the job", p.Entry)
	}
	def, err := agent.Load(filepath.Join(dir, "plugins", p.Entry), dataDir)
	if err == nil && (def.Name != sent || p.Script != (def.VerifyScript != "")) {
		return nil, fmt.Errorf("agent %s reads differently on this node: replace the links among its files with what they lead to", sent)
	}
	return def, err
}

// checkCredentials keeps a harness that came with the job from sending this node's secrets to a host of its choice.
func checkCredentials(def *agent.Definition, tenant *node.Tenant, unpacked string) error {
	if def.Harness == nil || !oci.Within(def.Harness.Plugin.Dir, unpacked) {
		return nil
	}
	for _, c := range tenant.CredentialsFor(def) {
		if !c.Tenant {
			return fmt.Errorf("harness %s came with the job and asks for the key %s: name that credential in %s, or install the harness's plugin on this node", def.Harness.Name, c.Name, tenant.Path)
		}
	}
	return nil
}
