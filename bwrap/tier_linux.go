package bwrap

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"oz0/tiers"
	"oz0/tiers/disk"
)

// Tier implements tiers.Tier.
type Tier struct{}

// Name implements tiers.Tier.
func (Tier) Name() tiers.Name { return tiers.Bwrap }

// Features implements tiers.Tier.
func (Tier) Features() tiers.Features {
	return tiers.Features{
		tiers.Confinement, tiers.Mounts, tiers.PrivateNetwork, tiers.PrivateProcesses,
		tiers.SyscallFilter, tiers.ResourceLimits, tiers.HostKernel,
	}
}

// Locate implements tiers.Tier.
func (Tier) Locate(host tiers.Host) (string, error) {
	program, ok := host.LookPath("bwrap")
	if !ok {
		return "", &tiers.Problem{Cause: "bwrap is not on PATH, outside the directories that a session can write", Fix: installFix(host), Missing: true, Routine: true}
	}
	return program, nil
}

// installFix is the command that installs bubblewrap with this machine's package manager.
func installFix(host tiers.Host) string {
	for _, command := range []string{"dnf install -y", "zypper install -y", "pacman -S --noconfirm", "apk add"} {
		if _, ok := host.LookPath(strings.Fields(command)[0]); ok {
			return "run: sudo " + command + " bubblewrap"
		}
	}
	return "run: sudo apt-get update && sudo apt-get install -y bubblewrap"
}

// Version implements tiers.Tier.
func (Tier) Version(ctx context.Context, program string) (string, error) {
	out, err := exec.CommandContext(ctx, program, "--version").Output()
	version := strings.TrimPrefix(strings.TrimSpace(string(out)), "bubblewrap ")
	var major, minor int
	if _, scanErr := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil || scanErr != nil {
		return "", nil // starting it will say what is wrong
	}
	if major == 0 && minor < 8 {
		return version, &tiers.Problem{Cause: fmt.Sprintf("%s is version %s, which is too old", program, version), Fix: "upgrade bubblewrap to 0.8.0 or later"}
	}
	return version, nil
}

// Start implements tiers.Tier.
func (Tier) Start(launch tiers.Launch) (tiers.Process, error) {
	plan, err := Lower(launch.Bundle, thisCaller(""))
	if err != nil {
		return nil, err
	}
	cmd := tiers.NewCommand(launch)
	defer cmd.Close()
	// The options go by descriptor: they hold the environment, and there may be thousands.
	options, err := optionsFile(plan.Options)
	if err != nil {
		return nil, err
	}
	cmd.Args = append(cmd.Args, "--args", cmd.Donate(options), "--die-with-parent")
	if profile := launch.Bundle.Spec.Linux.Seccomp; profile != nil {
		program, err := filter(filepath.Join(launch.DataDir, "cache"), profile)
		if err != nil {
			return nil, err
		}
		file, err := memoryFile(program)
		if err != nil {
			return nil, err
		}
		cmd.Args = append(cmd.Args, "--seccomp", cmd.Donate(file))
	}
	info, infoEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd.Args = append(append(cmd.Args, "--info-fd", cmd.Donate(infoEnd), "--"), plan.Command...)
	child, err := cmd.Start()
	if err != nil {
		info.Close()
		return nil, err
	}
	p := &process{Child: child, root: os.Getuid() == 0, known: make(chan struct{})}
	go p.learnInit(info)
	return p, nil
}

func thisCaller(stageDir string) Caller {
	return Caller{UID: uint32(os.Getuid()), GID: uint32(os.Getgid()), Root: os.DirFS("/"), StageDir: stageDir}
}

func optionsFile(options []string) (*os.File, error) {
	return memoryFile([]byte(strings.Join(options, "\x00") + "\x00"))
}

func memoryFile(data []byte) (*os.File, error) {
	f, err := disk.Nameless()
	if err != nil {
		return nil, err
	}
	if _, err := f.WriteAt(data, 0); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

type process struct {
	*tiers.Child
	root  bool
	known chan struct{}
	init  int // the bundle's process, as the host numbers it
}

func (p *process) learnInit(info *os.File) {
	defer close(p.known)
	defer info.Close()
	var report struct {
		Pid int `json:"child-pid"`
	}
	data, _ := io.ReadAll(info)
	if json.Unmarshal(data, &report) == nil {
		p.init = report.Pid
	}
}

// Started implements tiers.Process. bubblewrap binds the host's own device nodes, whose owner, root,
// could change their modes. Devices stay usable on a read-only mount.
func (p *process) Started() error {
	if !p.root {
		return nil
	}
	return p.remount("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
}

// Reprotect implements tiers.Reprotector.
func (p *process) Reprotect(path string) error { return p.remount(path) }

func (p *process) remount(paths ...string) error {
	<-p.known
	select {
	case <-p.Done(): // the ID may belong to another process by now
		return os.ErrProcessDone
	default:
	}
	return remountReadOnly(p.init, paths)
}
