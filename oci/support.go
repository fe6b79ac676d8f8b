package oci

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/opencontainers/runtime-spec/specs-go/features"
)

// Support is the table of what a tier enforces. Refusals and the features document both read it.
type Support struct {
	// Fields are named as for Unlisted.
	Fields []string
	// Namespaces can be made. Those in Always are made whether or not the spec lists them, so it must.
	Namespaces, Always []specs.LinuxNamespaceType
	// MountTypes maps each type to the options that it takes besides MountFlags. One that ends in "=" takes any value.
	MountTypes map[string][]string
	MountFlags []string
}

func seccompActions() []string {
	return prefixed("SCMP_ACT_", "ALLOW ERRNO KILL KILL_PROCESS KILL_THREAD LOG TRACE TRAP")
}

func seccompOperators() []string { return prefixed("SCMP_CMP_", "EQ GE GT LE LT MASKED_EQ NE") }

// Refused names the fields and values of spec that the table lacks.
func (s *Support) Refused(spec *specs.Spec) []string {
	refused := Unlisted(spec, s.Fields)
	refuse := func(format string, values ...string) {
		if what := format + " (" + strings.Join(values, " ") + ")"; len(refused) < maxFaults && !slices.Contains(refused, what) {
			refused = append(refused, what)
		}
	}
	for _, m := range spec.Mounts {
		kind := m.Type
		if IsBind(m) {
			kind = "bind"
		}
		own, known := s.MountTypes[kind]
		if !known {
			refuse("mounts.type", fmt.Sprintf("%q", kind), "at", m.Destination)
			continue
		}
		for _, option := range m.Options {
			name, _, _ := strings.Cut(option, "=")
			if !slices.Contains(s.MountFlags, option) && !slices.Contains(own, option) && !slices.Contains(own, name+"=") {
				refuse("mounts.options", option, "at", m.Destination)
			}
		}
	}
	missing := slices.Clone(s.Always)
	for _, ns := range spec.Linux.Namespaces {
		missing = slices.DeleteFunc(missing, func(kind specs.LinuxNamespaceType) bool { return kind == ns.Type })
		if !slices.Contains(s.Namespaces, ns.Type) {
			refuse("linux.namespaces", string(ns.Type))
		}
	}
	for _, kind := range missing {
		refuse("linux.namespaces", "without", string(kind))
	}
	if profile := spec.Linux.Seccomp; profile != nil {
		actions := seccompActions()
		for _, rule := range append([]specs.LinuxSyscall{{Action: profile.DefaultAction}}, profile.Syscalls...) {
			if !slices.Contains(actions, string(rule.Action)) {
				refuse("linux.seccomp", "action", fmt.Sprintf("%q", rule.Action))
			}
		}
	}
	// No tier lets a container open a device but the default ones, which no rule takes away in runc either.
	if r := spec.Linux.Resources; r != nil {
		for _, rule := range r.Devices {
			if rule.Allow && !slices.ContainsFunc(DefaultDevices(), func(d specs.LinuxDevice) bool {
				return rule.Type == d.Type && rule.Major != nil && *rule.Major == d.Major && rule.Minor != nil && *rule.Minor == d.Minor
			}) {
				refuse("linux.resources.devices", "allowing more than the default devices")
			}
		}
	}
	return refused
}

// DefaultDevices are in every container, besides its terminals.
func DefaultDevices() []specs.LinuxDevice {
	device := func(name string, major, minor int64) specs.LinuxDevice {
		return specs.LinuxDevice{Path: "/dev/" + name, Type: "c", Major: major, Minor: minor}
	}
	return []specs.LinuxDevice{device("null", 1, 3), device("zero", 1, 5), device("full", 1, 7), device("random", 1, 8), device("urandom", 1, 9), device("tty", 5, 0)}
}

// Features is the table as the runtime spec's features document.
func (s *Support) Features() features.Features {
	has := func(field string) *bool {
		return new(slices.ContainsFunc(s.Fields, func(f string) bool { return strings.HasPrefix(field+".", f+".") }))
	}
	linux := &features.Linux{
		Cgroup: &features.Cgroup{
			V1: has("linux.resources.pids.limit"), V2: has("linux.resources.pids.limit"),
			Systemd: new(false), SystemdUser: new(false), Rdma: has("linux.resources.rdma"),
		},
		Seccomp: &features.Seccomp{
			Enabled: has("linux.seccomp.syscalls"), Actions: seccompActions(), Operators: seccompOperators(),
			Archs: []string{map[string]string{"amd64": "SCMP_ARCH_X86_64", "arm64": "SCMP_ARCH_AARCH64"}[runtime.GOARCH]},
		},
		Apparmor:        &features.Apparmor{Enabled: has("process.apparmorProfile")},
		Selinux:         &features.Selinux{Enabled: has("process.selinuxLabel")},
		IntelRdt:        &features.IntelRdt{Enabled: has("linux.intelRdt")},
		MountExtensions: &features.MountExtensions{IDMap: &features.IDMap{Enabled: has("mounts.uidMappings")}},
		NetDevices:      &features.NetDevices{Enabled: has("linux.netDevices")},
	}
	if *has("process.capabilities") {
		linux.Capabilities = Capabilities()
	}
	for _, kind := range s.Namespaces {
		linux.Namespaces = append(linux.Namespaces, string(kind))
	}
	doc := features.Features{OCIVersionMin: "1.0.0", OCIVersionMax: specs.Version, Linux: linux, MountOptions: slices.Concat(s.MountFlags, s.MountTypes["bind"])}
	for _, kind := range HookKinds() {
		if *has("hooks." + string(kind)) {
			doc.Hooks = append(doc.Hooks, string(kind))
		}
	}
	doc.Annotations = map[string]string{"ai.oz0.fields": strings.Join(s.Fields, ",")}
	for kind, options := range s.MountTypes {
		doc.Annotations["ai.oz0.mount."+kind] = strings.Join(options, ",")
	}
	return doc
}
