package session

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"oz0/runtime/agent"
	"oz0/runtime/text"
	"oz0/tiers"
)

// hiddenHint says what to grant when a command that the session cannot find is there on the host.
func hiddenHint(name string, why syscall.Errno, v *view) string {
	if strings.Contains(name, "/") && !filepath.IsAbs(name) {
		name = filepath.Join(v.workdir, name)
	}
	path, err := exec.LookPath(name)
	if why != syscall.ENOENT || err != nil {
		return ""
	}
	var flags []string
	shebang, _ := agent.Interpreter(path)
	for _, program := range append([]string{path}, shebang[:min(1, len(shebang))]...) {
		spelt, _ := filepath.Abs(program)
		resolved, err := filepath.EvalSymlinks(spelt)
		if err != nil {
			continue
		}
		for _, file := range []string{resolved, spelt} {
			if dir := installationOf(file); !v.shows(file) && !covers(systemDirs, file) && !slices.Contains(flags, "--read "+text.Shell(dir)) {
				flags = append(flags, "--read "+text.Shell(dir))
			}
		}
	}
	if len(flags) == 0 {
		return ""
	}
	return fmt.Sprintf("it is at %s on the host, but hidden from the session; start the session with %s", path, strings.Join(flags, " "))
}

// explainGit gives the cause of the failures that git's own messages leave obscure.
func (s *Session) explainGit(result Result) {
	const gitFatal = 128
	p := s.plan
	if top := p.protection.Above; result.Code == gitFatal && top != "" && top != p.view.home && p.has(tiers.Confinement) && !p.view.shows(top+"/.git") {
		s.emit(Hint, "the repository above the working directory is hidden from the session; if git needs it, pass --read "+text.Shell(top)+", or --write to commit")
	}
	if s.guard != nil && s.guard.Thwarted() != "" {
		s.emit(Hint, "git could not change "+s.guard.Thwarted()+", which is protected, so it kept no new setting, remote or upstream; to allow that, unprotect .git/config")
	}
}

// installationOf guesses the directory that a program needs, without ever naming all of a home.
func installationOf(program string) string {
	dir := filepath.Dir(program)
	tooWide := func(dir string) bool {
		return slices.ContainsFunc(append(homeDirs(), "/tmp"), func(home string) bool { return covers([]string{dir}, home) || dir == home+"/.local" })
	}
	if tree := agent.InstalledTree(program); tree != program && !tooWide(tree) {
		return tree
	}
	if base := filepath.Base(dir); (base == "bin" || base == "shims") && !tooWide(filepath.Dir(dir)) {
		return filepath.Dir(dir)
	}
	if tooWide(dir) {
		return program
	}
	return dir
}
