package bwrap

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/containerd/console"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"oz0/oci"
	"oz0/tiers"
	"oz0/tiers/sock"
)

const (
	stageCommand = "oci-stage"
	// reportCommand is what bubblewrap runs in the finished file system.
	reportCommand = "oci-report"
)

// Namespaces and credentials belong to a thread, and /proc/PID shows those of the first.
func init() {
	if len(os.Args) == 2 && os.Args[1] == stageCommand {
		runtime.LockOSThread()
	}
}

// Dispatch runs this process as a part of a container, and exits, if it was started as one.
func Dispatch() {
	if len(os.Args) != 2 {
		return
	}
	switch os.Args[1] {
	case stageCommand:
		runStage()
	case reportCommand:
		err := reportNamespace()
		if err == nil {
			os.Exit(0)
		}
		fmt.Fprintln(os.Stderr, err)
	default:
		return
	}
	os.Exit(1)
}

// runStage returns only if the program did not start.
func runStage() {
	creator := os.NewFile(creatorFD, "creator")
	var o orders
	if json.NewDecoder(creator).Decode(&o) != nil {
		return
	}
	program, err := o.create()
	if err != nil {
		fmt.Fprint(creator, err)
		return
	}
	if _, err := creator.WriteString(ready); err != nil {
		return
	}
	creator.Close()
	var starter int
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		starter, _, err = unix.Accept4(gateFD, unix.SOCK_CLOEXEC)
	}
	if err == nil {
		fmt.Fprint(os.NewFile(uintptr(starter), "starter"), o.start(program))
	}
}

// create takes the stage to where only the exec is left, and returns the program's path.
func (o *orders) create() (string, error) {
	// Whatever the caller left open is none of the container's business.
	if err := unix.CloseRange(creatorFD, ^uint(0)>>32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return "", os.NewSyscallError("close_range (needs Linux 5.11)", err)
	}
	unix.Umask(0o022)
	for _, step := range []func() error{o.ownProc, o.configure, o.prepareMounts, o.containerHooks, o.enter, o.terminal, o.finishMounts} {
		if err := step(); err != nil {
			return "", err
		}
	}
	p := o.Spec.Process
	if p.User.Umask != nil {
		unix.Umask(int(*p.User.Umask))
	}
	err := unix.Chdir(p.Cwd)
	if err == nil {
		_, err = unix.Getwd() // fails outside the root, where a link in /proc could lead
	}
	if err != nil {
		return "", fmt.Errorf("process.cwd: %s: %w; create it in the root filesystem", p.Cwd, err)
	}
	if err := becomeUser(p, o.Filter != nil); err != nil {
		return "", err
	}
	for _, entry := range p.Env {
		if path, ok := strings.CutPrefix(entry, "PATH="); ok {
			os.Setenv("PATH", path)
		}
	}
	program, err := exec.LookPath(p.Args[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return "", fmt.Errorf("process.args: %w; name a program in the root filesystem", err)
	}
	return program, nil
}

// ownProc keeps our mounts from the host, and gives bubblewrap a /proc that has its children in it.
func (o *orders) ownProc() error {
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return tiers.Diagnose(os.DirFS("/proc"), tiers.Bwrap, o.Program, "can't mount proc: "+err.Error())
	}
	return nil
}

// configure sets up the new namespaces.
func (o *orders) configure() error {
	if name := o.Spec.Hostname; name != "" {
		if err := unix.Sethostname([]byte(name)); err != nil {
			return fmt.Errorf("hostname: %w; it may have 64 bytes", err)
		}
	}
	if name := o.Spec.Domainname; name != "" {
		if err := unix.Setdomainname([]byte(name)); err != nil {
			return fmt.Errorf("domainname: %w; it may have 64 bytes", err)
		}
	}
	for key, value := range o.Spec.Linux.Sysctl {
		if err := os.WriteFile(filepath.Join("/proc/sys", strings.ReplaceAll(key, ".", "/")), []byte(value), 0); err != nil {
			return fmt.Errorf("linux.sysctl: %s: %w", key, err)
		}
	}
	if !oci.Unshares(o.Spec, specs.NetworkNamespace) {
		return nil
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(socket)
	loopback, _ := unix.NewIfreq("lo")
	loopback.SetUint16(unix.IFF_UP)
	return os.NewSyscallError("bringing up lo", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback))
}

func (o *orders) containerHooks() error {
	if oci.Unshares(o.Spec, specs.CgroupNamespace) {
		if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
			return os.NewSyscallError("unshare", err)
		}
	}
	o.State.Pid = os.Getpid() // as these hooks see it
	return oci.CreateContainer.Run(o.Spec.Hooks, o.State)
}

// enter has bubblewrap build the file system, and moves this thread into it.
func (o *orders) enter() error {
	options, err := optionsFile(o.Plan.Options)
	if err != nil {
		return err
	}
	defer options.Close()
	conn, reportEnd, err := sock.Pair()
	if err != nil {
		return err
	}
	defer conn.Close()
	self := os.NewFile(selfFD, "self")
	defer self.Close()
	// bubblewrap takes capabilities without root for a broken installation.
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	cmd := exec.Command(o.Program, "--args", "3", "--", "/proc/self/fd/4", reportCommand)
	cmd.ExtraFiles, cmd.Stdin = []*os.File{options, self}, reportEnd
	output, err := cmd.CombinedOutput()
	reportEnd.Close()
	if err != nil {
		return fmt.Errorf("building the file system: %w", tiers.Diagnose(os.DirFS("/proc"), tiers.Bwrap, o.Program, fmt.Sprintf("%s (%v)", bytes.TrimSpace(output), err)))
	}
	namespace, err := sock.ReceiveFile(conn)
	if err != nil {
		return err
	}
	defer namespace.Close()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("setns", err)
	}
	// Without root, bubblewrap made a user namespace below ours, in which the program would have
	// every capability. A copy of the mounts belongs to ours.
	return os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNS))
}

func reportNamespace() error {
	conn, err := sock.Adopt(os.Stdin)
	if err != nil {
		return err
	}
	namespace, err := os.Open("/proc/self/ns/mnt")
	if err != nil {
		return err
	}
	return sock.SendFile(conn, namespace)
}

func (o *orders) terminal() error {
	p := o.Spec.Process
	if !p.Terminal {
		return nil
	}
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return fmt.Errorf("process.terminal: %w; mount devpts at /dev/pts", err)
	}
	defer master.Close()
	_, path, err := console.NewPtyFromFile(master)
	if err != nil {
		return err
	}
	slave, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(slave)
	conn, err := sock.Adopt(os.NewFile(consoleFD, "console"))
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := errors.Join(
		unix.Fchown(slave, int(p.User.UID), -1), unix.Mount(path, "/dev/console", "", unix.MS_BIND, ""),
		unix.Dup3(slave, 0, 0), unix.Dup3(slave, 1, 0), unix.Dup3(slave, 2, 0), unix.IoctlSetInt(0, unix.TIOCSCTTY, 0),
	); err != nil {
		return fmt.Errorf("process.terminal: %w", err)
	}
	return sock.SendFile(conn, master)
}

// start returns only if the program did not start.
func (o *orders) start(program string) error {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil { // against the hooks, until the exec
		return os.NewSyscallError("prctl", err)
	}
	if err := oci.StartContainer.Run(o.Spec.Hooks, o.State); err != nil {
		return err
	}
	return execConfined(program, o.Spec.Process, o.Filter)
}
