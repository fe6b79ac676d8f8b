package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"oz0/runtime/session"
	"oz0/runtime/sessiontest"
	"oz0/tiers"
	"oz0/tiers/proc"
)

// rig is a node of its own, with a git repository to work in.
type rig struct {
	*testing.T
	tier       tiers.Name
	data, work string
	files      string // the repository as the user left it
}

// onEachSandbox runs a test on both Linux tiers.
func onEachSandbox(t *testing.T, test func(*rig)) {
	for _, tier := range sessiontest.Sandboxes() {
		t.Run(string(tier), func(t *testing.T) { test(newRig(t, tier)) })
	}
}

func newRig(t *testing.T, tier tiers.Name) *rig {
	r := &rig{T: t, tier: tier, data: sessiontest.DataDir(t), work: sessiontest.Dir(t)}
	r.shell("git init -q . && : > .envrc && echo mine > notes && mkdir .vscode")
	r.files = r.listing()
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) shell(script string) string {
	r.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = r.work
	out := sessiontest.Run(r, cmd)
	if out.Code != 0 {
		r.Fatalf("%s: %+v", script, out)
	}
	return out.Stdout
}

func (r *rig) listing() string {
	return r.shell(`find . ! -type d -printf '%p %y %m %s\n' -o -printf '%p %m\n' | sort`)
}

// command is `oz0-node sandbox` with these arguments. "run" gets the rig's tier.
func (r *rig) command(args ...string) *exec.Cmd {
	if args[0] == "run" {
		args = slices.Insert(slices.Clone(args), 1, "--tier", string(r.tier))
	}
	cmd := exec.CommandContext(r.Context(), sessiontest.Program(r, "oz0-node"), append([]string{"--data-dir", r.data, "sandbox"}, args...)...)
	cmd.Dir = r.work
	return cmd
}

// expect runs a command that must end with code.
func (r *rig) expect(code int, args ...string) sessiontest.Output {
	r.Helper()
	out := sessiontest.Run(r, r.command(args...))
	if out.Code != code {
		r.Fatalf("%q: want exit %d, got %+v", args, code, out)
	}
	return out
}

// detach starts a session in the background, and returns its job.
func (r *rig) detach(args ...string) string {
	r.Helper()
	id := strings.TrimSpace(r.expect(0, append([]string{"run", "--detach"}, args...)...).Stdout)
	r.Cleanup(func() {
		_ = exec.Command(sessiontest.Program(r, "oz0-node"), "--data-dir", r.data, "sandbox", "stop", "--grace", "0s", id).Run() // if the test has not
	})
	return id
}

func (r *rig) sessions() (running []session.Status) {
	r.Helper()
	r.must(json.Unmarshal([]byte(r.expect(0, "ls", "--json").Stdout), &running))
	return running
}

func (r *rig) await(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

func present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// limits returns flags that set limits, or none where this user cannot have any.
func (r *rig) limits() []string {
	flags := []string{"--memory", "1g", "--pids", "2000", "--cpus", "2"}
	if out := sessiontest.Run(r, r.command(slices.Concat([]string{"run"}, flags, []string{"--", "true"})...)); out.Code != 0 {
		if !strings.Contains(out.Stderr, "cannot be enforced") {
			r.Fatalf("%+v", out)
		}
		return nil
	}
	return flags
}

func children(pid int) (pids []int) {
	tasks, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, task := range tasks {
		for _, word := range strings.Fields(proc.Read(pid, "task/"+task.Name()+"/children")) {
			child, _ := strconv.Atoi(word)
			pids = append(pids, child)
		}
	}
	return pids
}

// processes describes those that name the rig's directories. Every command of a test does.
func (r *rig) processes() (found []string) {
	pids, err := proc.All()
	r.must(err)
	for _, pid := range pids {
		args := proc.Read(pid, "cmdline")
		program, _ := os.Readlink(proc.Path(pid, "exe"))
		if text := args + program + proc.Read(pid, "environ"); strings.Contains(text, r.data) || strings.Contains(args, r.work) {
			found = append(found, fmt.Sprintf("%d %.100q", pid, args))
		}
	}
	return found
}

// cgroups returns the directories of the cgroups that the node has made or is about to.
func (r *rig) cgroups() (dirs []string) {
	records, _ := filepath.Glob(r.data + "/cgroups/*")
	for _, path := range records {
		var record struct{ Paths map[string]string }
		if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &record) == nil {
			for _, dir := range record.Paths {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

// assertClean fails unless all is as before any session ran, and these cgroups are gone.
func (r *rig) assertClean(cgroups ...string) {
	r.Helper()
	left := slices.DeleteFunc(cgroups, func(dir string) bool { return !present(dir) })
	r.must(filepath.WalkDir(r.data, func(path string, entry fs.DirEntry, err error) error {
		if dir := filepath.Dir(path); err == nil && (dir == r.data+"/run" || dir == r.data+"/cgroups" || entry.Type() == fs.ModeSocket) {
			left = append(left, path)
		}
		return err
	}))
	for line := range strings.Lines(proc.Read(os.Getpid(), "mountinfo")) {
		if strings.Contains(line, r.data+"/") || strings.Contains(line, r.work+"/") {
			left = append(left, line)
		}
	}
	if len(left) > 0 {
		r.Fatalf("left behind: %q", left)
	}
	if now := r.listing(); now != r.files {
		r.Fatalf("the repository was\n%s\nand is\n%s", r.files, now)
	}
	// A process that has been killed takes a moment to go.
	for deadline := time.Now().Add(10 * time.Second); len(r.processes()) > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("still running: %q", r.processes())
		}
	}
}

// inNamespace runs the calling test again as root of new user and mount namespaces, and reports whether this is that run.
func inNamespace(t *testing.T) bool {
	const marker = "OZ0_TEST_IN_NAMESPACE"
	if os.Getenv(marker) != "" {
		return true
	}
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run", "^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	cmd.Env = append(os.Environ(), marker+"=1", "OZ0_PREFIX="+sessiontest.Prefix(t), "TMPDIR="+sessiontest.Dir(t))
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}
