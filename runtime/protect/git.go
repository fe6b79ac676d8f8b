package protect

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"oz0/oci"
)

const (
	hooks          = ".git/hooks"
	config         = ".git/config"
	worktreeConfig = ".git/config.worktree"
	commonDir      = ".git/commondir"

	// gVisor has room for about 200 mounts, and each submodule takes seven. Past this many, their git
	// directories are sealed as one, which leaves two each.
	maxOpenSubmodules = 16
	// Past this many, their .git files are only watched.
	maxMountedSubmodules = 48
	// Each takes a descriptor and a watch.
	maxSubmodules = 1000
)

// repository is a checkout, or a bare repository when worktree is empty.
type repository struct{ worktree, gitDir, common string }

// repositories protects the repository that holds the working directory, and those granted for writing.
func (p *Plan) repositories() error {
	if !slices.ContainsFunc([]string{hooks, config, worktreeConfig, commonDir}, p.wants) {
		p.grantGitDir(p.request.Workdir)
		return nil
	}
	workdir := p.request.Workdir
	top := workdir
	for top != "/" && !hasRepository(top) {
		top = filepath.Dir(top)
	}
	if top != workdir {
		// Git looks past an empty directory to the repository above. Where there is none, Go's
		// version stamping would trip over that directory, but not over a socket.
		absent := bareDir
		if top == "/" {
			absent = socket
		} else {
			p.Above = top
		}
		if _, err := p.seal(filepath.Join(workdir, ".git"), absent); err != nil {
			return err
		}
	}
	p.grantGitDir(workdir)
	for _, dir := range append([]string{top}, p.request.Writable...) {
		if hasRepository(dir) {
			if err := p.checkout(dir); err != nil {
				return err
			}
		}
	}
	for _, dir := range append([]string{workdir}, p.request.Writable...) {
		if isGitDir(dir) {
			if err := p.repository(locate("", dir)); err != nil {
				return err
			}
		}
	}
	return nil
}

func hasRepository(dir string) bool {
	info, err := os.Lstat(filepath.Join(dir, ".git"))
	return err == nil && !isStandIn(info) && info.Mode().Type() != fs.ModeSocket
}

func isGitDir(dir string) bool {
	return exists(filepath.Join(dir, "HEAD")) && exists(filepath.Join(dir, "objects")) && exists(filepath.Join(dir, "refs"))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// pointer reads one of git's files that hold a path, and resolves that against the file's directory.
func pointer(file, prefix string) string {
	data, _ := readSmall(file)
	path, ok := strings.CutPrefix(strings.TrimRight(string(data), "\r\n"), prefix)
	if !ok || path == "" {
		return ""
	}
	return against(filepath.Dir(file), path)
}

// against joins without cleaning, as ".." after a link goes where the link leads.
func against(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

func resolved(path string) string {
	if path == "" {
		return ""
	}
	target, _, _ := Follow(path)
	return target
}

func locate(worktree, gitDir string) repository {
	gitDir = resolved(gitDir)
	return repository{worktree, gitDir, cmp.Or(resolved(pointer(filepath.Join(gitDir, "commondir"), "")), gitDir)}
}

// grantGitDir lets a linked worktree or a submodule reach its git directory. A session can write any
// .git file, so the directory has to point back: that proves that git made the pair.
func (p *Plan) grantGitDir(worktree string) {
	dotGit := filepath.Join(worktree, ".git")
	gitDir := pointer(dotGit, "gitdir: ")
	if gitDir == "" {
		return
	}
	r := locate(worktree, gitDir)
	linked := filepath.Dir(r.gitDir) == filepath.Join(r.common, "worktrees") && resolved(pointer(filepath.Join(r.gitDir, "gitdir"), "")) == dotGit
	if (linked || r.gitDir == r.common && declaredWorktree(r.gitDir) == worktree) && isGitDir(r.common) && !p.writable(r.common) {
		p.Granted = append(p.Granted, r.common)
	}
}

func declaredWorktree(gitDir string) string {
	var worktree string
	settings, _ := readConfig(filepath.Join(gitDir, "config"))
	for _, s := range settings {
		if s.key == "core.worktree" {
			worktree = resolved(against(gitDir, s.value))
		}
	}
	return worktree
}

// checkout protects the repository whose .git is in worktree.
func (p *Plan) checkout(worktree string) error {
	dotGit := filepath.Join(worktree, ".git")
	gitDir := dotGit
	if info, err := os.Stat(dotGit); err != nil || !info.IsDir() {
		gitDir = pointer(dotGit, "gitdir: ")
		if err := p.protect(dotGit, socket); err != nil || gitDir == "" {
			return err
		}
	}
	// Going by the name, not its target, so that a link on the way is refused.
	if p.wants(commonDir) && p.writable(resolved(gitDir)) {
		if r := locate(worktree, gitDir); r.gitDir != r.common && oci.Within(p.request.Workdir, worktree) {
			p.reopened = append(p.reopened, r.gitDir)
		}
		if err := p.protect(gitDir+"/commondir", dotFile); err != nil {
			return err
		}
	}
	return p.repository(locate(worktree, gitDir))
}

func (p *Plan) repository(r repository) error {
	if p.gitDirs[r.gitDir] {
		return nil
	}
	p.gitDirs[r.gitDir] = true
	for _, item := range []struct {
		guards, path string
		absent       form
	}{
		{hooks, r.common + "/hooks", bareDir},
		{config, r.common + "/config", emptyFile},
		{worktreeConfig, r.common + "/config.worktree", emptyFile},
		{commonDir, r.common + "/commondir", dotFile},
		{worktreeConfig, r.gitDir + "/config.worktree", emptyFile},
		{commonDir, r.gitDir + "/commondir", dotFile},
	} {
		if p.wants(item.guards) {
			if err := p.protect(item.path, item.absent); err != nil {
				return err
			}
		}
	}
	// One mount for all other worktrees, however many. It also keeps `git gc` from pruning them,
	// as their checkouts are hidden.
	if all := r.common + "/worktrees"; exists(all) && (p.wants(commonDir) || p.wants(worktreeConfig)) {
		if _, err := p.seal(all, bareDir); err != nil {
			return err
		}
	}
	for _, file := range append(globalConfigs(p.request.Home), r.common+"/config", r.gitDir+"/config.worktree") {
		if err := p.configured(r, file, 0); err != nil {
			return err
		}
	}
	return p.submodules(r)
}

func globalConfigs(home string) []string {
	files := []string{cmp.Or(os.Getenv("GIT_CONFIG_SYSTEM"), "/etc/gitconfig")}
	if file := os.Getenv("GIT_CONFIG_GLOBAL"); file != "" {
		return append(files, file)
	}
	return append(files, cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config")+"/git/config", home+"/.gitconfig")
}

// configured protects the hooks and further configuration that file names. Every conditional
// include counts, since the session can change the branch that decides it.
func (p *Plan) configured(r repository, file string, depth int) error {
	if depth > maxIncludeDepth {
		return nil // git gives up there too
	}
	settings, err := readConfig(file)
	if err != nil {
		return err
	}
	p.configs[resolved(file)] = settings
	if len(settings) > 0 && depth == 0 && p.wants(config) {
		if err := p.protect(file, emptyFile); err != nil {
			return err
		}
	}
	for _, s := range settings {
		switch {
		case s.value == "":
		case s.key == "core.hookspath" && p.wants(hooks):
			dir := against(cmp.Or(r.worktree, r.gitDir), expandHome(s.value, p.request.Home))
			// Husky's hooks only call the scripts beside their directory.
			if strings.HasSuffix(filepath.Clean(dir), "/.husky/_") {
				dir = filepath.Dir(filepath.Clean(dir))
			}
			err = p.protect(dir, ignoredDir)
		case s.includes():
			included := against(filepath.Dir(file), expandHome(s.value, p.request.Home))
			if p.wants(config) {
				err = p.protect(included, emptyFile)
			}
			if err == nil {
				err = p.configured(r, included, depth+1)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// submodules finds them by their git directories and by .gitmodules, which spares a walk of the tree.
func (p *Plan) submodules(r repository) error {
	store := r.gitDir + "/modules"
	var found []repository
	_ = filepath.WalkDir(store, func(dir string, d fs.DirEntry, err error) error {
		if err != nil || !d.IsDir() || len(found) > maxSubmodules {
			return fs.SkipDir
		}
		if !exists(dir + "/HEAD") {
			return nil // a name with a slash in it
		}
		found = append(found, repository{declaredWorktree(dir), dir, dir})
		return fs.SkipDir
	})
	if len(found) > maxSubmodules {
		return &LayoutError{store, "it holds over 1000 submodules", "use one of them as the working directory"}
	}
	p.submodulesSeen += len(found)
	if len(found) > 0 && p.submodulesSeen > maxOpenSubmodules {
		if _, err := p.seal(store, bareDir); err != nil {
			return err
		}
	}
	var worktrees []string
	if r.worktree != "" {
		listed, _ := readConfig(r.worktree + "/.gitmodules") // a broken one names nothing, to git as to us
		for _, s := range listed {
			if strings.HasPrefix(s.key, "submodule.") && strings.HasSuffix(s.key, ".path") && filepath.IsLocal(s.value) {
				worktrees = append(worktrees, filepath.Join(r.worktree, s.value))
			}
		}
	}
	for _, sub := range found {
		if err := p.repository(sub); err != nil {
			return err
		}
		worktrees = append(worktrees, sub.worktree)
	}
	slices.Sort(worktrees)
	for _, worktree := range slices.Compact(worktrees) {
		if worktree == "" || p.gitDirs[worktree+"/.git"] || !hasRepository(worktree) {
			continue
		}
		if p.submodulesSeen > maxMountedSubmodules && pointer(worktree+"/.git", "gitdir: ") != "" {
			p.sparing = true
			err := p.protect(worktree+"/.git", socket)
			if p.sparing = false; err != nil {
				return err
			}
		}
		if err := p.checkout(worktree); err != nil {
			return err
		}
	}
	return nil
}
