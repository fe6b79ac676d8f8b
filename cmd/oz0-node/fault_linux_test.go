package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"oz0/runtime/sessiontest"
	"oz0/tiers"
	"oz0/tiers/proc"
)

// victim is a session in the foreground that a test kills a part of.
type victim struct {
	*rig
	cmd     *exec.Cmd
	signals string // a directory in which the command says how far it is
	stderr  bytes.Buffer
	stops   sync.WaitGroup
}

func (r *rig) startVictim(flags ...string) *victim {
	v := &victim{rig: r, signals: sessiontest.Dir(r)}
	const script = `trap ': > "$1/asked"' TERM; : > "$1/running"; for i in 1 2 3; do sleep 20 & wait; done`
	v.cmd = r.command(slices.Concat([]string{"run", "--job", "victim", "--write", v.signals, "--protect", "absent", "--protect", ".envrc"}, flags, []string{"--", "sh", "-c", script, r.work, v.signals})...)
	v.cmd.Stderr = &v.stderr
	r.must(v.cmd.Start())
	return v
}

// stop runs `sandbox stop` in the background. It ends with the session.
func (v *victim) stop(grace string) {
	cmd := v.command("stop", "--grace", grace, "victim")
	v.must(cmd.Start())
	v.stops.Go(func() { _ = cmd.Wait() })
}

func (v *victim) runtime() int {
	for _, pid := range children(v.cmd.Process.Pid) {
		if name := proc.Read(pid, "comm"); name == "bwrap\n" || name == "runsc\n" {
			return pid
		}
	}
	return 0
}

// helper returns the runtime's child whose command line holds name.
func (v *victim) helper(name string) int {
	for _, pid := range children(v.runtime()) {
		if strings.Contains(proc.Read(pid, "cmdline"), name) {
			return pid
		}
	}
	return 0
}

// init returns the host's process that holds the init.
func (v *victim) init() int {
	if v.tier == tiers.GVisor {
		return v.helper("\x00boot\x00")
	}
	return v.helper("")
}

// stages lists, in order, the points in a session's life, each as a wait for it.
func stages() (names []string, reach []func(*victim)) {
	add := func(name string, f func(*victim)) { names, reach = append(names, name), append(reach, f) }
	until := func(name string, holds func(*victim) bool) {
		add(name, func(v *victim) { v.await(name, func() bool { return holds(v) }) })
	}
	until("claimed", func(v *victim) bool { return present(v.data + "/run/victim") })
	until("protected", func(v *victim) bool { return present(v.data + "/run/victim/stand-ins") })
	until("launched", func(v *victim) bool { return v.runtime() != 0 })
	until("forked", func(v *victim) bool { return v.init() != 0 })
	until("running", func(v *victim) bool { return present(v.signals + "/running") })
	add("stopping", func(v *victim) {
		v.stop("1m")
		v.await("the command has had SIGTERM", func() bool { return present(v.signals + "/asked") })
	})
	add("ending", func(v *victim) {
		runtime := v.runtime()
		v.stop("0s")
		v.await("the runtime has gone", func() bool { return proc.Read(runtime, "cmdline") == "" })
	})
	return names, reach
}

// nextCommand runs one of several commands, as any of them must clean up.
func (r *rig) nextCommand(n int) {
	r.Helper()
	switch n % 3 {
	case 0:
		r.expect(0, "ls")
	case 1:
		r.expect(0, "run", "--job", "victim", "--", "true")
	default:
		if out := sessiontest.Run(r, exec.Command(sessiontest.Program(r, "oz0"), "--data-dir", r.data, "job", "ls")); out.Code != 0 {
			r.Fatalf("%+v", out)
		}
	}
}

func TestAKillAtAnyStageLeavesNothing(t *testing.T) {
	t.Parallel()
	names, reach := stages()
	targets := []struct {
		name     string
		from, to string // stages
		pids     func(*victim) []int
	}{
		{"supervisor", "claimed", "ending", func(v *victim) []int { return []int{v.cmd.Process.Pid} }},
		{"runtime", "launched", "stopping", func(v *victim) []int { return []int{v.runtime()} }},
		{"init", "forked", "stopping", func(v *victim) []int { return []int{v.init()} }},
		{"supervisor+runtime", "launched", "running", func(v *victim) []int { return []int{v.cmd.Process.Pid, v.runtime()} }},
	}
	onEachSandbox(t, func(r *rig) {
		r.Parallel()
		limits, n := r.limits(), 0
		for _, target := range targets {
			for stage := slices.Index(names, target.from); stage <= slices.Index(names, target.to); stage++ {
				n++
				passed := r.Run(target.name+"/"+names[stage], func(t *testing.T) {
					r := &rig{t, r.tier, r.data, r.work, r.files}
					v := r.startVictim([][]string{nil, limits}[n%2]...)
					for _, wait := range reach[:stage+1] {
						wait(v)
					}
					for _, pid := range target.pids(v) {
						if pid == 0 {
							t.Fatalf("the process is not there: %s", &v.stderr)
						}
						_ = syscall.Kill(pid, syscall.SIGKILL) // at the very end it may have gone
					}
					cgroups := r.cgroups()
					_ = v.cmd.Wait()
					v.stops.Wait() // one that is cleaning up holds the lock, and the next command would leave that to it
					if code := v.cmd.ProcessState.ExitCode(); !strings.HasPrefix(target.name, "supervisor") {
						if code != 125 && names[stage] != "stopping" || code <= 0 || v.stderr.Len() == 0 && code == 125 {
							t.Errorf("the supervisor ended with %d and said %q", code, &v.stderr)
						}
					} else {
						cgroups = append(cgroups, r.cgroups()...)
						r.nextCommand(n)
					}
					r.assertClean(cgroups...)
				})
				if !passed {
					return
				}
			}
		}
	})
}

// bubblewrap's child waits to be let go on before it asks to die with its parent. --block-fd holds it there.
func TestAChildThatWaitsForADeadRuntimeIsEnded(t *testing.T) {
	r, bin := newRig(t, tiers.Bwrap), sessiontest.Dir(t)
	bwrap, err := exec.LookPath("bwrap")
	r.must(errors.Join(err, syscall.Mkfifo(bin+"/never", 0o600)))
	r.must(os.WriteFile(bin+"/bwrap", fmt.Appendf(nil, "#!/bin/bash\nexec %s --block-fd 99 \"$@\" 99<>%s/never\n", bwrap, bin), 0o755))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	v := r.startVictim()
	r.await("the child waits", func() bool { return strings.Contains(proc.Read(v.init(), "wchan"), "pipe") })
	runtime, child := v.runtime(), v.init()
	r.must(v.cmd.Process.Kill())
	_ = v.cmd.Wait()
	r.await("the runtime has gone", func() bool { return proc.Read(runtime, "cmdline") == "" })
	if proc.Read(child, "cmdline") == "" {
		t.Fatal("the child went by itself, so nothing is tested")
	}
	r.expect(0, "ls")
	r.assertClean()
}

func TestAKillHarmsNoOtherSession(t *testing.T) {
	t.Parallel()
	onEachSandbox(t, func(r *rig) {
		limits := r.limits()
		other := r.detach(append(limits, "--protect", "absent", "--protect", ".envrc", "--", "sleep", "600")...)
		for _, kill := range []func(*victim) int{func(v *victim) int { return v.cmd.Process.Pid }, (*victim).runtime} {
			v := r.startVictim(limits...)
			r.await("it runs", func() bool { return present(v.signals + "/running") })
			r.must(syscall.Kill(kill(v), syscall.SIGKILL))
			_ = v.cmd.Wait()
			if running := r.sessions(); len(running) != 1 || running[0].Job != other {
				r.Fatalf("running: %+v", running)
			}
			// Both sessions held the stand-in for "absent".
			r.expect(0, "exec", other, "--", "sh", "-c", "echo x > new && rm new && ! (rm -f absent && echo x > absent) && ! (echo x > .envrc)")
		}
		cgroups := r.cgroups()
		r.expect(0, "stop", other)
		r.assertClean(cgroups...)
	})
}

// fill takes all of a file system's space but spare bytes, until the returned function is called.
func (r *rig) fill(dir string, spare int64) (free func()) {
	f, err := os.Create(filepath.Join(dir, "filler"))
	r.must(err)
	r.must(os.Remove(f.Name()))
	size, err := f.Write(make([]byte, diskSize))
	if !errors.Is(err, syscall.ENOSPC) {
		r.Fatalf("filling %s: %v", dir, err)
	}
	r.must(f.Truncate(max(0, int64(size)-spare)))
	return func() { f.Close() }
}

const diskSize = 32 << 20

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	if !inNamespace(t) {
		return
	}
	disk := os.Getenv("TMPDIR")
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("size=", diskSize)); err != nil {
		t.Fatal(err)
	}
	onEachSandbox(t, func(r *rig) {
		r.expect(0, "run", "--", "true")
		// A page more each time, so that each write of a start is the one that fails.
		for pages := int64(0); ; pages++ {
			free := r.fill(disk, pages*int64(os.Getpagesize()))
			out := sessiontest.Run(r, r.command("run", "--job", "full", "--", "true"))
			free()
			if out.Code != 0 && (out.Code != 125 || !strings.Contains(out.Stderr, "no space left")) || pages == 100 {
				r.Fatalf("with %d pages free: %+v", pages, out)
			}
			r.assertClean()
			if out.Code == 0 && pages == 0 {
				r.Fatal("it started on a full disk, so nothing was tested")
			} else if out.Code == 0 {
				break
			}
		}

		id := r.detach("--", "sleep", "600")
		free := r.fill(disk, 0)
		r.expect(1, "exec", id, "--", "sh", "-c", "head -c 65536 /dev/zero >> $HOME/file || exit 1")
		r.expect(0, "stop", id)
		r.assertClean()
		free()

		v := r.startVictim()
		r.await("it runs", func() bool { return present(v.signals + "/running") })
		defer r.fill(disk, 0)()
		r.must(v.cmd.Process.Kill())
		_ = v.cmd.Wait()
		r.expect(0, "ls")
		r.assertClean()
	})
}
