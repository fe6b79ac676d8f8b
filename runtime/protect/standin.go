package protect

import (
	"io/fs"
	"strings"
)

// form is what stands in for an absent path. Each is invisible to git, in the session and on the host.
type form int

const (
	socket     form = iota // git passes over a socket, and a file can be renamed onto it
	ignoredDir             // git spares a directory that holds an ignored file
	bareDir
	emptyFile
	dotFile // for commondir, where anything but a path to the same directory breaks git
)

const (
	// marker ignores only itself, so that a file which the host adds beside it shows as usual.
	marker     = "# Holds a protected path's place while an oz0 session runs.\n/.gitignore\n"
	markerName = ".gitignore"
	dot        = "./\n"
)

func formFor(name string) form {
	// Below a directory that git does not track, `git clean` would try to remove a socket.
	if name == ".claude" || name == ".codex" || name == ".cursor" || strings.Contains(name, "/") {
		return ignoredDir
	}
	return socket
}

// isStandIn knows a stand-in by its sticky bit, which it has from the moment that it exists, and which
// means nothing on a file or on a directory that only its owner can write.
func isStandIn(info fs.FileInfo) bool {
	return info.Mode()&fs.ModeSticky != 0 && info.Mode()&0o022 == 0
}
