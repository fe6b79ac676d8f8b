package session

import (
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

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

// atSocket gives use a name relative to dir, as a socket's address holds only 103 bytes. It changes
// the directory of one thread, which then ends.
func atSocket(dir *os.File, name string, use func(path string) error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := os.NewSyscallError("pthread_fchdir_np", unix.PthreadFchdir(int(dir.Fd())))
		if err == nil {
			err = use(name)
			_ = unix.PthreadFchdir(-1) // Go parks the main thread instead of ending it
		}
		done <- err
	}()
	return <-done
}

func memoryOf(pid int) int64 { return seatbelt.Footprint(pid) }

func flush(string) error { return syscall.Sync() }

func scratchFile() (*os.File, error) {
	f, err := os.CreateTemp("", "oz0-stdin")
	if err != nil {
		return nil, err
	}
	return f, os.Remove(f.Name())
}
