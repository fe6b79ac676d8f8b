package bwrap

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"oz0/oci"
	"oz0/tiers"
	"oz0/tiers/disk"
	"oz0/tiers/proc"
	"oz0/tiers/sock"
)

// The stage's descriptors. A container's life, as its stage sees it:
//
//	Create  -> orders on creatorFD;  <- the end of the stream after "ready", or why not
//	Release -> connects to gateFD;   <- the end of the stream at exec, or why not
const (
	creatorFD = 3 + iota
	gateFD
	selfFD
	consoleFD

	ready    = "ready"
	gateName = "gate"
)

// orders is all that a stage is told.
type orders struct {
	Program string // bubblewrap
	Plan    *Plan
	Spec    *specs.Spec
	State   specs.State
	Filter  []byte
	// AllowSetuid undoes the nosuid that bubblewrap adds to the root filesystem.
	AllowSetuid bool
}

// Create implements tiers.Runtime. The calling program must call Dispatch.
func (Tier) Create(c tiers.Container, how tiers.Creation) error {
	spec := how.Bundle.Spec
	plan, err := Lower(how.Bundle, thisCaller(filepath.Join(c.Dir, "mounts")))
	if err != nil {
		return err
	}
	o := orders{Program: c.Program, Plan: plan, Spec: spec}
	var root unix.Statfs_t
	if err := unix.Statfs(how.Bundle.Rootfs(), &root); err != nil {
		return &os.PathError{Op: "statfs", Path: how.Bundle.Rootfs(), Err: err}
	}
	hasRoot := !oci.Unshares(spec, specs.UserNamespace) || oci.Maps(spec.Linux.UIDMappings, 0)
	o.AllowSetuid = hasRoot && !spec.Process.NoNewPrivileges && root.Flags&unix.ST_NOSUID == 0
	if spec.Linux.Seccomp != nil {
		if o.Filter, err = filter(filepath.Join(how.DataDir, "cache"), spec.Linux.Seccomp); err != nil {
			return err
		}
	}
	if err := os.Mkdir(plan.Stage.Dir, 0o755); err != nil {
		return err
	}
	conn, stage, err := spawnStage(c, how, plan.Stage)
	if err != nil {
		return err
	}
	defer conn.Close() // a stage without orders exits
	if err := errors.Join(limit(c, how.Bundle, stage), grant(stage, spec.Process)); err != nil {
		// Its cgroups can only be removed once it has left them.
		_ = unix.Kill(stage, unix.SIGKILL)
		_, _ = unix.Wait4(stage, nil, 0, nil)
		return err
	}
	if err := how.Spawned(stage); err != nil {
		return err
	}
	if o.State, err = how.RuntimeHooks(); err != nil {
		return err
	}
	if err := json.NewEncoder(conn).Encode(o); err != nil {
		return err
	}
	switch answer, err := io.ReadAll(conn); {
	case string(answer) == ready:
		return nil
	case len(answer) == 0:
		return errors.Join(errors.New("the container's process died while it was set up; check its limits"), err)
	default:
		return errors.New(string(answer))
	}
}

// spawnStage starts the container's first process, and returns a connection to it and its ID.
func spawnStage(c tiers.Container, how tiers.Creation, stage *Stage) (conn *net.UnixConn, pid int, err error) {
	files := make([]*os.File, consoleFD+1)
	copy(files, how.Stdio[:])
	defer func() {
		for _, f := range files[creatorFD:] {
			f.Close()
		}
	}()
	if files[gateFD], err = listenGate(c); err != nil {
		return nil, 0, err
	}
	if files[selfFD], err = sealedSelf(); err != nil {
		return nil, 0, err
	}
	if how.ConsoleSocket != "" {
		console, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: how.ConsoleSocket})
		if err != nil {
			return nil, 0, err
		}
		defer console.Close()
		if files[consoleFD], err = console.File(); err != nil {
			return nil, 0, err
		}
	}
	if conn, files[creatorFD], err = sock.Pair(); err != nil {
		return nil, 0, err
	}
	attr := &os.ProcAttr{Dir: "/", Env: []string{"GOMAXPROCS=1"}, Files: files, Sys: birth(how.Bundle.Spec, stage)}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // for good: the thread ends with us, and takes the joined namespaces along
		for flag, path := range stage.Join {
			if err := join(path, int(flag)); err != nil {
				done <- fmt.Errorf("linux.namespaces.path: joining %s: %w; name a namespace of that type", path, err)
				return
			}
		}
		process, err := os.StartProcess(fmt.Sprint("/proc/self/fd/", selfFD), []string{"oz0-node", stageCommand}, attr)
		if err != nil {
			done <- fmt.Errorf("making the container's namespaces: %w", tiers.Diagnose(os.DirFS("/proc"), tiers.Bwrap, os.Args[0], err.Error()))
			return
		}
		pid = process.Pid
		done <- process.Release()
	}()
	if err := <-done; err != nil {
		conn.Close()
		return nil, 0, err
	}
	return conn, pid, nil
}

// birth gives the stage its namespaces, and every capability in them.
func birth(spec *specs.Spec, stage *Stage) *syscall.SysProcAttr {
	// The stage makes the cgroup namespace itself, once it is in its cgroup.
	attr := &syscall.SysProcAttr{Setsid: true, Cloneflags: stage.Unshare &^ unix.CLONE_NEWCGROUP}
	if stage.Unshare&unix.CLONE_NEWUSER == 0 {
		return attr
	}
	convert := func(mappings []specs.LinuxIDMapping, fallback uint32) (out []syscall.SysProcIDMap, id uint32) {
		for _, m := range mappings {
			out = append(out, syscall.SysProcIDMap{ContainerID: int(m.ContainerID), HostID: int(m.HostID), Size: int(m.Size)})
		}
		if oci.Maps(mappings, 0) {
			return out, 0
		}
		return out, fallback
	}
	attr.GidMappingsEnableSetgroups = os.Getuid() == 0
	attr.Credential = &syscall.Credential{NoSetGroups: os.Getuid() != 0}
	attr.UidMappings, attr.Credential.Uid = convert(spec.Linux.UIDMappings, spec.Process.User.UID)
	attr.GidMappings, attr.Credential.Gid = convert(spec.Linux.GIDMappings, spec.Process.User.GID)
	for number := range lastCapability() + 1 {
		attr.AmbientCaps = append(attr.AmbientCaps, number)
	}
	return attr
}

func join(path string, flag int) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Setns(fd, flag)
}

// grant does to the stage what takes privilege on the host. The stage lowers its limits itself, last.
func grant(pid int, p *specs.Process) error {
	if p.OOMScoreAdj != nil {
		if err := os.WriteFile(proc.Path(pid, "oom_score_adj"), []byte(strconv.Itoa(*p.OOMScoreAdj)), 0); err != nil {
			return fmt.Errorf("process.oomScoreAdj: %w; lowering it takes CAP_SYS_RESOURCE", err)
		}
	}
	for _, limit := range p.Rlimits {
		resource := slices.Index(oci.Rlimits(), limit.Type)
		var now unix.Rlimit
		err := unix.Getrlimit(resource, &now)
		if err == nil && limit.Hard > now.Max {
			err = unix.Prlimit(pid, resource, &unix.Rlimit{Cur: now.Cur, Max: limit.Hard}, nil)
		}
		if err != nil {
			return fmt.Errorf("process.rlimits: raising %s above the caller's %d: %w; ask for less", limit.Type, now.Max, err)
		}
	}
	return nil
}

// sealedSelf is an unwritable copy of this program. A container can reach the file that its first
// process runs, through /proc, and must not be able to replace ours.
func sealedSelf() (*os.File, error) {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	defer self.Close()
	f, err := disk.Nameless()
	if err != nil {
		return nil, err
	}
	if _, err = io.Copy(f, self); err == nil {
		_, err = unix.FcntlInt(f.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SEAL|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_WRITE)
	}
	return f, err
}

func listenGate(c tiers.Container) (*os.File, error) {
	listener, err := sock.Listen(c.Dir, gateName)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	return listener.File()
}

// Release implements tiers.Runtime.
func (Tier) Release(c tiers.Container) error {
	conn, err := sock.Dial(c.Dir, gateName)
	if err != nil {
		return err
	}
	defer conn.Close()
	answer, err := io.ReadAll(conn)
	if len(answer) > 0 {
		return errors.New(string(answer))
	}
	return err
}

// Signal implements tiers.Runtime.
func (Tier) Signal(_ tiers.Container, process *os.Process, signal syscall.Signal) error {
	return process.Signal(signal)
}
