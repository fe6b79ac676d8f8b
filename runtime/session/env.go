package session

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strings"
	"unicode/utf8"

	"oz0/runtime/agent"
	"oz0/runtime/guest"
	"oz0/tiers"
)

// inherited is all that a session gets of our environment unasked, with the LC_ variables.
var inherited = []string{"PATH", "TERM", "COLORTERM", "NO_COLOR", "LANG", "LANGUAGE", "TZ", "SHELL"}

// expandEnv gives each bare NAME our own value, and drops it if we have none.
func expandEnv(entries []string) ([]string, error) {
	var env []string
	for _, entry := range entries {
		name, _, hasValue := strings.Cut(entry, "=")
		if value, ok := os.LookupEnv(name); !hasValue && ok {
			entry, hasValue = name+"="+value, true
		}
		if name == "" || strings.ContainsRune(entry, 0) || !utf8.ValidString(entry) {
			return nil, fmt.Errorf("the variable %q is not NAME or NAME=VALUE in UTF-8", name)
		}
		if hasValue {
			env = append(env, entry)
		}
	}
	return env, nil
}

func userName() string {
	if u, err := user.Current(); err == nil && !strings.ContainsAny(u.Username, ":\n") {
		return u.Username
	}
	return "user"
}

// environ is the session's environment. The caller's variables replace ours, but not a credential's stand-in.
func (p *plan) environ(id string, at places, net *network, site agent.Site) ([]string, error) {
	env := []string{"PATH=" + strings.Join(append(slices.Clone(p.harness.Path), cmp.Or(os.Getenv("PATH"), "/usr/local/bin:/usr/bin:/bin")), ":")}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); name != "PATH" && (slices.Contains(inherited, name) || strings.HasPrefix(name, "LC_")) {
			env = append(env, entry)
		}
	}
	name := userName()
	env = append(env, "HOME="+at.home, "TMPDIR="+at.tmp, "PWD="+p.view.workdir, "USER="+name, "LOGNAME="+name,
		"GIT_CONFIG_SYSTEM="+at.files+"/gitconfig", "OZ0_JOB="+id, "OZ0_TIER="+string(p.tier.Name()))
	if p.has(tiers.Mounts) {
		env = append(env, "GIT_DISCOVERY_ACROSS_FILESYSTEM=1") // gVisor makes each mount a device, and git would stop there
	} else {
		env = append(env, "TMPPREFIX="+at.tmp+"/zsh", "CFFIXED_USER_HOME="+at.home) // zsh and macOS look at neither of the above
	}
	if p.tier.Name() == tiers.Seatbelt && !p.trustd {
		env = append(env, "SSL_CERT_FILE=/etc/ssl/cert.pem", "GODEBUG=x509sslcertoverrideplatform=1") // Go then checks certificates itself
	}
	var harness []string
	if p.Agent != nil {
		harness = p.Agent.Environ(site)
	}
	ours := net.environ(at)
	env = guest.MergeEnv(env, ours, harness, extendOptions(ours, p.env), net.credentialEnv)
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); net.holdsKey(value) {
			return nil, fmt.Errorf("the variable %s holds a credential's real key, which must stay outside the session; do not pass it", name)
		}
	}
	return env, nil
}

// extendOptions keeps the proxy's flags in the variables that hold lists of flags.
func extendOptions(ours, theirs []string) []string {
	theirs = slices.Clone(theirs)
	for _, own := range ours {
		name, _, _ := strings.Cut(own, "=")
		for i, entry := range theirs {
			if value, ok := strings.CutPrefix(entry, name+"="); ok && value != "" && strings.HasSuffix(name, "_OPTIONS") {
				theirs[i] = own + " " + value
			}
		}
	}
	return theirs
}
