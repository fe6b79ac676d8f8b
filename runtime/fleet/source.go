package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"
)

// Source is where a job's working directory comes from. The zero Source is an empty repository.
type Source struct {
	URL      string `json:"url"`
	Revision string `json:"revision,omitempty"` // a branch, a tag or a whole commit ID; empty is HEAD
}

func (s Source) check() error {
	odd := func(r rune) bool { return !unicode.IsPrint(r) }
	if s.URL == "" && s.Revision != "" {
		return errors.New("--rev needs --repo")
	}
	if u, err := url.Parse(s.URL); err == nil && u.User != nil {
		if _, password := u.User.Password(); password || strings.HasPrefix(u.Scheme, "http") {
			return errors.New("--repo holds a user or a password, which Temporal would keep: leave it out, and give the nodes a git credential helper")
		}
	}
	if strings.HasPrefix(s.URL, "-") || strings.ContainsFunc(s.URL, odd) {
		return fmt.Errorf("--repo %.200q: use a git URL, such as https://git.example.com/team/app.git", s.URL)
	}
	if strings.IndexAny(s.Revision, "-+") == 0 || strings.ContainsAny(s.Revision, ": *~^") || strings.ContainsFunc(s.Revision, odd) {
		return fmt.Errorf("--rev %.200q: use a branch, a tag or a whole commit ID", s.Revision)
	}
	return nil
}

// The protocols that git may use: those that prove who the server is, or all that run no command.
const (
	safeProtocols = "https:ssh"
	allProtocols  = "https:ssh:http:git:file"
)

// protocols returns how a node that is limited to these prefixes may fetch the source.
func (s Source) protocols(prefixes []string) (string, error) {
	if len(prefixes) == 0 || s.URL == "" {
		return safeProtocols, nil
	}
	decoded, err := url.PathUnescape(s.URL)
	if err != nil || strings.Contains(decoded, "..") || !slices.ContainsFunc(prefixes, func(prefix string) bool {
		rest, ok := strings.CutPrefix(s.URL, prefix)
		return ok && (rest == "" || rest[0] == '/' || strings.HasSuffix(prefix, "/") || strings.HasSuffix(prefix, ":"))
	}) {
		return "", fmt.Errorf("this node does not fetch from %s: add it to the worker's --allow-repo", s.URL)
	}
	return allProtocols, nil
}

// checkout fills an empty directory and returns the commit, or for no source the empty tree, that it holds.
// It is the only git that runs outside the sandbox, and no session has touched the directory yet.
func (s Source) checkout(ctx context.Context, dir, protocols string) (base string, err error) {
	git := func(args ...string) (string, error) {
		cmd := exec.CommandContext(ctx, "git", args...)
		cmd.Dir = dir
		cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
			return strings.HasPrefix(v, "GIT_DIR=") || strings.HasPrefix(v, "GIT_WORK_TREE=") || strings.HasPrefix(v, "GIT_INDEX_FILE=")
		})
		cmd.Env = append(cmd.Env, "GIT_TERMINAL_PROMPT=0", "GIT_ALLOW_PROTOCOL="+protocols)
		cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, time.Second // no terminal for ssh to ask on
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		out, err := cmd.Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			err = fmt.Errorf("git %s: %s", args[0], cmp.Or(strings.TrimSpace(string(exit.Stderr)), err.Error()))
		}
		return strings.TrimSpace(string(out)), err
	}
	if _, err := git("init", "--quiet"); err != nil {
		return "", err
	}
	if s.URL == "" {
		return git("mktree")
	}
	if _, err := git("fetch", "--quiet", "--depth=1", "--", s.URL, cmp.Or(s.Revision, "HEAD")); err != nil {
		return "", fmt.Errorf("%w\nname a branch, a tag or a whole commit ID that the node can reach; a URL that is neither https nor ssh needs the worker's --allow-repo", err)
	}
	if _, err := git("checkout", "--quiet", "--detach", "FETCH_HEAD"); err != nil {
		return "", err
	}
	return git("rev-parse", "HEAD")
}

// diffCommand prints everything that changed since base, committed or not. It runs in a session,
// because git obeys what it finds in a working directory.
func diffCommand(base string) []string {
	return []string{"/bin/sh", "-c", `git add --all && exec git diff-index --cached --binary "$0" --`, base}
}
