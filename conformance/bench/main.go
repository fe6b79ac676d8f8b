// Command bench measures our tiers against their peers, and prints Markdown. Run it with `make bench`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"oz0/conformance/measure"
	"oz0/tiers/disk"
	"oz0/tiers/gvisor"
)

type section struct {
	name string
	run  func(*bench) error
}

func sections() []section {
	return []section{
		{"start", (*bench).start}, {"exec", (*bench).exec}, {"network", (*bench).network}, {"work", (*bench).work},
		{"metadata", (*bench).metadata}, {"scale", (*bench).scale}, {"memory", (*bench).memory}, {"commands", (*bench).commands},
	}
}

// bench is one run.
type bench struct {
	ctx         context.Context
	prefix, dir string // the programs under test, and all that we write
	smoke       bool
	effort      int
	env         []string
	node        measure.Node
	server      measure.Server
	registry    string // host:port
	verdicts    []verdict
	failures    []string
}

func main() {
	b := &bench{}
	from := flag.String("from", "build", "the `directory` that holds bin, libexec and peers")
	cache := flag.String("dir", fmt.Sprint("/var/tmp/oz0-bench-", os.Getuid()), "where to work, and keep fixtures between runs")
	only := flag.String("only", "", "run only these `sections`, separated by commas")
	account := flag.String("user", "nobody", "who to be, when started as root")
	staged := flag.Bool("staged", false, "measure the programs that an earlier run copied to -dir")
	flag.BoolVar(&b.smoke, "smoke", false, "use tiny inputs and one round, only to see that it works")
	flag.IntVar(&b.effort, "effort", 1, "multiply the number of rounds by this")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	b.ctx, b.prefix, b.dir = ctx, filepath.Join(*cache, "prefix"), filepath.Join(*cache, "state")
	chosen, err := choose(*only)
	if err == nil && *staged {
		err = b.run(chosen)
	} else if err == nil {
		err = b.stage(*from, *cache, *account)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func choose(only string) ([]section, error) {
	all := sections()
	var chosen []section
	var names []string
	for _, s := range all {
		names = append(names, s.name)
	}
	for name := range strings.FieldsFuncSeq(only, func(r rune) bool { return r == ',' || r == ' ' }) {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no section %q; choose from %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, all[i])
	}
	if chosen == nil {
		return all, nil
	}
	return chosen, nil
}

// stage copies the programs to where an ordinary user can reach them, and runs the copy of this one.
func (b *bench) stage(from, cache, account string) error {
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return err
	}
	lock, err := disk.Lock(cache, syscall.O_NOFOLLOW, syscall.LOCK_EX|syscall.LOCK_NB)
	if err != nil {
		return fmt.Errorf("%w; if another benchmark is running, wait for it", err)
	}
	defer lock.Close()
	if info, err := lock.Stat(); err != nil || !filepath.IsAbs(cache) || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
		return fmt.Errorf("%s is not the absolute path of a directory of yours; name another with -dir", cache)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	const script = `mkdir -p "$2" "$3"; rm -rf "$2/bin"; cp -R "$1/bin" "$2"; cp "$4" "$2/bin/bench"
		cp -Ru "$1/libexec" "$1/peers" "$2"; chmod -R a+rX "$2"; sync -f "$2"`
	if _, err := measure.Output(exec.CommandContext(b.ctx, "/bin/sh", "-ec", script, "stage", from, b.prefix, b.dir, self)); err != nil {
		return err
	}
	env := []string{"PATH=/usr/local/go/bin:/usr/local/bin:/usr/bin:/bin", "HOME=" + b.dir + "/home", "LANG=C.UTF-8"}
	cmd := measure.Host(b.dir, env)(b.ctx, slices.Concat([]string{b.prefix + "/bin/bench", "-staged", "-dir", cache}, os.Args[1:])...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if os.Getuid() == 0 {
		u, err := user.Lookup(account)
		if err != nil {
			return err
		}
		uid, uidErr := strconv.Atoi(u.Uid)
		gid, err := strconv.Atoi(u.Gid)
		if err := errors.Join(uidErr, err, os.Lchown(b.dir, uid, gid)); err != nil {
			return err
		}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	}
	return cmd.Run()
}

func (b *bench) run(chosen []section) (err error) {
	b.env = os.Environ()
	if b.server, err = measure.Serve(); err != nil {
		return err
	}
	defer b.server.Close()
	registry := b.serveRegistry()
	defer registry.Close()
	b.registry = registry.Listener.Addr().String()
	installed := measure.Node{Program: b.prefix + "/bin/oz0-node", DataDir: b.dir + "/runtimes"}
	if err := errors.Join(os.MkdirAll(b.dir+"/home", 0o700), os.RemoveAll(installed.DataDir)); err != nil {
		return err
	}
	if out, err := measure.Output(installed.CLI(b.host(b.dir+"/home"))(b.ctx, "sandbox", "setup")); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	if b.node, err = b.newNode(b.dir + "/node"); err != nil {
		return err
	}
	if err := b.configurePeers(); err != nil {
		return err
	}
	b.describe()
	for _, s := range chosen {
		began := time.Now()
		if err := errors.Join(s.run(b), b.ctx.Err()); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		fmt.Fprintf(os.Stderr, "[%s took %v]\n", s.name, time.Since(began).Round(time.Second))
	}
	return b.conclude()
}

func (b *bench) host(dir string) measure.Launcher { return measure.Host(dir, b.env) }

func (b *bench) newNode(dataDir string) (measure.Node, error) {
	n := measure.Node{Program: b.prefix + "/bin/oz0-node", DataDir: dataDir}
	return n, n.Borrow(b.dir+"/runtimes", b.server.Addr().String(), b.registry)
}

// size is n, or a hundredth of it in a smoke run.
func (b *bench) size(n int) int {
	if b.smoke {
		return max(n/100, 2)
	}
	return n
}

func (b *bench) rounds(n int) int {
	if b.smoke {
		return 1
	}
	return n * max(b.effort, 1)
}

func (b *bench) describe() {
	say := func(script string) string {
		out, _ := measure.Output(b.host(b.dir)(b.ctx, "/bin/sh", "-c", script, "describe", b.prefix)) // only a caption
		return strings.TrimSpace(out)
	}
	fmt.Printf("# Benchmark\n\n%d cores of %s, %s, as uid %d; load %s at the start.\n", runtime.NumCPU(),
		say(`sed -n 's/^model name.*: //p' /proc/cpuinfo | head -n 1`), say("uname -sr"), os.Getuid(), say("cut -d' ' -f1 /proc/loadavg"))
	fmt.Printf("%s; %s; runsc %s; %s; srt %s.\n", say(`"$1/bin/oz0-node" --version | head -n 1`), say("bwrap --version"), gvisor.Version,
		say(`"$1/peers/node_modules/.bin/codex" --version`), say(`node -p 'require(process.argv[1]).version' "$1/peers/node_modules/@anthropic-ai/sandbox-runtime/package.json"`))
	fmt.Printf("At most %s open files, and net.core.wmem_max %s.\n", say("ulimit -Hn"), say("cat /proc/sys/net/core/wmem_max"))
	fmt.Println("Each figure is the median of interleaved rounds, in a git repository with every default protection on.")
	if b.smoke {
		fmt.Println("\n**This is a smoke run: the inputs are a hundredth of their size, and the figures mean nothing.**")
	}
}
