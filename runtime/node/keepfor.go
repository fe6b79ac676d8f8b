package node

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"

	"oz0/runtime/agent"
	"oz0/runtime/document"
	"oz0/tiers/disk"
)

// SetKeepFor records the tenant's keep_for for one agent in tenant.yaml, and changes no other line.
// An empty period removes it.
func SetKeepFor(dataDir, name string, period agent.Period) error {
	if err := errors.Join(agent.CheckName(name), new(agent.Period).UnmarshalText([]byte(period))); err != nil {
		return err
	}
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return err
	}
	// The file is replaced by rename, so the lock is on another.
	lock, err := disk.Lock(filepath.Join(dataDir, "tenant.lock"), os.O_CREATE, syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()

	f, err := open(dataDir, tenantFile)
	if err != nil {
		return err
	}
	if f.Digest == "" {
		f = document.Parse(f.Path, []byte("version: 1\n"))
	}
	before, err := readTenant(f)
	if err != nil || before.Agents[name].KeepFor == period {
		return err
	}
	edited := f.With([]string{"agents", name, "keep_for"}, string(period))
	// Anchors can make one line mean several things, so the result is read back before it is kept.
	after, err := readTenant(document.Parse(f.Path, []byte(edited)))
	if err != nil || after.Agents[name].KeepFor != period || !reflect.DeepEqual(before.without(name), after.without(name)) {
		return fmt.Errorf("%s is written in a way that cannot be changed safely: set agents.%s.keep_for there by hand", f.Path, name)
	}
	return replace(f.Path, edited)
}

// without returns all that setting one agent's keep_for must leave as it is.
func (t Tenant) without(name string) Tenant {
	agents := map[string]Override{}
	maps.Copy(agents, t.Agents)
	agents[name] = Override{Clearance: agents[name].Clearance}
	t.Agents, t.Digest = agents, ""
	return t
}

// replace swaps in the new text atomically. It keeps the file's mode, its line ends, and a link to it.
func replace(path, text string) error {
	mode := os.FileMode(0o600)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
		old, readErr := os.ReadFile(path)
		info, statErr := os.Stat(path)
		if err := cmp.Or(readErr, statErr); err != nil {
			return err
		}
		if mode = info.Mode().Perm(); slices.Contains(old, '\r') {
			text = strings.ReplaceAll(text, "\n", "\r\n")
		}
	}
	return disk.Replace(path, []byte(text), mode, true)
}
