package protect

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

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
