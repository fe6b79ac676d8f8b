package oci

import (
	"fmt"
	"math"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Capabilities lists Linux's capabilities. The index is the number.
func Capabilities() []string {
	return prefixed("CAP_", `CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP
		LINUX_IMMUTABLE NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO
		SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD
		LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ
		PERFMON BPF CHECKPOINT_RESTORE`)
}

// Rlimits lists Linux's resource limits. The index is the number.
func Rlimits() []string {
	return prefixed("RLIMIT_", "CPU FSIZE DATA STACK CORE RSS NPROC NOFILE MEMLOCK AS LOCKS SIGPENDING MSGQUEUE NICE RTPRIO RTTIME")
}

func prefixed(prefix, words string) (names []string) {
	for word := range strings.FieldsSeq(words) {
		names = append(names, prefix+word)
	}
	return names
}

// report takes a problem and the JSON pointer of the value that has it.
type report func(at, problem string)

func (r report) absolute(at, value string) {
	if !path.IsAbs(value) {
		r(at, fmt.Sprintf("is %q; give an absolute path", value))
	}
}

func (r report) oneOf(at, value string, known []string) {
	if !slices.Contains(known, value) {
		r(at, fmt.Sprintf("is %q; use one of %s", value, strings.Join(known, ", ")))
	}
}

// validate reports what no runtime could run. What one tier cannot is for its Support.
func (b *Bundle) validate(r report) {
	spec := b.Spec
	var minor, patch uint
	if _, err := fmt.Sscanf(spec.Version, "1.%d.%d", &minor, &patch); err != nil {
		r("/ociVersion", fmt.Sprintf("is %q; give a version 1 of the runtime spec, such as %q", spec.Version, specs.Version))
	}
	if spec.Root == nil || spec.Root.Path == "" {
		r("/root/path", "is missing; name the root filesystem's directory")
	} else if info, err := os.Stat(b.Rootfs()); err != nil || !info.IsDir() {
		r("/root/path", fmt.Sprintf("is %s, which is not a directory; unpack the root filesystem there", b.Rootfs()))
	}
	for i, m := range spec.Mounts {
		r.absolute(fmt.Sprintf("/mounts/%d/destination", i), m.Destination)
		if IsBind(m) && m.Source == "" {
			r(fmt.Sprintf("/mounts/%d/source", i), "is missing; name what to bind")
		} else if _, err := os.Stat(b.Abs(m.Source)); IsBind(m) && err != nil {
			r(fmt.Sprintf("/mounts/%d/source", i), fmt.Sprintf("cannot be bound (%v); create it, or remove the mount", err))
		}
	}
	for _, kind := range HookKinds() {
		for i, hook := range kind.Of(spec.Hooks) {
			at := fmt.Sprintf("/hooks/%s/%d", kind, i)
			r.absolute(at+"/path", hook.Path)
			if hook.Timeout != nil && *hook.Timeout <= 0 {
				r(at+"/timeout", "must be a positive number of seconds")
			}
		}
	}
	if spec.Process == nil {
		r("/process", "is missing; say what to run")
	} else {
		validateProcess(spec.Process, r)
	}
	if spec.Linux == nil {
		r("/linux", "is missing; list the container's namespaces in it")
		return
	}
	validateNamespaces(spec, r)
	validateLinux(spec.Linux, r)
}

func validateProcess(p *specs.Process, r report) {
	if len(p.Args) == 0 || p.Args[0] == "" {
		r("/process/args", "is empty; name the program to run")
	}
	for i, arg := range p.Args {
		if strings.ContainsRune(arg, 0) {
			r(fmt.Sprint("/process/args/", i), "holds a NUL byte; remove it")
		}
	}
	for i, entry := range p.Env {
		if strings.Index(entry, "=") < 1 || strings.ContainsRune(entry, 0) {
			r(fmt.Sprint("/process/env/", i), "must be NAME=VALUE, without a NUL byte")
		}
	}
	r.absolute("/process/cwd", p.Cwd)
	for i, limit := range p.Rlimits {
		at := fmt.Sprint("/process/rlimits/", i)
		r.oneOf(at+"/type", limit.Type, Rlimits())
		if limit.Soft > limit.Hard {
			r(at+"/soft", "is above the hard limit; lower it")
		}
		if slices.IndexFunc(p.Rlimits[:min(i, 16)], func(l specs.POSIXRlimit) bool { return l.Type == limit.Type }) >= 0 {
			r(at+"/type", "repeats "+limit.Type+"; keep one")
		}
	}
	if p.OOMScoreAdj != nil && (*p.OOMScoreAdj < -1000 || *p.OOMScoreAdj > 1000) {
		r("/process/oomScoreAdj", "must be from -1000 to 1000")
	}
	if c := p.Capabilities; c != nil {
		known := Capabilities()
		sets := [][]string{c.Bounding, c.Effective, c.Inheritable, c.Permitted, c.Ambient}
		for n, set := range []string{"bounding", "effective", "inheritable", "permitted", "ambient"} {
			for i, name := range sets[n] {
				if !slices.Contains(known, name) {
					r(fmt.Sprintf("/process/capabilities/%s/%d", set, i), fmt.Sprintf("is %q; use a name from capabilities(7), such as CAP_KILL", name))
				}
			}
		}
	}
}

func validateNamespaces(spec *specs.Spec, r report) {
	seen := map[specs.LinuxNamespaceType]bool{}
	for i, ns := range spec.Linux.Namespaces {
		at := fmt.Sprint("/linux/namespaces/", i)
		r.oneOf(at+"/type", string(ns.Type), strings.Fields("cgroup ipc mount network pid time user uts"))
		if seen[ns.Type] {
			r(at+"/type", "repeats "+string(ns.Type)+"; keep one")
		}
		seen[ns.Type] = true
		if ns.Path != "" {
			r.absolute(at+"/path", ns.Path)
		}
	}
	needs := func(set bool, at string, kind specs.LinuxNamespaceType) {
		if set && !Unshares(spec, kind) {
			r(at, fmt.Sprintf("needs a new %s namespace; add one to linux.namespaces", kind))
		}
	}
	needs(spec.Hostname != "", "/hostname", specs.UTSNamespace)
	needs(spec.Domainname != "", "/domainname", specs.UTSNamespace)
	needs(len(spec.Linux.UIDMappings) > 0, "/linux/uidMappings", specs.UserNamespace)
	needs(len(spec.Linux.GIDMappings) > 0, "/linux/gidMappings", specs.UserNamespace)
	if Unshares(spec, specs.UserNamespace) && spec.Process != nil {
		if user := spec.Process.User; !Maps(spec.Linux.UIDMappings, user.UID) || !Maps(spec.Linux.GIDMappings, user.GID) {
			r("/process/user", "is not mapped; add its IDs to linux.uidMappings and linux.gidMappings")
		}
	}
}

func validateLinux(linux *specs.Linux, r report) {
	for i, p := range linux.MaskedPaths {
		r.absolute(fmt.Sprint("/linux/maskedPaths/", i), p)
	}
	for i, p := range linux.ReadonlyPaths {
		r.absolute(fmt.Sprint("/linux/readonlyPaths/", i), p)
	}
	for i, d := range linux.Devices {
		r.absolute(fmt.Sprintf("/linux/devices/%d/path", i), d.Path)
		r.oneOf(fmt.Sprintf("/linux/devices/%d/type", i), d.Type, []string{"c", "b", "u", "p"})
	}
	if linux.RootfsPropagation != "" {
		r.oneOf("/linux/rootfsPropagation", linux.RootfsPropagation, Propagations())
	}
	if linux.Seccomp == nil {
		return
	}
	errno := func(at string, code *uint) {
		if code != nil && *code > math.MaxUint16 {
			r(at, "must be below 65536")
		}
	}
	errno("/linux/seccomp/defaultErrnoRet", linux.Seccomp.DefaultErrnoRet)
	for i, rule := range linux.Seccomp.Syscalls {
		at := fmt.Sprint("/linux/seccomp/syscalls/", i)
		errno(at+"/errnoRet", rule.ErrnoRet)
		for j, arg := range rule.Args {
			r.oneOf(fmt.Sprintf("%s/args/%d/op", at, j), string(arg.Op), seccompOperators())
			if arg.Index > 5 {
				r(fmt.Sprintf("%s/args/%d/index", at, j), "must be from 0 to 5")
			}
		}
	}
}

// Propagations lists the mount options that set propagation.
func Propagations() []string {
	return strings.Fields("private rprivate slave rslave shared rshared unbindable runbindable")
}

// IsBind reports whether a mount is a bind mount.
func IsBind(m specs.Mount) bool {
	return m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind")
}

// Unshares reports whether the spec asks for a new namespace of a kind.
func Unshares(spec *specs.Spec, kind specs.LinuxNamespaceType) bool {
	return spec.Linux != nil && slices.Contains(spec.Linux.Namespaces, specs.LinuxNamespace{Type: kind})
}

// Maps reports whether an ID inside a user namespace has one outside.
func Maps(mappings []specs.LinuxIDMapping, id uint32) bool {
	return slices.ContainsFunc(mappings, func(m specs.LinuxIDMapping) bool { return id >= m.ContainerID && id-m.ContainerID < m.Size })
}
