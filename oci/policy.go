// Package oci turns a session's policy into an OCI runtime spec, and reads and writes bundles.
package oci

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Annotations carry what the runtime spec has no field for.
const (
	// AnnotationPorts lists, with commas, the ports on the host's loopback that the session may dial.
	// It is set only for a tier that cannot give the session a network of its own.
	AnnotationPorts = "ai.oz0.ports"
	// AnnotationSockets is "granted" when a mount is there for the sake of a host socket.
	AnnotationSockets = "ai.oz0.host-sockets"
	// AnnotationLinks is a JSON list of the host's symbolic links that lead to mounts. It is set only
	// for a tier that has no root filesystem to hold them.
	AnnotationLinks = "ai.oz0.links"
	// AnnotationTrustd is "granted" when the session may have macOS check certificates.
	AnnotationTrustd = "ai.oz0.trustd"
	// AnnotationCache is "unshared" when every mount that the host may change has gVisor's
	// share=shared hint, so that the rest may be cached.
	AnnotationCache = "ai.oz0.cache"
)

// Version is the runtime spec version of the bundles that we write.
const Version = "1.3.0"

// Access says what a session finds at a path. The zero value hides it.
type Access int

// The kinds of access.
const (
	Hidden    Access = iota // an empty directory
	ReadOnly                // Source, unwritable
	Writable                // Source, shared with the host
	Exclusive               // Source, writable, and left alone by the host while the session runs
	Scratch                 // an empty writable directory that ends with the session
)

// Mount grants or hides one path.
type Mount struct {
	Path   string
	Source string // on the host; Path when empty
	Access Access
}

// Limits bound a session. A zero field is no limit.
type Limits struct {
	Memory int64 // bytes
	Pids   int64
	CPUs   float64
}

// Policy is everything that is decided about a session.
type Policy struct {
	Args, Env []string
	Workdir   string
	Hostname  string
	UID, GID  uint32
	// Of two mounts at one path, the later wins.
	Mounts []Mount
	// Protected holds unwritable paths for a tier that needs no mount point to enforce that.
	Protected   []string
	Links       []string // see AnnotationLinks
	HostPorts   []uint16
	HostSockets bool
	Trustd      bool
	Ptrace      bool
	Limits      Limits
}

// rootOnlyProc holds what /proc shows to uid 0 even when it has no capability.
var rootOnlyProc = []string{
	"/proc/kcore", "/proc/keys", "/proc/kpagecgroup", "/proc/kpagecount", "/proc/kpageflags",
	"/proc/pagetypeinfo", "/proc/slabinfo", "/proc/timer_list", "/proc/vmallocinfo",
}

// Spec lowers the policy. The root filesystem is the bundle's "rootfs" directory.
func (p *Policy) Spec() *specs.Spec {
	spec := &specs.Spec{
		Version:  Version,
		Hostname: p.Hostname,
		Root:     &specs.Root{Path: "rootfs", Readonly: true},
		Process: &specs.Process{
			Args: p.Args, Env: p.Env, Cwd: p.Workdir,
			User:            specs.User{UID: p.UID, GID: p.GID},
			Capabilities:    &specs.LinuxCapabilities{},
			NoNewPrivileges: true,
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc", Options: []string{"nosuid", "nodev", "noexec"}},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755"}},
			{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"}},
			{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{"nosuid", "nodev", "mode=1777"}},
		},
		Annotations: map[string]string{},
		Linux: &specs.Linux{
			UIDMappings: []specs.LinuxIDMapping{{ContainerID: p.UID, HostID: p.UID, Size: 1}},
			GIDMappings: []specs.LinuxIDMapping{{ContainerID: p.GID, HostID: p.GID, Size: 1}},
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.UserNamespace}, {Type: specs.MountNamespace}, {Type: specs.PIDNamespace},
				{Type: specs.NetworkNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
				{Type: specs.CgroupNamespace},
			},
			Seccomp:       Seccomp(p.Ptrace),
			ReadonlyPaths: p.Protected,
			Resources:     p.Limits.Resources(),
		},
	}
	if p.UID == 0 {
		// Root owns the files in /proc, so it could change their modes for the whole machine.
		spec.Mounts[0].Options = append(spec.Mounts[0].Options, "ro")
		spec.Linux.MaskedPaths = slices.Clone(rootOnlyProc)
	}
	p.addMounts(spec)
	if p.HostSockets {
		spec.Annotations[AnnotationSockets] = "granted"
	}
	if len(p.Links) > 0 {
		links, _ := json.Marshal(p.Links)
		spec.Annotations[AnnotationLinks] = string(links)
	}
	if p.Trustd {
		spec.Annotations[AnnotationTrustd] = "granted"
	}
	if len(p.HostPorts) > 0 {
		ports := make([]string, len(p.HostPorts))
		for i, port := range p.HostPorts {
			ports[i] = strconv.Itoa(int(port))
		}
		spec.Annotations[AnnotationPorts] = strings.Join(ports, ",")
	}
	return spec
}

func (p *Policy) addMounts(spec *specs.Spec) {
	mounts := slices.Clone(p.Mounts)
	// A path sorts after its ancestors, so no mount covers another.
	slices.SortStableFunc(mounts, func(a, b Mount) int { return strings.Compare(a.Path, b.Path) })
	cached := slices.ContainsFunc(mounts, func(m Mount) bool { return m.Access == Exclusive })
	if cached {
		spec.Annotations[AnnotationCache] = "unshared"
	}
	hinted := map[string]bool{}
	for i, m := range mounts {
		if i+1 < len(mounts) && mounts[i+1].Path == m.Path {
			continue
		}
		out := specs.Mount{Destination: m.Path, Type: "bind", Source: cmp.Or(m.Source, m.Path), Options: []string{"nosuid", "nodev"}}
		switch m.Access {
		case Hidden:
			out.Type, out.Source = "tmpfs", "tmpfs"
			out.Options = append(out.Options, "mode=755")
			// A runtime could not make mount points in it otherwise.
			if !slices.ContainsFunc(mounts[i+1:], func(o Mount) bool { return Within(o.Path, m.Path) }) {
				out.Options = append(out.Options, "ro")
			}
		case Scratch:
			out.Type, out.Source = "tmpfs", "tmpfs"
			out.Options = append(out.Options, scratchMode(m.Path), fmt.Sprint("uid=", p.UID), fmt.Sprint("gid=", p.GID))
		case ReadOnly:
			out.Options = append(out.Options, "rbind", "ro")
		case Writable, Exclusive:
			out.Options = append(out.Options, "rbind", "rw")
		}
		if cached && out.Type == "bind" && m.Access != Exclusive && !hinted[out.Source] {
			hinted[out.Source] = true
			hint := "dev.gvisor.spec.mount.m" + strconv.Itoa(i)
			spec.Annotations[hint+".source"] = out.Source
			spec.Annotations[hint+".type"] = "bind"
			spec.Annotations[hint+".share"] = "shared"
		}
		spec.Mounts = append(spec.Mounts, out)
	}
}

// scratchMode keeps a HOME private, as ssh and gpg insist.
func scratchMode(path string) string {
	if strings.HasSuffix(path, "/tmp") {
		return "mode=1777"
	}
	return "mode=700"
}

// Resources is the limits as the spec states them, or nil when there are none.
func (l Limits) Resources() *specs.LinuxResources {
	if l == (Limits{}) {
		return nil
	}
	r := &specs.LinuxResources{}
	if l.Memory > 0 {
		r.Memory = &specs.LinuxMemory{Limit: &l.Memory, Swap: &l.Memory}
	}
	if l.Pids > 0 {
		r.Pids = &specs.LinuxPids{Limit: &l.Pids}
	}
	if l.CPUs > 0 {
		const period = 100_000
		r.CPU = &specs.LinuxCPU{Period: new(uint64(period)), Quota: new(int64(l.CPUs * period))}
	}
	return r
}

// Within reports whether path is dir or lies below it. Both are clean and absolute.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}
