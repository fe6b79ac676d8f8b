package seatbelt_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/conformance"
	"oz0/oci"
	"oz0/runtime/protect"
	"oz0/runtime/session"
	"oz0/runtime/sessiontest"
	"oz0/seatbelt"
	"oz0/tiers"
)

// offline is the tier on any system: it can be chosen, and so have a bundle written, but not started.
type offline struct{ seatbelt.Tier }

func (offline) Locate(tiers.Host) (string, error)               { return "", nil }
func (offline) Version(context.Context, string) (string, error) { return "", nil }
func (offline) Start(tiers.Launch) (tiers.Process, error)       { return nil, errors.ErrUnsupported }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scene is the suite's layout with the spec that a session in it gets.
type scene struct {
	root   string
	bundle *oci.Bundle
}

func arrange(t *testing.T, adjust func(root string, cfg *session.Config)) scene {
	t.Helper()
	root := sessiontest.Dir(t)
	cfg, err := conformance.Arrange(root)
	check(t, err)
	cfg.Command = []string{"true"}
	check(t, os.WriteFile(root+"/oz0-node", nil, 0o755))
	if adjust != nil {
		adjust(root, &cfg)
	}
	node, err := session.Open(session.Options{DataDir: root + "/node/data", Program: root + "/oz0-node", Tiers: []tiers.Tier{offline{}}})
	check(t, err)
	bundle := &oci.Bundle{Dir: root + "/node/data/run/job/bundle"} // where a live session has it
	check(t, node.WriteBundle(bundle.Dir, cfg))
	data, err := os.ReadFile(bundle.Dir + "/config.json")
	check(t, err)
	check(t, json.Unmarshal(data, &bundle.Spec))
	return scene{root, bundle}
}

func (s scene) lower(t *testing.T) *seatbelt.Plan {
	t.Helper()
	plan, err := seatbelt.Lower(s.bundle, callerOf(s.bundle.Spec))
	check(t, err)
	return plan
}

func callerOf(spec *specs.Spec) seatbelt.Caller {
	return seatbelt.Caller{
		UID: spec.Process.User.UID, GID: spec.Process.User.GID, Mark: "MARK",
		Respell: func(path string) string { return path }, Empty: func(dir string) bool { return filepath.Base(dir) == "rootfs" },
	}
}

// attempt is something that a session tries, which takes all its requests.
type attempt struct {
	name     string
	allowed  bool
	requests []request
}

func file(op, path string) request { return request{op: "file-" + op, path: path} }

// requests returns what the kernel asks before an access has had any effect.
func (s scene) requests(op conformance.Op, name string) []request {
	path, _, _ := protect.Follow(filepath.Join(s.root, name))
	switch op {
	case conformance.Read, conformance.List:
		return []request{file("read-data", path)}
	case conformance.Write:
		return []request{file("write-data", path)}
	case conformance.Chmod:
		return []request{file("write-mode", path)}
	case conformance.Link:
		return []request{file("link", path), file("write-create", s.root+"/work/alias")}
	case conformance.Rename:
		return []request{file("write-unlink", path), file("write-create", path+".moved")}
	case conformance.Remove:
		return []request{file("write-unlink", path)}
	case conformance.Create:
		var requests []request
		for _, err := os.Lstat(path); err != nil; _, err = os.Lstat(path) {
			requests, path = append(requests, file("write-create", path)), filepath.Dir(path)
		}
		return requests
	}
	panic("unknown operation " + op)
}

func (s scene) attempts() []attempt {
	var all []attempt
	for _, a := range conformance.Accesses() {
		all = append(all, attempt{fmt.Sprint(a.Op, " ", a.Path), a.Allowed, s.requests(a.Op, a.Path)})
	}
	add := func(allowed bool, requests ...request) {
		for _, q := range requests {
			all = append(all, attempt{strings.ReplaceAll(fmt.Sprint(q), s.root, ""), allowed, []request{q}})
		}
	}
	s.addFiles(add)
	s.addNetwork(add)
	addProcesses(add)
	return all
}

// addFiles holds what only a tier without mounts could get wrong.
func (s scene) addFiles(add func(bool, ...request)) {
	work, data := s.root+"/work", s.root+"/node/data"
	clone := func(path, kind string) request {
		return request{op: "file-clone", path: path, facts: map[string]string{"vnode-type": kind}}
	}
	add(true, file("write-create", s.bundle.Dir+"/home/x"), file("write-create", s.bundle.Dir+"/tmp/x"), file("read-data", s.bundle.Dir+"/etc/gitconfig"),
		file("read-metadata", data+"/run"), file("read-metadata", s.root), file("read-data", "/"), file("write-times", work),
		file("write-data", "/dev/null"), clone(s.root+"/shown/file", "REGULAR-FILE"),
		request{op: "process-exec", path: s.root + "/oz0-node"}, request{op: "process-exec", path: "/usr/bin/true"})
	add(false, file("write-data", s.bundle.Dir+"/config.json"), file("write-data", s.bundle.Dir+"/etc/gitconfig"), file("read-data", data+"/run"),
		file("read-data", s.root), file("read-metadata", data+"/secret"), file("write-mode", data), file("write-data", s.root+"/oz0-node"),
		file("write-unlink", work), file("write-create", work), file("write-create", work+"/.git"), file("write-create", work+"/.vscode"),
		file("write-flags", work+"/.git/config"), file("write-xattr", work+"/.git/config"), file("link", data+"/secret"), file("read-data", "/dev/disk0"),
		clone(data+"/secret", "REGULAR-FILE"), clone(s.root+"/neighbour/secret", "REGULAR-FILE"), clone(s.root+"/node", "DIRECTORY"),
		request{op: "process-exec", path: data + "/secret"}, request{op: "file-mount", path: work}, fact("system-fcntl", "fcntl-command", "80"))
}

func (s scene) addNetwork(add func(bool, ...request)) {
	proxy := s.bundle.Spec.Annotations[oci.AnnotationPorts]
	port, _ := strconv.Atoi(proxy)
	dial := func(address string) request { return request{op: "network-outbound", remote: address} }
	bind := func(address string) request { return request{op: "network-bind", local: address} }
	own, unix := "unix-socket "+s.bundle.Dir+"/tmp/s", "unix-socket "+s.root
	add(true, dial("tcp localhost:"+proxy), dial(own), bind(own), fact("system-socket", "socket-domain", "AF_UNIX"))
	add(false, dial(fmt.Sprint("tcp localhost:", port+1)), dial("tcp localhost:22"), dial("udp localhost:"+proxy),
		dial("tcp 192.0.2.1:443"), dial("tcp 192.0.2.1:"+proxy), dial("udp 192.0.2.1:53"), dial("udp localhost:53"),
		bind("tcp localhost:"+proxy), bind("tcp localhost:3000"), request{op: "network-inbound", local: "tcp localhost:3000"},
		dial("unix-socket /private/var/run/mDNSResponder"), dial("unix-socket /private/var/run/docker.sock"),
		dial(unix+"/node/data/run/job/control"), dial(unix+"/neighbour/agent"), dial(unix+"/shown/s"), bind(unix+"/work/.git/hooks/s"),
		fact("system-socket", "socket-domain", "AF_SYSTEM"))
	for name := range strings.FieldsSeq("dnssd.service trustd.agent SecurityServer cfprefsd.agent pasteboard.1 coreservices.launchservicesd") {
		add(false, fact("mach-lookup", "global-name", "com.apple."+name))
	}
}

func addProcesses(add func(bool, ...request)) {
	pty := func(op, extension, command string) request {
		return request{op: "file-" + op, path: "/dev/ttys004", facts: map[string]string{"extension": extension, "ioctl-command": command}}
	}
	const inside, tiocsti = "com.apple.sandbox.pty", "2147578994"
	add(true, request{op: "process-fork"}, request{op: "pseudo-tty"}, fact("signal", "target", "same-sandbox"), fact("sysctl-read", "sysctl-name", "hw.ncpu"),
		pty("write-data", inside, ""), pty("ioctl", inside, "1"), fact("mach-lookup", "global-name", "ai.oz0.in.MARK"))
	add(false, fact("signal", "target", "others"), fact("process-info-pidinfo", "target", "others"), fact("process-info-listpids", "target", "others"),
		fact("sysctl-read", "sysctl-name", "kern.procargs2"), fact("mach-priv-task-port", "target", "others"),
		fact("mach-priv-task-port", "target", "same-sandbox"), fact("syscall-unix", "syscall-number", "26"),
		pty("read-data", "", ""), pty("ioctl", inside, tiocsti), fact("mach-lookup", "global-name", "ai.oz0.out.MARK"),
		fact("ipc-posix-shm-read-data", "ipc-posix-name", "/other"))
	for op := range strings.FieldsSeq("lsopen appleevent-send job-creation mach-register nvram-get iokit-open ipc-sysv-shm") {
		add(false, request{op: op})
	}
}

// misjudged names the attempts that go the wrong way.
func misjudged(t *testing.T, plan *seatbelt.Plan, how reading, attempts []attempt) (wrong []string) {
	t.Helper()
	e, err := load(plan)
	check(t, err)
	for _, a := range attempts {
		if e.allows(how, a.requests...) != a.allowed {
			wrong = append(wrong, a.name)
		}
	}
	return wrong
}

func expect(t *testing.T, plan *seatbelt.Plan, attempts ...attempt) {
	t.Helper()
	for _, how := range readings {
		if wrong := misjudged(t, plan, how, attempts); len(wrong) > 0 {
			t.Errorf("if %s, these go the wrong way:\n%s", how.name, strings.Join(wrong, "\n"))
		}
	}
}

func TestTheSuiteHoldsUnderEveryReading(t *testing.T) {
	s := arrange(t, nil)
	plan, attempts := s.lower(t), s.attempts()
	t.Log(len(attempts), "attempts,", len(readings), "readings")
	expect(t, plan, attempts...)
	e, err := load(plan)
	check(t, err)
	for _, how := range readings {
		// The one grant that follows a denial. Were the denial to win, less would be allowed.
		if !e.allows(how, fact("process-info-pidinfo", "target", "same-sandbox")) && how.name != denialWins {
			t.Errorf("if %s, a session cannot see its own processes", how.name)
		}
	}
	for _, r := range e.rules {
		if names(r.operations, "network-outbound") && strings.Contains(fmt.Sprint(r.filters), "{local ") {
			t.Errorf("an outbound rule is keyed on the local address: %v", r)
		}
	}
}

func TestAWeakenedProfileIsCaught(t *testing.T) {
	s := arrange(t, nil)
	plan, attempts := s.lower(t), s.attempts()
	for _, c := range []struct{ name, pattern, with, caught string }{
		{"an allowing default", `\(deny default\)`, "(allow default)", "read neighbour/secret"},
		{"no pins", `\(deny file-write-create file-write-unlink file-link `, "(allow file-write-create file-write-unlink ", "rename work/.git"},
		{"links left open", `\(deny file-link`, "(deny file-mknod", "link shown/file"},
		{"reading everywhere", `\(allow process-fork\)`, "(allow file-read-data)", "list neighbour"},
		{"every loopback port", `localhost:\d+`, "localhost:*", "localhost:22"},
		{"the port on any host", `localhost:`, "*:", "192.0.2.1"},
		{"UDP", `remote tcp`, "remote ip", "udp localhost"},
		{"outbound by the local address", `remote tcp`, "local ip", "192.0.2.1:443"},
		{"every Unix socket", `\(allow process-fork\)`, "(allow network-outbound (remote unix-socket))", "docker.sock"},
		{"all of kern.proc", `kern\.proc\.pid\.`, "kern.proc", "kern.procargs2"},
		{"others' process details", `\(deny process-info\* process-info-pidinfo`, "(deny", "process-info-pidinfo"},
		{"the user's terminals", `\(extension "[^"]*"\)`, "", "/dev/ttys004"},
	} {
		weak := *plan
		weak.Profile = regexp.MustCompile(c.pattern).ReplaceAllString(plan.Profile, c.with)
		for _, how := range readings {
			if wrong := misjudged(t, &weak, how, attempts); !strings.Contains(strings.Join(wrong, "\n"), c.caught) {
				t.Errorf("%s, if %s: want %q among the faults, got %q", c.name, how.name, c.caught, wrong)
			}
		}
	}
}

func TestAWeakenedSpecIsCaught(t *testing.T) {
	for caught, weaken := range map[string]func(scene){
		"write work/.git/config": func(s scene) { s.bundle.Spec.Linux.ReadonlyPaths = nil },
		"read node/data/secret": func(s scene) {
			s.bundle.Spec.Mounts = slices.DeleteFunc(s.bundle.Spec.Mounts, func(m specs.Mount) bool { return m.Destination == s.root+"/node/data" })
		},
	} {
		s := arrange(t, nil)
		weaken(s)
		for _, how := range readings {
			if wrong := misjudged(t, s.lower(t), how, s.attempts()); !slices.Contains(wrong, caught) {
				t.Errorf("if %s: want %q among the faults, got %q", how.name, caught, wrong)
			}
		}
	}
}

// The readings are worth having only if they disagree on a profile that leans on the order of its rules.
func TestTheReadingsDiffer(t *testing.T) {
	profiles := []string{
		`(allow file-read-data (subpath "/a")) (deny file-read* (subpath "/a"))`,
		`(deny file-read* (subpath "/a")) (allow file-read* (subpath "/a"))`,
		`(allow file-read* (subpath "/a")) (deny file-read*)`,
		`(allow file-read* (require-all (subpath "/a"))) (deny file-read* (subpath "/a"))`,
	}
	for i, want := range []string{"-+--", "++--", "----", "-++-", "-+-+"} {
		got := ""
		for _, rules := range profiles {
			e, err := load(&seatbelt.Plan{Profile: "(version 1) (begin (deny default) " + rules + ")"})
			check(t, err)
			got += map[bool]string{true: "+", false: "-"}[e.allows(readings[i], file("read-data", "/a/b"))]
		}
		if got != want {
			t.Errorf("if %s: got %s, want %s", readings[i].name, got, want)
		}
	}
}

func TestWhatASessionAsksForIsGranted(t *testing.T) {
	s := arrange(t, func(root string, _ *session.Config) {
		check(t, os.WriteFile(root+"/node/data/node.yaml", []byte("macos: {trustd: true}\n"), 0o600))
		check(t, os.WriteFile(root+"/node/data/tenant.yaml", []byte("egress: [localhost:5432]\n"), 0o600))
	})
	s.bundle.Spec.Linux.Seccomp = oci.Seccomp(true) // a session is refused this on a Linux without Yama
	expect(t, s.lower(t),
		attempt{"trustd", true, []request{fact("mach-lookup", "global-name", "com.apple.trustd.agent")}},
		attempt{"a listed port", true, []request{{op: "network-outbound", remote: "tcp localhost:5432"}}},
		attempt{"tracing", true, []request{fact("mach-priv-task-port", "target", "same-sandbox"), fact("syscall-unix", "syscall-number", "26")}},
		attempt{"tracing others", false, []request{fact("mach-priv-task-port", "target", "others")}},
	)
}

func TestAGrantWorksAsItWasSpelt(t *testing.T) {
	s := arrange(t, func(root string, cfg *session.Config) {
		check(t, errors.Join(os.Symlink("../work", root+"/neighbour/link"), os.Symlink("../work", root+"/neighbour/other")))
		cfg.Workdir = root + "/neighbour/link"
	})
	expect(t, s.lower(t),
		attempt{"the link", true, []request{file("read-metadata", s.root+"/neighbour/link"), file("read-metadata", s.root+"/neighbour")}},
		attempt{"another link", false, []request{file("read-metadata", s.root+"/neighbour/other")}},
		attempt{"its directory", false, s.requests(conformance.List, "neighbour")},
	)
}

func TestAGrantAboveHomeLeavesItHidden(t *testing.T) {
	s := arrange(t, func(root string, cfg *session.Config) {
		check(t, os.MkdirAll(root+"/granted/home/src/shared", 0o700))
		t.Setenv("HOME", root+"/granted/home")
		cfg.Write = append(cfg.Write, root+"/granted/home/src/shared")
	})
	expect(t, s.lower(t),
		attempt{"the grant inside", true, s.requests(conformance.Create, "granted/home/src/shared/x")},
		attempt{"HOME", false, s.requests(conformance.Read, "granted/home/secret")},
		attempt{"beside the grant", false, s.requests(conformance.Read, "granted/home/src/secret")},
	)
}
