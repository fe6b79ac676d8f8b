package protect

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const journalHeader = "oz0 stand-ins 1"

// Guard is a plan's hold on the host: its stand-ins, and the watch on its paths.
type Guard struct {
	// Entries holds the paths to mount. All exist.
	Entries []Entry

	plan    *Plan
	parents parents
	claimed []string
	spared  map[string]string // what each unmounted entry holds
	watch
}

// Hold makes every path of the plan exist. It first lists them in the file journal, for Recover.
func (p *Plan) Hold(journal string) (*Guard, error) {
	g := &Guard{plan: p, parents: parents{}, spared: map[string]string{}}
	listing := []string{journalHeader}
	for _, e := range p.Entries {
		listing = append(listing, e.Path)
	}
	err := os.WriteFile(journal, []byte(strings.Join(listing, "\x00")+"\x00"), 0o600)
	for i := 0; err == nil && i < len(p.Entries); i++ {
		err = g.hold(p.Entries[i])
	}
	if err == nil {
		err = g.arm()
	}
	if err != nil {
		return nil, errors.Join(err, g.Release())
	}
	return g, nil
}

func (g *Guard) hold(e Entry) error {
	dir, name := filepath.Dir(e.Path), filepath.Base(e.Path)
	parent, err := g.parents.open(dir)
	if errors.Is(err, fs.ErrNotExist) && slices.Contains(g.claimed, dir) {
		g.claimed = append(g.claimed, e.Path)
		return nil // the parent could not be made, by us or by the session
	}
	if err == nil {
		err = claim(parent, name)
	}
	if err != nil {
		return fmt.Errorf("protecting %s: %w", e.Path, err)
	}
	g.claimed = append(g.claimed, e.Path)
	if info, err := os.Lstat(e.Path); err != nil || e.form == ignoredDir && info.IsDir() && isStandIn(info) {
		err = create(parent, name, e.form)
		var owner unix.Stat_t
		switch {
		case errors.Is(err, unix.EACCES) && unix.Fstat(parent, &owner) == nil && int(owner.Uid) == os.Getuid():
			// The session could give itself permission, unless the whole directory is sealed.
			g.Entries = append(g.Entries, Entry{Path: dir, Role: Sealed})
			return nil
		case errors.Is(err, unix.EACCES), errors.Is(err, unix.EROFS):
			return nil // then the session cannot make it either
		case err != nil && !errors.Is(err, unix.EEXIST):
			return &LayoutError{e.Path, "no stand-in can be made for it: " + err.Error(), "free some space, create it, or unprotect it"}
		}
	}
	if e.spared {
		content, _ := readSmall(e.Path)
		g.spared[e.Path] = string(content)
		return nil
	}
	info, err := os.Lstat(e.Path)
	// An empty .git would stop every git command, even those that need no repository.
	e.Blank = err == nil && info.Mode().Type() == fs.ModeSocket && isStandIn(info) && name != ".git"
	g.Entries = append(g.Entries, e)
	return nil
}

// create makes a stand-in in one step, so that no reader sees half of one.
func create(parent int, name string, f form) error {
	switch f {
	case socket:
		return unix.Mknodat(parent, name, unix.S_IFSOCK|unix.S_ISVTX|0o444, 0)
	case emptyFile:
		return unix.Mknodat(parent, name, unix.S_IFREG|unix.S_ISVTX|0o644, 0)
	case dotFile:
		return createFile(parent, name, dot)
	}
	if err := unix.Mkdirat(parent, name, unix.S_ISVTX|0o755); f == bareDir || err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	dir, err := unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return createFile(dir, markerName, marker)
}

func createFile(dir int, name, content string) error {
	const mode = unix.S_ISVTX | 0o444
	fd, err := unix.Openat(dir, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, mode)
	unnamed := err == nil
	if errors.Is(err, unix.EOPNOTSUPP) { // NFS and most of FUSE
		fd, err = unix.Openat(dir, name, unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY|unix.O_CLOEXEC, mode)
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, []byte(content)); err != nil || !unnamed {
		return err
	}
	return unix.Linkat(unix.AT_FDCWD, fdPath(fd, ""), dir, name, unix.AT_SYMLINK_FOLLOW)
}

func fdPath(fd int, name string) string { return filepath.Join(fmt.Sprint("/proc/self/fd/", fd), name) }

// Release removes the stand-ins that no other session uses. Call it once the session has ended.
func (g *Guard) Release() error {
	g.disarm()
	defer g.parents.close()
	return g.parents.sweep(g.claimed)
}

// Recover does Release's work for a session that died, from its journal.
func Recover(journal string) error {
	data, err := os.ReadFile(journal)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	paths := strings.Split(string(data), "\x00")
	if len(paths) < 2 {
		return nil // cut short, so nothing was made yet
	}
	if paths[0] != journalHeader {
		return fmt.Errorf("%s is from a newer oz0; run that version to clean up", journal)
	}
	dirs := parents{}
	defer dirs.close()
	return dirs.sweep(paths[1 : len(paths)-1])
}

// parents holds the directories of the protected paths open. Sessions, of any data directory, agree
// on who uses a stand-in through read locks on them, the only kind that a directory takes: each name
// has a byte for "in use" and one for "being removed". Each side sets its own byte and then looks at
// the other's, so they cannot miss each other.
type parents map[string]int

func (ps parents) open(dir string) (int, error) {
	if fd, ok := ps[dir]; ok {
		return fd, nil
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	ps[dir] = fd
	return fd, nil
}

func (ps parents) close() {
	for _, fd := range ps {
		// A child that is just being forked shares the descriptor, and would keep its locks.
		_ = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
		unix.Close(fd)
	}
	clear(ps)
}

const inUse, beingRemoved = 0, 1

func lockByte(name string, which int64, kind int16) *unix.Flock_t {
	h := fnv.New64a()
	_, _ = io.WriteString(h, name)
	return &unix.Flock_t{Type: kind, Start: int64(h.Sum64()>>3<<1) + which, Len: 1}
}

func setByte(dir int, name string, which int64, kind int16) error {
	return os.NewSyscallError("fcntl", unix.FcntlFlock(uintptr(dir), unix.F_OFD_SETLK, lockByte(name, which, kind)))
}

func setByOthers(dir int, name string, which int64) bool {
	lock := lockByte(name, which, unix.F_WRLCK)
	return unix.FcntlFlock(uintptr(dir), unix.F_OFD_GETLK, lock) != nil || lock.Type != unix.F_UNLCK
}

func claim(dir int, name string) error {
	if err := setByte(dir, name, inUse, unix.F_RDLCK); err != nil {
		return err
	}
	for deadline := time.Now().Add(10 * time.Second); setByOthers(dir, name, beingRemoved); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			return errors.New("another process keeps its directory locked; find it with lslocks and end it")
		}
	}
	return nil
}

// sweep removes the unused stand-ins among paths, children first.
func (ps parents) sweep(paths []string) error {
	var errs []error
	for _, path := range slices.Backward(paths) {
		dir, err := ps.open(filepath.Dir(path))
		if err != nil {
			continue // gone, and the stand-in with it
		}
		name := filepath.Base(path)
		if errors.Join(setByte(dir, name, beingRemoved, unix.F_RDLCK), setByte(dir, name, inUse, unix.F_UNLCK)) == nil && !setByOthers(dir, name, inUse) {
			if err := remove(dir, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
				errs = append(errs, fmt.Errorf("removing the stand-in %s: %w", path, err))
			}
		}
		_ = setByte(dir, name, beingRemoved, unix.F_UNLCK)
	}
	return errors.Join(errs...)
}

// remove takes away a stand-in, but nothing that has been put in or over it.
func remove(parent int, name string) error {
	info, err := os.Lstat(fdPath(parent, name))
	if err != nil || !isStandIn(info) {
		return err
	}
	if info.Size() > 0 && info.Mode().IsRegular() {
		if content, _ := readSmall(fdPath(parent, name)); string(content) != dot && string(content) != marker {
			return nil
		}
	}
	if !info.IsDir() {
		return unix.Unlinkat(parent, name, 0)
	}
	dir, err := unix.Openat(parent, name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if err := remove(dir, markerName); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := unix.Unlinkat(parent, name, unix.AT_REMOVEDIR); !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	return unix.Fchmod(dir, uint32(info.Mode().Perm())) // it is the user's now
}

// RunHook is the body of the hooks that AddStandInHooks writes.
func RunHook(args []string) error {
	if len(args)%2 != 1 {
		return errors.New("expected a verb, then pairs of a form and a path")
	}
	g := &Guard{parents: parents{}}
	defer g.parents.close()
	var paths []string
	for i := 1; i < len(args); i += 2 {
		paths = append(paths, args[i+1])
		f, err := strconv.Atoi(args[i])
		if err == nil && args[0] == "make" {
			err = g.hold(Entry{Path: args[i+1], form: form(f)})
		}
		if err != nil {
			return err
		}
	}
	if args[0] == "make" {
		return nil
	}
	return g.parents.sweep(paths)
}
