// Package container is the OCI runtime's life cycle: states, hooks and terminals, on any tier that is a tiers.Runtime.
package container

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/tiers"
	"oz0/tiers/disk"
)

const (
	recordName    = "state.json"
	recordVersion = 1
	maxIDLength   = 128
)

// Store is the containers under one root directory, each in a directory of its own.
type Store struct {
	Root    string // absolute
	DataDir string
	Tiers   []tiers.Tier // the strongest first
	Log     hclog.Logger
}

// DefaultRoot is where containers are kept unless the caller says otherwise. Root's is one that a
// container's mapped user can reach.
func DefaultRoot(dataDir string) string {
	if os.Getuid() == 0 {
		return "/run/oz0-oci"
	}
	return filepath.Join(dataDir, "oci")
}

// State is the runtime spec's state, and what runc adds to it.
type State struct {
	specs.State
	Rootfs  string     `json:"rootfs"`
	Created time.Time  `json:"created"`
	Tier    tiers.Name `json:"tier"`
}

// record is a container's state.json. Its status is the last that was reached: see state.
type record struct {
	Format  int             `json:"format"`
	State   State           `json:"state"`
	Handle  tiers.Container `json:"handle"`
	Hooks   *specs.Hooks    `json:"hooks,omitempty"`
	Creator process         `json:"creator"`
	Process process         `json:"process"`
	Relays  []process       `json:"relays,omitempty"`
}

func (r *record) state() State {
	state := r.State
	alive := r.Process.alive() || slices.ContainsFunc(r.Relays, process.alive)
	if state.Status == specs.StateCreating {
		alive = r.Creator.alive()
	}
	if !alive {
		state.Status, state.Pid = specs.StateStopped, 0
	}
	return state
}

func (r *record) save() error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return disk.Replace(filepath.Join(r.Handle.Dir, recordName), data, 0o600, false)
}

// NotFoundError says that no container has an ID.
type NotFoundError struct{ ID string }

func (e *NotFoundError) Error() string {
	return fmt.Sprintf("container %s does not exist; `oz0-node oci list` shows those under this --root", e.ID)
}

func (s *Store) dir(id string) (string, error) {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if id == "" || len(id) > maxIDLength || id[0] == '.' || id[0] == '-' || strings.Trim(id, alphanumeric+"._+-") != "" {
		return "", fmt.Errorf("container ID %.80q: use up to %d letters, digits and . _ + -, not starting with . or -", id, maxIDLength)
	}
	return filepath.Join(s.Root, id), nil
}

func (s *Store) load(id string) (*record, error) {
	dir, err := s.dir(id)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, recordName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, &NotFoundError{id}
	} else if err != nil {
		return nil, err
	}
	r := &record{}
	if json.Unmarshal(data, r) != nil || r.Format != recordVersion {
		return nil, fmt.Errorf("%s is not a container record of format %d; use the program that wrote it, or remove its directory", path, recordVersion)
	}
	r.Handle.Dir = dir
	return r, nil
}

// lock loads a record to change it.
func (s *Store) lock(id string) (r *record, dir disk.Held, err error) {
	path, err := s.dir(id)
	if err == nil {
		dir, err = disk.LockDir(path, syscall.LOCK_EX)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, dir, &NotFoundError{id}
	} else if err != nil {
		return nil, dir, err
	}
	if r, err = s.load(id); err != nil {
		dir.Close()
	}
	return r, dir, err
}

// claim makes a container's directory, which appears with its record in it, and locked.
func (s *Store) claim(r *record) (dir disk.Held, err error) {
	final, err := s.dir(r.State.ID)
	if err != nil {
		return dir, err
	}
	if err := os.MkdirAll(s.Root, 0o711); err != nil {
		return dir, err
	}
	if r.Handle.Dir, err = os.MkdirTemp(s.Root, ".new"); err != nil {
		return dir, err
	}
	defer os.RemoveAll(r.Handle.Dir)
	if dir, err = disk.LockDir(r.Handle.Dir, syscall.LOCK_EX); err != nil {
		return dir, err
	}
	// A container's mapped user has to pass through.
	if err = errors.Join(dir.Chmod(0o711), r.save()); err == nil {
		err = os.Rename(r.Handle.Dir, final)
	}
	if errors.Is(err, fs.ErrExist) {
		err = fmt.Errorf("container %s exists already; delete it, or use another ID", r.State.ID)
	}
	if err != nil {
		dir.Close()
		return dir, err
	}
	r.Handle.Dir = final
	return dir, nil
}

// State returns a container's state.
func (s *Store) State(id string) (State, error) {
	r, err := s.load(id)
	if err != nil {
		return State{}, err
	}
	return r.state(), nil
}

// List returns the state of every container, by ID.
func (s *Store) List() ([]State, error) {
	entries, err := os.ReadDir(s.Root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	states := []State{}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		state, err := s.State(entry.Name())
		if _, gone := errors.AsType[*NotFoundError](err); err == nil {
			states = append(states, state)
		} else if !gone {
			s.Log.Warn(err.Error())
		}
	}
	return states, nil
}

// Runtime returns the tier of that name. For auto it is the strongest that is installed.
func (s *Store) Runtime(name tiers.Name) (tiers.Runtime, error) {
	var names []string
	var problems []error
	for _, tier := range s.Tiers {
		runtime, ok := tier.(tiers.Runtime)
		if !ok {
			continue
		}
		names = append(names, string(tier.Name()))
		if name == tier.Name() {
			return runtime, nil
		} else if name == tiers.Auto {
			_, err := tier.Locate(tiers.Host{DataDir: s.DataDir})
			if err == nil {
				return runtime, nil
			}
			problems = append(problems, fmt.Errorf("%s: %w", tier.Name(), err))
		}
	}
	if len(names) == 0 {
		return nil, errors.New("OCI containers need Linux; `oz0-node sandbox run` works here")
	} else if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return nil, fmt.Errorf("tier %q does not run containers; use %s", name, strings.Join(names, " or "))
}
