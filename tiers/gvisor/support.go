package gvisor

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
	"oz0/tiers"
)

// enforced holds the spec's fields that runsc, as we start it, honours.
var enforced = []string{
	"ociVersion", "annotations", "hostname", "domainname", "root",
	"mounts.destination", "mounts.type", "mounts.source", "mounts.options",
	"process.args", "process.env", "process.cwd",
	"process.user.uid", "process.user.gid", "process.user.umask", "process.user.additionalGids",
	"process.capabilities", "process.noNewPrivileges", "process.rlimits", "process.oomScoreAdj",
	"linux.uidMappings", "linux.gidMappings", "linux.namespaces.type",
	"linux.seccomp.defaultAction", "linux.seccomp.defaultErrnoRet", "linux.seccomp.syscalls", "linux.seccomp.architectures",
	"linux.maskedPaths", "linux.devices", "linux.resources.devices", "linux.rootfsPropagation",
}

// containersOnly holds the fields that need a container's life cycle. runsc skips startContainer hooks.
var containersOnly = []string{
	"process.terminal", "process.consoleSize", "linux.readonlyPaths",
	"hooks.prestart", "hooks.createRuntime", "hooks.createContainer", "hooks.poststart", "hooks.poststop",
}

// Support implements tiers.Runtime.
func (Tier) Support() *oci.Support { return support(true) }

func support(container bool) *oci.Support {
	s := oci.Support{
		Fields:     enforced,
		Namespaces: []specs.LinuxNamespaceType{"cgroup", "ipc", "mount", "network", "pid", "user", "uts"},
		Always:     []specs.LinuxNamespaceType{"ipc", "mount", "pid", "uts"},
		// runsc drops other flags with a line in its log. Those from nodev on hold without being read:
		// no host device is opened, and no mount propagates.
		MountFlags: strings.Fields("ro rw exec noexec nosuid atime noatime nodev defaults relatime private rprivate"),
		MountTypes: map[string][]string{
			"bind":   {"bind", "rbind", "rro"},
			"tmpfs":  {"mode=", "size=", "uid=", "gid=", "huge=", "strictatime"},
			"devpts": {"newinstance", "ptmxmode=0666", "mode=0620", "gid=5"},
			"proc":   nil, "sysfs": nil, "cgroup": nil, "mqueue": nil,
		},
	}
	if container {
		s.Fields = slices.Concat(enforced, containersOnly)
	}
	return tiers.Supporting(s)
}

// check refuses what the table lacks, and the values that runsc would replace or pass over.
func check(spec *specs.Spec, table *oci.Support) error {
	refused := table.Refused(spec)
	for _, m := range spec.Mounts {
		at := path.Clean(m.Destination)
		only := map[string]string{"devpts": "/dev/pts", "cgroup": "/sys/fs/cgroup", "mqueue": "/dev/mqueue"}[m.Type]
		switch {
		case only != "" && at != only, at == "/dev" && m.Type != "tmpfs", at == "/dev/pts" && m.Type != "devpts":
			refused = append(refused, fmt.Sprintf("mounts.type (%q at %s)", m.Type, at))
		case at == "/dev":
			for _, option := range m.Options {
				if strings.Contains(option, "=") && option != "mode=755" && option != "size=65536k" {
					refused = append(refused, fmt.Sprintf("mounts.options (%s at /dev)", option))
				}
			}
		}
	}
	if p := spec.Linux.RootfsPropagation; p != "" && !slices.Contains(table.MountFlags, p) {
		refused = append(refused, "linux.rootfsPropagation ("+p+")")
	}
	if os.Getuid() != 0 && !oci.Unshares(spec, specs.UserNamespace) {
		refused = append(refused, "linux.namespaces (without user, unless run as root)")
	}
	if os.Getuid() == 0 && oci.Unshares(spec, specs.UserNamespace) && (!oci.Maps(spec.Linux.UIDMappings, 0) || !oci.Maps(spec.Linux.GIDMappings, 0)) {
		refused = append(refused, "linux.uidMappings and gidMappings (without ID 0, when run as root)")
	}
	for key := range spec.Annotations {
		if strings.HasPrefix(key, "dev.gvisor.flag.") { // it would override ours
			refused = append(refused, "annotations ("+key+")")
		}
	}
	return tiers.Unsupported(tiers.GVisor, refused)
}
