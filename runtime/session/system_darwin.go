package session

import (
	"syscall"

	"oz0/seatbelt"
	"oz0/tiers"
	"oz0/tiers/none"
)

// Tiers returns this system's tiers, the strongest first.
func Tiers() []tiers.Tier { return []tiers.Tier{seatbelt.Tier{}, none.Tier{}} }

// systemDirs are readable in every session, where they exist. /System as a whole would take in the
// data volume, and Homebrew's prefix its databases.
var systemDirs = []string{
	"/usr", "/bin", "/sbin", "/etc", "/var/select", "/var/db/timezone", "/var/db/dyld",
	"/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/Library/Apple",
	"/Library/Frameworks", "/Library/Java", "/Library/Perl", "/Library/Python", "/Library/Ruby",
	"/Library/Developer/CommandLineTools", "/Applications/Xcode.app", "/Library/Preferences/com.apple.dt.Xcode.plist",
	"/opt/homebrew/bin", "/opt/homebrew/sbin", "/opt/homebrew/Cellar", "/opt/homebrew/Frameworks", "/opt/homebrew/etc",
	"/opt/homebrew/include", "/opt/homebrew/lib", "/opt/homebrew/opt", "/opt/homebrew/share", "/nix/store",
}

// ptraceProblem finds none, as a profile keeps task ports to its own session.
func ptraceProblem(tiers.Tier) *tiers.Problem { return nil }

func memoryOf(pid int) int64 { return seatbelt.Footprint(pid) }

func flush(string) error { return syscall.Sync() }
