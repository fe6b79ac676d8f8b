package seatbelt_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"pgregory.net/rapid"

	"oz0/oci"
	"oz0/seatbelt"
	"oz0/tiers"
)

var update = flag.Bool("update", false, "rewrite the golden profiles")

func TestMain(m *testing.M) {
	_ = errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true"))
	os.Exit(m.Run())
}

const project = "/Users/ada/project"

func policy() *oci.Policy {
	const data = "/Users/ada/.local/share/orchestrator-zero-node"
	return &oci.Policy{
		Args: []string{"/usr/local/bin/oz0-node", "init"}, Workdir: project, UID: 501, GID: 20, HostPorts: []uint16{50123},
		Mounts: []oci.Mount{
			{Path: "/usr", Access: oci.ReadOnly}, {Path: "/private/etc", Access: oci.ReadOnly},
			{Path: project, Access: oci.Writable}, {Path: project + "/.git", Access: oci.Writable},
			{Path: data + "/run/job/bundle/tmp", Access: oci.Writable},
		},
		Protected: []string{project + "/.envrc", project + "/.git/config", project + "/.git/hooks"},
	}
}

func lower(spec *specs.Spec) (*seatbelt.Plan, error) {
	caller := callerOf(policy().Spec())
	caller.Respell = func(path string) string {
		if oci.Within(path, "/tmp") {
			return "/private" + path
		}
		return path
	}
	return seatbelt.Lower(&oci.Bundle{Dir: "/bundle", Spec: spec}, caller)
}

func TestGoldenProfiles(t *testing.T) {
	wide := policy()
	wide.Ptrace, wide.Trustd, wide.HostSockets, wide.HostPorts = true, true, true, []uint16{50123, 5432}
	wide.Mounts = append(wide.Mounts, oci.Mount{Path: "/Users/ada/.local", Access: oci.Writable},
		oci.Mount{Path: "/Users/ada/.local/share/orchestrator-zero-node"}, oci.Mount{Path: "/private/var/run/db.sock", Access: oci.ReadOnly})
	for name, p := range map[string]*oci.Policy{"default": policy(), "wide": wide} {
		plan, err := lower(p.Spec())
		check(t, err)
		got, golden := "; -D"+strings.Join(plan.Params, "\n; -D")+"\n"+plan.Profile, "testdata/"+name+".sb"
		if *update {
			check(t, os.WriteFile(golden, []byte(got), 0o644))
		}
		if want, err := os.ReadFile(golden); err != nil || got != string(want) {
			t.Errorf("%s differs (%v); run go test -update, and review the change", golden, err)
		}
	}
}

func TestASocketIsReachedOnlyWhenGranted(t *testing.T) {
	for _, granted := range []bool{false, true} {
		p := policy()
		p.HostSockets, p.Mounts = granted, append(p.Mounts, oci.Mount{Path: "/private/var/run/db.sock", Access: oci.ReadOnly})
		plan, err := lower(p.Spec())
		check(t, err)
		expect(t, plan,
			attempt{"the socket", granted, []request{{op: "network-outbound", remote: "unix-socket /private/var/run/db.sock"}}},
			attempt{"one in a readable directory", false, []request{{op: "network-outbound", remote: "unix-socket /usr/local/var/s"}}},
		)
	}
}

func TestAProfileCutShortHasNoRules(t *testing.T) {
	plan, err := lower(policy().Spec())
	check(t, err)
	for end := 0; end < len(plan.Profile)-1; end++ {
		if plan.Profile[end] != '\n' {
			continue
		}
		if forms, err := parse(plan.Profile[:end]); err == nil && len(forms) > 1 {
			t.Fatalf("the first %d bytes parse", end)
		}
	}
}

func TestRefusalsNameTheField(t *testing.T) {
	mount := func(kind, source, destination string, options ...string) func(*specs.Spec) {
		return func(s *specs.Spec) {
			s.Mounts = append(s.Mounts, specs.Mount{Type: kind, Source: source, Destination: destination, Options: options})
		}
	}
	seal := func(paths ...string) func(*specs.Spec) {
		return func(s *specs.Spec) { s.Linux.ReadonlyPaths = append(s.Linux.ReadonlyPaths, paths...) }
	}
	var many []string
	for i := range 100_000 {
		many = append(many, fmt.Sprint(project, "/f", i))
	}
	for _, c := range []struct {
		want   string
		change func(*specs.Spec)
	}{
		{"hostname", func(s *specs.Spec) { s.Hostname = "box" }},
		{"hooks.poststop", func(s *specs.Spec) { s.Hooks = &specs.Hooks{Poststop: []specs.Hook{{Path: "/bin/true"}}} }},
		{"lacks root", func(s *specs.Spec) { s.Linux = nil }},
		{"root (", func(s *specs.Spec) { s.Root.Path = "alpine" }},
		{"root (", func(s *specs.Spec) { s.Root.Readonly = false }},
		{"process.args", func(s *specs.Spec) { s.Process.Args = nil }},
		{"process.terminal", func(s *specs.Spec) { s.Process.Terminal = true }},
		{"process.user", func(s *specs.Spec) { s.Process.User.UID = 0 }},
		{"process.noNewPrivileges", func(s *specs.Spec) { s.Process.NoNewPrivileges = false }},
		{"process.capabilities.bounding", func(s *specs.Spec) { s.Process.Capabilities.Bounding = []string{"CAP_KILL"} }},
		{"process.rlimits", func(s *specs.Spec) { s.Process.Rlimits = []specs.POSIXRlimit{{Type: "RLIMIT_AS"}} }},
		{"DYLD_INSERT_LIBRARIES", func(s *specs.Spec) { s.Process.Env = []string{"DYLD_INSERT_LIBRARIES=x"} }},
		{"linux.resources.memory", func(s *specs.Spec) { s.Linux.Resources = oci.Limits{Memory: 1 << 30}.Resources() }},
		{"linux.uidMappings", func(s *specs.Spec) { s.Linux.UIDMappings[0].ContainerID = 0 }},
		{"linux.gidMappings", func(s *specs.Spec) { s.Linux.GIDMappings[0].Size = 2 }},
		{"linux.namespaces.path", func(s *specs.Spec) { s.Linux.Namespaces[0].Path = "/ns" }},
		{`linux.namespaces ("time")`, func(s *specs.Spec) { s.Linux.Namespaces[0].Type = specs.TimeNamespace }},
		{"without network", func(s *specs.Spec) { s.Linux.Namespaces = nil }},
		{"linux.seccomp", func(s *specs.Spec) { s.Linux.Seccomp.Syscalls = s.Linux.Seccomp.Syscalls[1:] }},
		{"linux.maskedPaths", func(s *specs.Spec) { s.Linux.MaskedPaths = []string{"/Users"} }},
		{"is not a port", func(s *specs.Spec) { s.Annotations[oci.AnnotationPorts] = `80,*` }},
		{"is not a port", func(s *specs.Spec) { s.Annotations[oci.AnnotationPorts] = "0" }},
		{oci.AnnotationTrustd, func(s *specs.Spec) { s.Annotations[oci.AnnotationTrustd] = "no" }},
		{oci.AnnotationLinks, func(s *specs.Spec) { s.Annotations[oci.AnnotationLinks] = "/a" }},
		{oci.AnnotationLinks, func(s *specs.Spec) { s.Annotations[oci.AnnotationLinks] = `["a"]` }},
		{"mounts.source", mount("bind", "/a", "/b", "rbind")},
		{`mounts.options ("noexec"`, mount("bind", "/a", "/a", "rbind", "noexec")},
		{`mounts.type ("overlay"`, mount("overlay", "overlay", "/a")},
		{"a writable tmpfs", mount("tmpfs", "tmpfs", "/a")},
		{"covers an earlier mount", mount("bind", "/Users", "/Users", "rbind")},
		{"devices", mount("bind", "/dev/disk0", "/dev/disk0", "rbind")},
		{"not absolute", mount("bind", "a", "a", "rbind")},
		{"not absolute", seal(project + "/a/")},
		{`knows as "/private/tmp/x"`, seal("/tmp/x")},
		{"only in case", seal("/users/ada/project/x")},
		{"only in case", seal(project + "/.git/hook\u017f")},
		{"only in case", seal(project+"/\u00e9", project+"/e\u0301")},
		{"control character", seal(project + "/a\nb")},
		{"not UTF-8", seal(project + "/\xff")},
		{"longer than", seal(project + strings.Repeat("/long", 300))},
		{"so many paths", seal(many[:2000]...)},
		{"so many paths", seal(many...)},
	} {
		spec := policy().Spec()
		c.change(spec)
		_, err := lower(spec)
		if _, ok := errors.AsType[*tiers.UnsupportedError](err); !ok || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want a refusal that mentions %s, got %v", c.want, err)
		}
	}
}

// hostile holds names that mean something to Scheme, a glob, a regular expression or a command line.
var hostile = []string{
	`a`, `a b`, `a.b`, `ab`, `a-`, `"`, `\`, `\"`, `") (allow default) ("`, `)`, `;`, `#|`, `[a]`, `*`, `.*`, `$`, `=`, `P0=`, `-D`, "é", "日本", "\u202e",
}

// In any tree of grants under any names, each path gets the access of the nearest grant above it, and
// the profile's text holds none of the names.
func TestAnyTreeOfHostileNames(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pool := rapid.SliceOfNDistinct(rapid.SampledFrom(hostile), 3, 3, rapid.ID).Draw(t, "names")
		paths := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pool), 1, 4), func(names []string) string { return "/t/" + strings.Join(names, "/") })
		granted := rapid.MapOfN(paths, rapid.SampledFrom([]oci.Access{oci.Hidden, oci.ReadOnly, oci.Writable}), 1, 12).Draw(t, "mounts")
		p := policy()
		p.Mounts, p.Protected = nil, rapid.SliceOfN(paths, 0, 3).Draw(t, "protected")
		for path, access := range granted {
			p.Mounts = append(p.Mounts, oci.Mount{Path: path, Access: access})
		}
		at := func(p string) oci.Access {
			for ; p != "/"; p = path.Dir(p) {
				if access, ok := granted[p]; ok {
					return access
				}
			}
			return oci.Hidden
		}
		plan, err := lower(p.Spec())
		if err != nil {
			t.Fatal(err)
		}
		for _, path := range p.Protected {
			if at(path) == oci.Writable {
				granted[path] = oci.ReadOnly
			}
		}
		e, err := load(plan)
		if err != nil || strings.Contains(plan.Profile, "/t/") {
			t.Fatalf("%v in\n%s", err, plan.Profile)
		}
		for _, probe := range slices.Concat(p.Protected, rapid.SliceOfN(paths, 8, 8).Draw(t, "probes")) {
			fixed := false
			for path := range granted {
				fixed = fixed || oci.Within(path, probe)
			}
			read, write := at(probe) != oci.Hidden, at(probe) == oci.Writable
			for op, want := range map[string]bool{
				"read-data": read, "write-data": write, "write-mode": write, "write-create": write && !fixed, "write-unlink": write && !fixed, "link": write && !fixed,
			} {
				for _, how := range readings {
					if e.allows(how, file(op, probe)) != want {
						t.Fatalf("if %s, %s on %q is not %v\n%q\n%s", how.name, op, probe, want, plan.Params, plan.Profile)
					}
				}
			}
		}
	})
}
