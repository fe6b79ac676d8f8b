package seatbelt

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
	"oz0/tiers"
)

// enforced holds the spec's fields that Lower reads. It refuses those of their values that it cannot honour.
var enforced = []string{
	"ociVersion", "annotations", "root",
	"mounts.destination", "mounts.type", "mounts.source", "mounts.options",
	"process.args", "process.env", "process.cwd", "process.user.uid", "process.user.gid", "process.noNewPrivileges",
	"linux.uidMappings", "linux.gidMappings", "linux.namespaces.type", "linux.seccomp",
	"linux.maskedPaths", "linux.readonlyPaths",
}

// Caller is what Lower needs to know of the host.
type Caller struct {
	UID, GID uint32
	Mark     Mark
	// Respell returns a path as the kernel matches it.
	Respell func(path string) string
	// Empty reports whether a directory exists and holds nothing.
	Empty func(dir string) bool
}

// Plan is a spec in the terms of sandbox-exec.
type Plan struct {
	Profile string
	// Params holds KEY=VALUE for each path. As data, no path can change what the profile means.
	Params []string
}

type lowering struct {
	profile
	spec    *specs.Spec
	caller  Caller
	files   tree
	binds   []string
	ptys    bool
	refused []string
}

// Lower turns a bundle into a plan. It changes nothing.
func Lower(bundle *oci.Bundle, caller Caller) (*Plan, error) {
	spec := bundle.Spec
	l := &lowering{spec: spec, caller: caller, files: newTree(), refused: oci.Unlisted(spec, enforced)}
	if spec.Root == nil || spec.Process == nil || spec.Linux == nil {
		l.refuse("a spec that lacks root, process or linux")
	} else {
		if !spec.Root.Readonly || !caller.Empty(bundle.Rootfs()) {
			l.refuse("root (other than empty and read-only)")
		}
		l.checkProcess()
		l.checkIsolation()
		l.readMounts()
		l.readPathLists()
		l.readLinks()
		l.write()
	}
	if l.tooLarge() {
		l.refuse("so many paths (at most %d bytes of them inside one directory, and %d in all)", maxRuleBytes/2, maxParamBytes)
	}
	if len(l.refused) > 0 {
		return nil, &tiers.UnsupportedError{Tier: tiers.Seatbelt, Fields: l.refused}
	}
	return l.plan(), nil
}

func (l *lowering) refuse(format string, args ...any) {
	const most = 20
	if what := fmt.Sprintf(format, args...); len(l.refused) < most && !slices.Contains(l.refused, what) {
		l.refused = append(l.refused, what)
	}
}

func (l *lowering) checkProcess() {
	process := l.spec.Process
	if len(process.Args) == 0 {
		l.refuse("process.args (empty)")
	}
	if process.User.UID != l.caller.UID || process.User.GID != l.caller.GID {
		l.refuse("process.user (other than the caller)")
	}
	if !process.NoNewPrivileges {
		l.refuse("process.noNewPrivileges (false)") // a setuid program never starts
	}
	for _, entry := range process.Env {
		// macOS drops these, or else sandbox-exec obeys them while it is still unconfined.
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "DYLD_") {
			l.refuse("process.env (%q)", name)
		}
	}
}

// checkIsolation accepts the namespaces, mappings and filter whose intent every profile has.
func (l *lowering) checkIsolation() {
	linux := l.spec.Linux
	missing := []specs.LinuxNamespaceType{specs.MountNamespace, specs.PIDNamespace, specs.NetworkNamespace, specs.IPCNamespace}
	for _, ns := range linux.Namespaces {
		switch ns.Type {
		case specs.MountNamespace, specs.PIDNamespace, specs.NetworkNamespace, specs.IPCNamespace:
			missing = slices.DeleteFunc(missing, func(t specs.LinuxNamespaceType) bool { return t == ns.Type })
		case specs.UserNamespace, specs.UTSNamespace, specs.CgroupNamespace: // no ID, host name or limit can be changed
		default:
			l.refuse("linux.namespaces (%q)", ns.Type)
		}
	}
	for _, t := range missing {
		l.refuse("linux.namespaces (without %s)", t)
	}
	own := func(field string, mappings []specs.LinuxIDMapping, id uint32) {
		if len(mappings) > 0 && !slices.Equal(mappings, []specs.LinuxIDMapping{{ContainerID: id, HostID: id, Size: 1}}) {
			l.refuse("%s (other than the caller to itself)", field)
		}
	}
	own("linux.uidMappings", linux.UIDMappings, l.caller.UID)
	own("linux.gidMappings", linux.GIDMappings, l.caller.GID)
	given, _ := json.Marshal(linux.Seccomp)
	ours, _ := json.Marshal(oci.Seccomp(oci.AllowsPtrace(l.spec)))
	if linux.Seccomp != nil && !bytes.Equal(given, ours) {
		l.refuse("linux.seccomp (other than the profile of oz0's sessions)")
	}
}

func (l *lowering) readMounts() {
	var unsealed []string
	for _, m := range l.spec.Mounts {
		has := func(option string) bool { return slices.Contains(m.Options, option) }
		switch kind := m.Type + " " + m.Destination; {
		case kind == "proc /proc", kind == "tmpfs /dev", kind == "tmpfs /dev/shm":
			// Every profile has its own processes' details, the plain devices and some shared memory.
			l.checkOptions(m, "noexec", "mode=755", "mode=1777")
		case kind == "devpts /dev/pts":
			l.checkOptions(m, "noexec", "newinstance", "ptmxmode=0666", "mode=0620")
			l.ptys = true
		case has("bind") || has("rbind"):
			l.checkOptions(m, "bind", "rbind", "rw")
			if m.Source != m.Destination {
				l.refuse("mounts.source (%q, at another path)", m.Source)
			}
			l.binds = append(l.binds, m.Destination)
			if has("ro") {
				l.mount(m.Destination, readable)
			} else {
				l.mount(m.Destination, writable)
			}
		case m.Type == "tmpfs":
			l.checkOptions(m, "noexec", "mode=755")
			l.mount(m.Destination, hidden)
			if !has("ro") {
				unsealed = append(unsealed, m.Destination)
			}
		default:
			l.refuse("mounts.type (%q at %q)", m.Type, m.Destination)
		}
	}
	for _, path := range unsealed {
		// A tmpfs that hides a directory is writable only for the sake of the mount points in it.
		if !l.files.above[path] {
			l.refuse("mounts.type (a writable tmpfs at %q)", path)
		}
	}
}

func (l *lowering) checkOptions(m specs.Mount, known ...string) {
	for _, option := range m.Options {
		if !slices.Contains(known, option) && !slices.Contains([]string{"ro", "nosuid", "nodev"}, option) {
			l.refuse("mounts.options (%q at %q)", option, m.Destination)
		}
	}
}

func (l *lowering) mount(path string, a access) {
	if l.files.above[path] {
		l.refuse("mounts.destination (%q, which covers an earlier mount)", path)
	} else if l.checkPath("mounts.destination", path) {
		l.files.set(path, a)
	}
}

// readPathLists only ever takes access away. Mounts below a read-only path keep their own, as in runc.
func (l *lowering) readPathLists() {
	for _, path := range l.spec.Linux.ReadonlyPaths {
		if l.checkPath("linux.readonlyPaths", path) && l.files.at(path) == writable {
			l.files.set(path, readable)
		}
	}
	for _, path := range l.spec.Linux.MaskedPaths {
		switch {
		case oci.Within(path, "/proc"): // macOS has none
		case l.files.above[path]:
			l.refuse("linux.maskedPaths (%q, which covers a mount)", path)
		case l.checkPath("linux.maskedPaths", path):
			l.files.set(path, hidden)
		}
	}
}

// readLinks need not ask how the kernel spells a link: a wrong spelling only fails to grant.
func (l *lowering) readLinks() {
	list, ok := l.spec.Annotations[oci.AnnotationLinks]
	var links []string
	if ok && json.Unmarshal([]byte(list), &links) != nil {
		l.refuse("annotations (%s: not a JSON list of paths)", oci.AnnotationLinks)
	}
	for _, link := range links {
		if why := unfit(link); why != "" {
			l.refuse("annotations (%s: %.200q, which %s)", oci.AnnotationLinks, link, why)
		} else {
			l.files.links = append(l.files.links, link)
		}
	}
}

// checkPath refuses a path that a rule might fail to match, which would leave a denial without effect.
func (l *lowering) checkPath(field, path string) bool {
	why := unfit(path)
	if why == "" {
		if spelt := l.caller.Respell(path); spelt != path {
			why = fmt.Sprintf("the kernel knows as %q", spelt)
		} else if other := l.files.claim(path); other != "" {
			why = fmt.Sprintf("differs from %q only in case or Unicode form", other)
		}
	}
	if why != "" {
		l.refuse("%s (%.200q, which %s)", field, path, why)
	}
	return why == ""
}

func (l *lowering) ports() []uint64 {
	ports := map[uint64]bool{}
	if list, ok := l.spec.Annotations[oci.AnnotationPorts]; ok {
		for word := range strings.SplitSeq(list, ",") {
			port, err := strconv.ParseUint(word, 10, 16)
			if ports[port] = true; err != nil || port == 0 {
				l.refuse("annotations (%s: %.20q is not a port)", oci.AnnotationPorts, word)
			}
		}
	}
	return slices.Sorted(maps.Keys(ports))
}

func (l *lowering) granted(annotation string) bool {
	value, ok := l.spec.Annotations[annotation]
	if ok && value != "granted" {
		l.refuse("annotations (%s: %.20q)", annotation, value)
	}
	return ok
}
