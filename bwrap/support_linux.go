package bwrap

import (
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
	"oz0/tiers"
)

// byOptions holds the spec's fields that bubblewrap's options can express.
var byOptions = []string{
	"ociVersion", "annotations", "hostname", "root",
	"mounts.destination", "mounts.type", "mounts.source", "mounts.options",
	"process.args", "process.env", "process.cwd", "process.user.uid", "process.user.gid", "process.noNewPrivileges",
	"linux.uidMappings", "linux.gidMappings", "linux.namespaces.type",
	"linux.seccomp.defaultAction", "linux.seccomp.defaultErrnoRet", "linux.seccomp.syscalls", "linux.seccomp.architectures",
	"linux.maskedPaths",
}

// byStage holds the fields that only a container has, through its stage.
var byStage = []string{
	"domainname", "hooks", "process.terminal", "process.consoleSize", "process.user.umask", "process.user.additionalGids",
	"process.capabilities", "process.rlimits", "process.oomScoreAdj",
	"linux.namespaces.path", "linux.sysctl", "linux.devices", "linux.resources.devices",
	"linux.readonlyPaths", "linux.rootfsPropagation",
	"linux.cgroupsPath", "linux.resources.cpu.shares", "linux.resources.cpu.cpus", "linux.resources.cpu.mems",
}

// Support implements tiers.Runtime.
func (Tier) Support() *oci.Support { return support(true) }

func support(staged bool) *oci.Support {
	s := oci.Support{
		Fields:     byOptions,
		Namespaces: []specs.LinuxNamespaceType{"cgroup", "ipc", "mount", "network", "pid", "user", "uts"},
		Always:     []specs.LinuxNamespaceType{"mount", "user"},
		// bubblewrap makes every mount nosuid and nodev, so suid and dev are not here.
		MountFlags: slices.Concat(oci.Propagations(), strings.Fields(`defaults ro rw nosuid nodev exec noexec
			atime noatime diratime nodiratime relatime strictatime nosymfollow`)),
		MountTypes: map[string][]string{
			"bind":   {"bind", "rbind", "rro", "rnosuid", "rnodev", "rnoexec"},
			"tmpfs":  {"mode=", "size=", "uid=", "gid=", "nr_inodes=", "huge="},
			"devpts": {"newinstance", "ptmxmode=", "mode=", "uid=", "gid=", "max="},
			"proc":   {"hidepid=", "subset=", "gid="},
			"sysfs":  nil, "mqueue": nil, "cgroup": nil,
		},
	}
	if staged {
		// Only the end of a PID namespace ends all of a container.
		s.Fields, s.Always = slices.Concat(byOptions, byStage), []specs.LinuxNamespaceType{"mount", "pid"}
	}
	return tiers.Supporting(s)
}
