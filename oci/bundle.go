package oci

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Bundle is a directory and the spec in its config.json.
type Bundle struct {
	Dir  string // absolute
	Spec *specs.Spec
}

// Rootfs is the absolute path of the root filesystem.
func (b *Bundle) Rootfs() string { return b.Abs(b.Spec.Root.Path) }

// Abs resolves a path of the spec, which may be relative to the bundle.
func (b *Bundle) Abs(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(b.Dir, path)
}

// Binds counts the mounts whose type is bind, as all from the host are in the specs that we write.
func Binds(spec *specs.Spec) (n int) {
	for _, m := range spec.Mounts {
		if m.Type == "bind" {
			n++
		}
	}
	return n
}

// Write stores the spec as config.json, which must not exist.
func (b *Bundle) Write() error {
	data, err := json.MarshalIndent(b.Spec, "", "\t")
	if err != nil {
		return err
	}
	f, err := os.OpenFile(filepath.Join(b.Dir, "config.json"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err := f.Write(append(data, '\n')); err != nil {
		f.Close()
		return err
	}
	return f.Close()
}
