// Package gvisor is tier 2: it runs a bundle under the node's own runsc, without root.
package gvisor

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
	"oz0/tiers"
)

// Version is the gVisor that we build and run. A test holds it to the pin in go.mod.
const Version = "v0.0.0-20261203234649-79e94b173005"

// maxBinds keeps the sentry's descriptors, one for each bind mount, below the 253 that it reserves.
const maxBinds = 200

// Tier implements tiers.Tier.
type Tier struct{}

// Name implements tiers.Tier.
func (Tier) Name() tiers.Name { return tiers.GVisor }

// Features implements tiers.Tier.
func (Tier) Features() tiers.Features {
	return tiers.Features{
		tiers.Confinement, tiers.Mounts, tiers.PrivateNetwork, tiers.PrivateProcesses,
		tiers.SyscallFilter, tiers.ResourceLimits, tiers.OwnKernel, tiers.SocketIsolation,
	}
}

// Dir is where the node keeps this version's programs.
func Dir(dataDir string) string { return filepath.Join(dataDir, "gvisor", Version) }

// Locate implements tiers.Tier.
func (Tier) Locate(host tiers.Host) (string, error) {
	program := filepath.Join(Dir(host.DataDir), "runsc")
	if _, err := os.Stat(program); err != nil {
		return "", &tiers.Problem{Cause: "this node has no runsc yet", Fix: "run: oz0-node sandbox setup", Missing: true}
	}
	return program, nil
}

// Version implements tiers.Tier. A runsc built from the module does not know its own.
func (Tier) Version(_ context.Context, program string) (string, error) {
	return builtFrom(program)
}

// Start implements tiers.Tier.
func (Tier) Start(launch tiers.Launch) (tiers.Process, error) {
	if err := check(launch.Bundle.Spec, support(false)); err != nil {
		return nil, err
	}
	if binds := oci.Binds(launch.Bundle.Spec); binds > maxBinds {
		return nil, &tiers.Problem{
			Cause: fmt.Sprintf("the session needs %d mounts from the host, and gVisor takes %d", binds, maxBinds),
			Fix:   "grant or protect whole directories instead of single paths, or use --tier bwrap",
		}
	}
	// Here runsc reads the bundle as it is, so no mask can become a mount.
	for _, path := range launch.Bundle.Spec.Linux.MaskedPaths {
		if !slices.Contains(Blank(), path) {
			return nil, tiers.Unsupported(tiers.GVisor, []string{"linux.maskedPaths (" + path + ")"})
		}
	}
	cmd := tiers.NewCommand(launch)
	cmd.DieWithParent, cmd.Env = true, append(cmd.Env, tempDir())
	cmd.Args = append(cmd.Args, flags(launch.Bundle)...)
	// If the path of its socket were too long, runsc would put that in /tmp.
	cmd.Dir = launch.Bundle.Dir
	cmd.Args = append(cmd.Args, "--root", "/proc/self/cwd/runsc", "run", "--bundle", launch.Bundle.Dir)
	for fd := 3; fd < len(launch.Files); fd++ {
		cmd.Args = append(cmd.Args, fmt.Sprintf("--pass-fd=%d:%d", fd, fd))
	}
	id := "oz0-" + strconv.Itoa(os.Getpid())
	cmd.Args = append(cmd.Args, id)
	cmd.GrowTable(min(4096, descriptors()/2))
	child, err := cmd.Start()
	if err != nil {
		return nil, err
	}
	return &sandbox{child, filepath.Join(launch.Bundle.Dir, "runsc"), id}, nil
}

// tempDir is the variable that names where the sentry builds its root, in mounts of its own. It
// refuses a path that holds a link.
func tempDir() string {
	dir, _ := filepath.EvalSymlinks("/tmp") // without one, runsc says what is wrong
	return "TMPDIR=" + dir
}

// descriptors is how many files the sentry may have open.
func descriptors() int {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // it fails only for a bad argument
	return int(min(limit.Max, math.MaxInt32))
}

// flags are runsc's global flags for a bundle. --rootless is not among them: it would make the
// user root inside, and the spec's own user namespace does its job.
func flags(bundle *oci.Bundle) []string {
	args := []string{
		"--ignore-cgroups", // we apply the limits, to runsc's own processes too
		"--overlay2=none",
		"--oci-seccomp",
		"--signal-unkillable-policy=linux", // nothing in a session can kill its init
		"--gofer-network-namespace=new",    // the shared one is a mount that outlives the session
		"--tcp-delayed-ack=disabled",       // delayed ACKs stall large writes on loopback
		"--host-settings=ignore",
		// The sentry keeps up to four descriptors for each cached name, and fails opens when it has none left.
		fmt.Sprint("--dcache=", min(descriptors()/6, 30_000)),
	}
	spec := bundle.Spec
	if oci.Unshares(spec, specs.NetworkNamespace) {
		args = append(args, "--network=none")
	} else {
		args = append(args, "--network=host")
	}
	if !spec.Process.NoNewPrivileges {
		args = append(args, "--allow-suid")
	}
	if c := spec.Process.Capabilities; c != nil && slices.Contains(slices.Concat(c.Bounding, c.Permitted), "CAP_NET_RAW") {
		args = append(args, "--net-raw") // runsc drops the capability otherwise
	}
	if oci.AllowsPtrace(spec) {
		args = append(args, "--systrap-disable-syscall-patching") // a tracer would see the patched code
	}
	if spec.Annotations[oci.AnnotationSockets] == "granted" {
		args = append(args, "--host-uds=open")
	}
	if spec.Annotations[oci.AnnotationCache] == "unshared" {
		args = append(args, "--file-access-mounts=exclusive")
	}
	return args
}
