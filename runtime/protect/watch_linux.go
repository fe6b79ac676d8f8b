package protect

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A mount belongs to a file, not to its name, so it goes when the host replaces the file.
const watched = unix.IN_MOVED_TO | unix.IN_MOVED_FROM | unix.IN_DELETE | unix.IN_CLOSE_WRITE

type watch struct {
	file     *os.File
	fd       int // the file's
	dirs     map[int32]string
	roles    map[string]Role
	mu       sync.Mutex
	restore  func(path string) error
	restored func(path string)
	lost     *LostError
	again    []string // the paths that have been restored
	thwarted string
}

func (g *Guard) arm() error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return fmt.Errorf("cannot watch the protected paths: %w; run: sudo sysctl -w fs.inotify.max_user_instances=1024", err)
	}
	g.fd = fd
	g.file, g.dirs, g.roles = os.NewFile(uintptr(fd), "inotify"), map[int32]string{}, map[string]Role{}
	for dir, parent := range g.parents {
		mask := uint32(watched)
		if _, spared := g.spared[dir+"/.git"]; spared {
			mask |= unix.IN_MODIFY // gVisor keeps a file open long after the session has closed it
		}
		id, err := unix.InotifyAddWatch(fd, fdPath(parent, ""), mask)
		if err != nil {
			return fmt.Errorf("cannot watch %s: %w; run: sudo sysctl -w fs.inotify.max_user_watches=524288", dir, err)
		}
		g.dirs[int32(id)] = dir
	}
	for _, e := range g.Entries {
		g.roles[e.Path] = e.Role
	}
	return nil
}

// disarm ends the watch. The last close of an inotify descriptor waits out a grace period of the
// kernel's, as long as all the rest of a short session. So the descriptor is left in the queue of a
// socket that only that queue refers to, for the kernel's collector to close in the background.
func (g *Guard) disarm() {
	if g.file == nil {
		return
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		_ = unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(g.fd, pair[1]), nil, 0)
		defer unix.Close(pair[0]) // last, as it is what wakes the collector
		defer unix.Close(pair[1])
	}
	g.file.Close()
	g.file = nil
}

// Watch handles what the host has done so far, and returns a loss if there was one. It then goes on in
// the background until Release. A file that the host replaces by rename is given to restore, which
// may be nil, and the first time to restored. Any other change is a loss: lost is called once, and must end the session.
func (g *Guard) Watch(restore func(path string) error, restored func(path string), lost func(*LostError)) error {
	g.restore, g.restored = restore, restored
	if err := g.Check(); err != nil {
		return err
	}
	raw, err := g.file.SyscallConn()
	if err != nil {
		return err
	}
	go func() {
		var loss *LostError
		if _ = raw.Read(func(fd uintptr) bool { loss = g.catchUp(int(fd)); return loss != nil }); loss != nil {
			lost(loss)
		}
	}()
	return nil
}

// Check handles every change that is waiting, and returns the first loss so far.
func (g *Guard) Check() error {
	raw, err := g.file.SyscallConn()
	if err != nil {
		return err
	}
	// A write through a new hard link raises no event.
	for path := range g.spared {
		if loss := g.changed(path); loss != nil {
			return loss
		}
	}
	var loss *LostError
	if err := raw.Control(func(fd uintptr) { loss = g.catchUp(int(fd)) }); loss == nil {
		return err
	}
	return loss
}

func (g *Guard) catchUp(fd int) *LostError {
	g.mu.Lock()
	defer g.mu.Unlock()
	// A replaced file is open to the session until it is restored, so it stays suspect until the
	// events of that time have been read.
	var suspects []string
	for g.lost == nil {
		replaced, edited := g.read(fd, suspects)
		if len(replaced)+len(edited) == 0 {
			break
		}
		for _, path := range slices.Compact(edited) {
			_ = g.restore(path) // to show the edit; the file is protected whether or not that works
		}
		for _, path := range replaced {
			if err := g.reprotect(path); err != nil && g.lost == nil {
				g.lost = &LostError{path, err.Error()}
			}
		}
		suspects = append(suspects, replaced...)
		slices.Sort(suspects)
		suspects = slices.Compact(suspects)
	}
	for _, path := range suspects {
		if g.lost == nil {
			if !slices.Contains(g.again, path) {
				g.again = append(g.again, path)
				g.restored(path)
			}
		}
	}
	return g.lost
}

// read empties the queue. It returns the paths that were replaced, and the restored ones that the host edited in place.
func (g *Guard) read(fd int, suspects []string) (replaced, edited []string) {
	var buf [8192]byte
	for g.lost == nil {
		n, _ := unix.Read(fd, buf[:])
		if n <= 0 {
			break
		}
		for events := buf[:n]; len(events) > 0 && g.lost == nil; {
			id, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			path := filepath.Join(g.dirs[id], strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00"))
			events = events[end:]
			role, ok := g.roles[path]
			_, isConfig := g.plan.configs[path]
			written, suspect := mask&(unix.IN_CLOSE_WRITE|unix.IN_MODIFY) != 0, slices.Contains(replaced, path) || slices.Contains(suspects, path)
			switch {
			case mask&unix.IN_Q_OVERFLOW != 0:
				g.lost = &LostError{g.plan.request.Workdir, "its files changed faster than they could be watched"}
			case !ok:
				if _, spared := g.spared[path]; spared {
					g.lost = g.changed(path)
				}
				// Git removes its lock file only when it could not rename that into place.
				target, isLock := strings.CutSuffix(path, ".lock")
				if _, ofGit := g.plan.configs[target]; isLock && ofGit && mask&unix.IN_DELETE != 0 && g.plan.entries[target].Path != "" {
					g.thwarted = target
				}
			case !written && (mask&unix.IN_MOVED_TO == 0 || mask&unix.IN_ISDIR != 0 || role != Sealed):
				g.lost = &LostError{path, "the host removed or moved it"}
			case suspect && (written || !isConfig):
				// One git command replaces its configuration several times; that is judged by its content.
				g.lost = &LostError{path, writtenMeanwhile}
			case written && slices.Contains(g.again, path):
				edited = append(edited, path)
			case !written && !slices.Contains(replaced, path):
				replaced = append(replaced, path)
			}
		}
	}
	return replaced, edited
}

// Thwarted returns a protected file that git has tried to replace, as of the last Check.
func (g *Guard) Thwarted() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.thwarted
}

// changed returns a loss if an unmounted entry is not as it was.
func (g *Guard) changed(path string) *LostError {
	if content, _ := readSmall(path); !exists(path) || string(content) != g.spared[path] {
		return &LostError{path, "it was changed, and with so many submodules it could only be watched"}
	}
	return nil
}

const writtenMeanwhile = "the host replaced it, and it was written before it could be protected again"

func (g *Guard) reprotect(path string) error {
	if g.restore == nil {
		return errors.New("the host replaced it, and this tier cannot protect it again")
	}
	// The file is gone again if the host has replaced it once more, which the queue will tell.
	if err := g.restore(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the host replaced it, and protecting it again failed: %w", err)
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("the host replaced it: %w", err)
	}
	// A lease is refused while anyone has the file open for writing.
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	unix.Close(fd)
	if err != nil {
		return errors.New(writtenMeanwhile)
	}
	now, err := Resolve(g.plan.request)
	if err != nil {
		return fmt.Errorf("the host replaced it: %w", err)
	}
	// The session may also have written the host's lock file, which is what gets renamed.
	for _, s := range now.configs[path] {
		if s.mayRun() && !slices.Contains(g.plan.configs[path], s) {
			return fmt.Errorf("it was replaced by one that sets %s, which can make git run a command", s.key)
		}
	}
	for _, e := range now.Entries {
		if _, ok := g.plan.entries[e.Path]; !ok && e.Role == Sealed && g.plan.writable(e.Path) {
			return fmt.Errorf("the host replaced it, and now %s needs protection too", e.Path)
		}
	}
	return nil
}
