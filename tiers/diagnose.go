package tiers

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"slices"
	"strings"
)

// Diagnose names the cause of a runtime's failure to start, from what it printed and from the
// kernel's settings. proc is the host's /proc.
func Diagnose(proc fs.FS, tier Name, program, output string) *Problem {
	setting := func(name string) string {
		data, _ := fs.ReadFile(proc, name) // a kernel without the setting does not have the problem
		return strings.TrimSpace(string(data))
	}
	said := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(strings.ToLower(output), p) })
	}
	output = strings.TrimSpace(output)
	denied := said("operation not permitted", "permission denied", "no permissions")
	switch {
	case setting("sys/user/max_user_namespaces") == "0" || said("max_*_namespaces"):
		return &Problem{Cause: "user namespaces are switched off or used up", Fix: "run: sudo sysctl -w user.max_user_namespaces=15000"}
	case denied && setting("sys/kernel/unprivileged_userns_clone") == "0":
		return &Problem{Cause: "user namespaces are switched off for ordinary users", Fix: "run: sudo sysctl -w kernel.unprivileged_userns_clone=1"}
	case denied && (setting("sys/kernel/apparmor_restrict_unprivileged_userns") == "1" || said("rtm_newaddr", "setting up uid map")):
		return &Problem{Cause: "AppArmor withholds user namespaces from " + program, Fix: "run: " + AppArmorCommand(tier, program), Routine: true}
	case denied && said("proc") && (said("can't mount proc") || maskedProc(setting("self/mountinfo"))):
		return &Problem{
			Cause: "a new /proc cannot be mounted, because the container around this node masks parts of /proc",
			Fix:   "start the container with --security-opt systempaths=unconfined (Docker) or --security-opt unmask=ALL (Podman)",
		}
	case denied && said("namespace", "fork/exec"):
		return &Problem{
			Cause: "user namespaces are not allowed here: " + output,
			Fix:   "in a container, start it with --security-opt seccomp=unconfined --security-opt apparmor=unconfined",
		}
	}
	return &Problem{Cause: output}
}

func maskedProc(mountinfo string) bool {
	for line := range strings.Lines(mountinfo) {
		if f := strings.Fields(line); len(f) > 4 && strings.HasPrefix(f[4], "/proc/") && !strings.Contains(f[4], "binfmt_misc") {
			return true
		}
	}
	return false
}

// AppArmorCommand is the shell command that lets program, and what it starts, use user namespaces.
func AppArmorCommand(tier Name, program string) string {
	var attachment strings.Builder
	for _, b := range []byte(program) {
		switch {
		case strings.IndexByte(`*?[]{}^"\@`, b) >= 0:
			attachment.WriteString(`\` + string(b))
		case b < ' ' || b > '~':
			fmt.Fprintf(&attachment, `\%03o`, b)
		default:
			attachment.WriteByte(b)
		}
	}
	// Each user has a runsc of their own, and so needs a profile of their own.
	name := fmt.Sprintf("oz0-%s-%08x", tier, crc32.ChecksumIEEE([]byte(program)))
	profile := fmt.Sprintf(`abi <abi/4.0>, profile %s "%s" flags=(unconfined) { userns, }`, name, attachment.String())
	file := "/etc/apparmor.d/" + name
	return fmt.Sprintf(`printf '%%s\n' %s | sudo tee %s && sudo apparmor_parser -r %s`, `'`+strings.ReplaceAll(profile, "'", `'\''`)+`'`, file, file)
}
