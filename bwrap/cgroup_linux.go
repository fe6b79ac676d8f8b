package bwrap

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/manager"
	"github.com/opencontainers/runc/libcontainer/specconv"

	"oz0/oci"
	"oz0/tiers"
)

const madeCgroupsName = "cgroups-made.json"

// madeCgroups records the directories that linux.cgroupsPath had us make. Others are not ours to remove.
type madeCgroups struct {
	Format int               `json:"format"`
	Paths  map[string]string `json:"paths"`
}

// limit puts the stage in the cgroup that the spec names, or else in one that the node places.
func limit(c tiers.Container, bundle *oci.Bundle, pid int) error {
	if bundle.Spec.Linux.CgroupsPath == "" {
		return c.Limit(bundle, pid)
	}
	if err := enterNamedCgroup(c, bundle, pid); err != nil {
		return fmt.Errorf("linux.cgroupsPath: %w; name a cgroup that this user may make, or leave it out", err)
	}
	return nil
}

func enterNamedCgroup(c tiers.Container, bundle *oci.Bundle, pid int) error {
	config, err := specconv.CreateCgroupConfig(&specconv.CreateOpts{Spec: bundle.Spec}, nil)
	if err != nil {
		return err
	}
	config.Devices, config.SkipDevices = nil, true // nodev mounts enforce those rules
	m, err := manager.New(config)
	if err != nil {
		return err
	}
	made := madeCgroups{Format: 1, Paths: map[string]string{}}
	for controller, dir := range m.GetPaths() {
		if !cgroups.PathExists(dir) {
			made.Paths[controller] = dir
		}
	}
	data, err := json.Marshal(made)
	if err == nil {
		err = os.WriteFile(filepath.Join(c.Dir, madeCgroupsName), data, 0o600)
	}
	if err == nil {
		err = m.Apply(pid)
	}
	if err != nil {
		return err
	}
	return m.Set(config.Resources)
}

// Remove implements tiers.Runtime.
func (Tier) Remove(c tiers.Container) error {
	data, err := os.ReadFile(filepath.Join(c.Dir, madeCgroupsName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var made madeCgroups
	_ = json.Unmarshal(data, &made) // a creator that died while writing it had made nothing
	for _, dir := range made.Paths {
		if others, _ := cgroups.GetAllPids(dir); len(others) > 0 {
			continue // another container has joined it
		}
		if err := cgroups.RemovePath(dir); err != nil {
			return err
		}
	}
	return nil
}
