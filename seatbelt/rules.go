package seatbelt

import (
	"fmt"

	"oz0/oci"
)

// Reports differ on which of two matching rules wins. So no grant of a file or a socket overlaps a
// denial: exceptions are cut out of the grant, and then denied as well.

// allowances is what every session gets besides its files. The rest is denied, and with it the
// keychain, the clipboard, preferences, DNS, launchd, Apple events and opening applications.
var allowances = [...]struct{ why, operations, filter, names string }{
	{"getpwuid and getgrouplist, for git and ssh", "mach-lookup", "global-name",
		"com.apple.system.opendirectoryd.libinfo com.apple.system.opendirectoryd.membership"},
	{"time zone changes and os_log; without bsd.dirhelper, confstr gives mktemp the session's TMPDIR", "mach-lookup", "global-name",
		"com.apple.system.notification_center com.apple.logd"},
	{"the notification centre's counters", "ipc-posix-shm-read-data", "ipc-posix-name", "apple.shm.notification_center"},
	{"Python's multiprocessing and joblib", "ipc-posix-sem", "ipc-posix-name-prefix", "/mp- /loky-"},
	{"Python's shared memory and OpenMP", "ipc-posix-shm*", "ipc-posix-name-prefix", "/psm_ /__KMP_REGISTERED_LIB_"},
	{"the machine; kern.procargs2 would show other processes' environments", "sysctl-read", "sysctl-name",
		`kern.argmax kern.boottime kern.hostname kern.ipc.somaxconn kern.maxfilesperproc kern.maxproc kern.ngroups
		kern.osproductversion kern.osrelease kern.ostype kern.osvariant_status kern.osversion kern.secure_kernel
		kern.usrstack64 kern.version sysctl.proc_cputype sysctl.proc_translated vm.loadavg`},
	{"processors, one process by its ID, and getifaddrs", "sysctl-read", "sysctl-name-prefix", "hw. machdep.cpu. kern.proc.pid. net.routetable."},
	{"queries of Java and V8 that count as writes", "sysctl-write", "sysctl-name", "kern.grade_cputype kern.tcsm_enable"},
	{"dyld reads the root directory", "file-read*", "literal", "/"},
	{"links that macOS has on the way to its own files", "file-read-metadata", "literal",
		"/etc /tmp /var /dev /dev/stdin /dev/stdout /dev/stderr /private/var/db/xcode_select_link"},
	{"plain devices", "file-read* file-write-data", "literal", "/dev/null /dev/zero /dev/random /dev/urandom /dev/dtracehelper"},
	{"a process's own descriptors", "file-read* file-write-data", "subpath", "/dev/fd"},
}

const (
	// inPlace holds the ways to change a file that leave its name alone.
	inPlace = "file-write-data file-write-mode file-write-owner file-write-times file-write-xattr"

	tiocsti   = "2147578994"
	sysPtrace = "26"
	// F_MAKECOMPRESSED and F_TRANSFEREXTENTS change a file through a descriptor that is open for reading.
	alteringFcntls = "80 110"
)

func (l *lowering) write() {
	l.deny("default")
	l.comment("the mark, by which the launcher finds this session's processes")
	if !l.caller.Mark.valid() {
		l.refuse("a mark that is not letters and digits")
	}
	l.allow("mach-lookup", each("global-name", l.caller.Mark.allowed())...)
	l.deny("mach-lookup", each("global-name", l.caller.Mark.denied())...)
	l.processRules()
	for _, a := range allowances {
		l.comment(a.why)
		l.allow(a.operations, each(a.filter, a.names)...)
	}
	if l.granted(oci.AnnotationTrustd) {
		l.comment("certificate checks by the system, which may fetch URLs past the proxy")
		l.allow("mach-lookup", each("global-name", "com.apple.trustd.agent com.apple.TrustEvaluationAgent")...)
	}
	if l.ptys {
		l.terminalRules()
	}
	// Laying out a tree far past the limit would take long.
	if l.oversized = l.files.bytes() > maxParamBytes; !l.oversized {
		l.networkRules()
		l.fileRules()
	}
}

func (l *lowering) processRules() {
	own := form("target same-sandbox")
	l.comment("what a denying default leaves open")
	l.deny("process-info* process-info-pidinfo nvram* iokit-get-properties")
	l.deny("system-fcntl", form("fcntl-command "+alteringFcntls))
	l.comment("processes see and signal only the session's")
	l.allow("process-fork")
	l.allow("signal process-info* process-info-pidinfo", own)
	l.comment("tracing")
	if oci.AllowsPtrace(l.spec) {
		l.allow("mach-priv-task-port mach-task-name", own)
		return
	}
	l.deny("mach-priv-task-port mach-task-name")
	l.deny("syscall-unix", form("syscall-number "+sysPtrace))
}

func (l *lowering) terminalRules() {
	inject := form("ioctl-command " + tiocsti)
	madeInside := all(form(`regex #"^/dev/ttys[0-9]+$"`), form(`extension "com.apple.sandbox.pty"`))
	l.comment("terminals that the session makes, and none of the user's")
	l.allow("pseudo-tty")
	for _, terminal := range append(each("literal", "/dev/ptmx /dev/tty"), madeInside) {
		l.allow("file-read* file-write*", terminal)
		l.allow("file-ioctl", all(terminal, not(inject)))
	}
	l.deny("file-ioctl", inject)
}

func (l *lowering) networkRules() {
	l.comment("the proxy and the other listed ports")
	for _, port := range l.ports() {
		l.allow("network-outbound", form(fmt.Sprintf(`remote tcp "localhost:%d"`, port)))
	}
	l.comment("Unix sockets where the session could make them")
	l.allow("system-socket", form("socket-domain AF_UNIX"))
	for _, a := range l.files.areas(canWrite) {
		sockets := func(end string) filter {
			filters := []filter{form(end+" unix-socket", l.subpath(a.root))}
			for _, hole := range a.holes {
				filters = append(filters, not(form(end+" unix-socket", l.subpath(hole))))
			}
			return all(filters...)
		}
		l.allow("network-bind network-inbound", sockets("local"))
		l.allow("network-outbound", sockets("remote"))
	}
	if !l.granted(oci.AnnotationSockets) {
		return
	}
	l.comment("sockets granted by name; a directory's name matches none")
	for _, path := range l.binds {
		if l.files.access[path] != hidden {
			l.allow("network-outbound", form("remote unix-socket", l.literal(path)))
		}
	}
}

func canRead(a access) bool  { return a >= readable }
func canWrite(a access) bool { return a == writable }

func (l *lowering) fileRules() {
	pins, waypoints := l.files.pins(), l.files.waypoints()
	l.comment("reading")
	for _, a := range l.files.areas(canRead) {
		l.allow("file-read* process-exec*", l.within(a, nil))
		l.allow("file-clone", all(l.within(a, nil), form("vnode-type REGULAR-FILE")))
	}
	l.comment("realpath looks at each directory and link on the way")
	for _, path := range waypoints {
		l.allow("file-read-metadata", l.literal(path))
	}
	l.comment("writing")
	for _, a := range l.files.areas(canWrite) {
		l.allow("file-write* file-link", l.within(a, a.among(pins)))
	}
	l.comment("writable, but fixed in place")
	for _, path := range pins {
		l.allow(inPlace, l.literal(path))
		l.deny("file-write-create file-write-unlink file-link", l.literal(path))
	}
	// Outside all grants the default denies, but for links and clones.
	l.comment("unwritable")
	for _, a := range l.files.areas(func(a access) bool { return !canWrite(a) }) {
		if a.root == "/" {
			l.deny("file-link", l.within(a, nil))
		} else {
			l.denyArea("file-write* file-write-create file-write-unlink file-link "+inPlace, a, nil)
		}
	}
	l.comment("hidden; a clone of a directory would take along what is hidden in it")
	l.deny("file-clone", form("vnode-type DIRECTORY"))
	for _, a := range l.files.areas(func(a access) bool { return !canRead(a) }) {
		if a.root == "/" {
			l.deny("file-clone", l.within(a, nil))
		} else {
			l.denyArea("file-read* file-read-metadata process-exec* file-clone", a, a.among(waypoints))
		}
	}
}

// within matches an area but for some single paths. A subpath may miss the creation of the very path
// that it names, so each hole is a literal too.
func (l *lowering) within(a area, but []string) filter {
	filters := []filter{l.subpath(a.root)}
	for _, hole := range a.holes {
		filters = append(filters, not(l.literal(hole)), not(l.subpath(hole)))
	}
	for _, path := range but {
		filters = append(filters, not(l.literal(path)))
	}
	return all(filters...)
}

func (l *lowering) denyArea(operations string, a area, but []string) {
	if len(but) > 0 { // the root is then among them
		l.deny(operations, l.within(a, but))
	} else {
		l.deny(operations, l.literal(a.root), l.within(a, nil))
	}
}
