package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"oz0/cmd/internal/cli"
	"oz0/runtime/container"
	"oz0/runtime/session"
	"oz0/runtime/text"
	"oz0/tiers"
)

// ociFlags are those that come before the verb.
type ociFlags struct {
	*cli.Globals
	tier, root, log, logFormat string
}

func ociCommand(g *cli.Globals) *cobra.Command {
	f := &ociFlags{Globals: g}
	group := cli.Group("oci", "Run any OCI bundle, with runc's command line",
		f.create(), f.start(), f.run(), f.state(), f.kill(), f.delete(), f.list(), f.features())
	flags := group.PersistentFlags()
	flags.StringVar(&f.tier, "tier", string(tiers.Auto), "gvisor or bwrap; auto is gvisor when that is set up")
	flags.StringVar(&f.root, "root", "", "where containers are kept (default /run/oz0-oci for root, else oci in the data directory)")
	flags.StringVar(&f.log, "log", "", "also append warnings and errors to this file")
	flags.StringVar(&f.logFormat, "log-format", "text", "the format of --log: text or json")
	return group
}

// verb returns a command that takes as many arguments as use names, and acts on the store.
func (f *ociFlags) verb(use, short string, act func(store *container.Store, args []string) error) *cobra.Command {
	most := strings.Count(use, " ")
	cmd := &cobra.Command{Use: use, Short: short}
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) > most || len(args) < most-strings.Count(use, "[") {
			return fmt.Errorf("usage: oz0-node oci %s", use)
		}
		root, err := filepath.Abs(cmp.Or(f.root, container.DefaultRoot(f.DataDir)))
		if err != nil {
			return err
		}
		log := hclog.NewInterceptLogger(&hclog.LoggerOptions{Name: f.Log.Name(), Level: f.Log.GetLevel(), DisableTime: true})
		file, err := f.openLog()
		if err != nil {
			return err
		}
		defer file.Close()
		log.RegisterSink(file)
		err = act(&container.Store{Root: root, DataDir: f.DataDir, Tiers: session.Tiers(), Log: log}, args)
		if _, exited := err.(cli.Exit); err != nil && !exited { //nolint:errorlint // run returns it bare
			file.Accept("", hclog.Error, err.Error())
		}
		return err
	}
	return cmd
}

// logFile writes runc's log formats, from which container engines take the reason for a failure.
type logFile struct {
	*os.File
	json bool
}

func (f *ociFlags) openLog() (*logFile, error) {
	if f.logFormat != "text" && f.logFormat != "json" {
		return nil, fmt.Errorf("--log-format %q: use text or json", f.logFormat)
	}
	file, err := os.OpenFile(cmp.Or(f.log, os.DevNull), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	return &logFile{file, f.logFormat == "json"}, err
}

// Accept implements hclog.SinkAdapter.
func (l *logFile) Accept(_ string, level hclog.Level, message string, _ ...any) {
	switch now := time.Now().Format(time.RFC3339); {
	case level < hclog.Warn:
	case l.json:
		_ = json.NewEncoder(l).Encode(map[string]string{"time": now, "level": level.String(), "msg": message})
	default:
		fmt.Fprintf(l, "time=%q level=%s msg=%q\n", now, level, message)
	}
}

// creationFlags binds the flags that create and run share.
func (f *ociFlags) creationFlags(cmd *cobra.Command) func(id string) container.Options {
	o := container.Options{Stdio: [3]*os.File{os.Stdin, os.Stdout, os.Stderr}}
	cmd.Flags().StringVarP(&o.Bundle, "bundle", "b", ".", "the directory that holds config.json")
	cmd.Flags().StringVar(&o.PidFile, "pid-file", "", "write the ID of the container's process to this file")
	cmd.Flags().StringVar(&o.ConsoleSocket, "console-socket", "", "send the master of the container's terminal to this Unix socket")
	return func(id string) container.Options {
		o.ID, o.Tier = id, tiers.Name(f.tier)
		return o
	}
}

func (f *ociFlags) create() *cobra.Command {
	var options func(string) container.Options
	cmd := f.verb("create ID", "Make a container that waits for start", func(s *container.Store, args []string) error {
		return s.Create(options(args[0]))
	})
	options = f.creationFlags(cmd)
	return cmd
}

func (f *ociFlags) start() *cobra.Command {
	return f.verb("start ID", "Run the program of a created container", func(s *container.Store, args []string) error {
		return s.Start(args[0])
	})
}

func (f *ociFlags) run() *cobra.Command {
	var options func(string) container.Options
	var detach, keep bool
	cmd := f.verb("run ID", "Create, start, wait for and delete a container", func(s *container.Store, args []string) error {
		if detach {
			if err := s.Create(options(args[0])); err != nil {
				return err
			}
			return s.Start(args[0])
		}
		code, err := s.Run(options(args[0]), keep)
		if err == nil && code != 0 {
			return cli.Exit(code)
		}
		return err
	})
	options = f.creationFlags(cmd)
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "return once it has started")
	cmd.Flags().BoolVar(&keep, "keep", false, "do not delete it")
	return cmd
}

func (f *ociFlags) state() *cobra.Command {
	cmd := f.verb("state ID", "Print a container's state as JSON", func(s *container.Store, args []string) error {
		state, err := s.State(args[0])
		if err != nil {
			return err
		}
		return cli.JSON(os.Stdout, state)
	})
	cli.JSONFlag(cmd)
	return cmd
}

func (f *ociFlags) kill() *cobra.Command {
	return f.verb("kill ID [SIGNAL]", "Signal a container's process, with TERM by default", func(s *container.Store, args []string) error {
		name := append(args, "TERM")[1]
		signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG"))
		if number, err := strconv.ParseUint(name, 10, 8); err == nil && number <= 64 {
			signal = syscall.Signal(number)
		} else if signal == 0 {
			return fmt.Errorf("there is no signal %q; give a name such as TERM, or a number", name)
		}
		return s.Kill(args[0], signal)
	})
}

func (f *ociFlags) delete() *cobra.Command {
	var force bool
	cmd := f.verb("delete ID", "Remove a stopped container", func(s *container.Store, args []string) error {
		return s.Delete(args[0], force)
	})
	cmd.Flags().BoolVarP(&force, "force", "f", false, "kill it first if it has not stopped")
	return cmd
}

func (f *ociFlags) list() *cobra.Command {
	var asJSON *bool
	var format string
	var quiet bool
	cmd := f.verb("list", "List the containers under --root", func(s *container.Store, _ []string) error {
		states, err := s.List()
		switch {
		case err != nil:
			return err
		case *asJSON || format == "json":
			return cli.JSON(os.Stdout, states)
		case format != "table":
			return fmt.Errorf("--format %q: use table or json", format)
		case quiet:
			for _, state := range states {
				fmt.Println(text.Line(state.ID))
			}
			return nil
		}
		table := cli.NewTable(os.Stdout, "ID", "PID", "STATUS", "TIER", "BUNDLE", "CREATED")
		for _, state := range states {
			table.Row(state.ID, strconv.Itoa(state.Pid), string(state.Status), string(state.Tier), state.Bundle, state.Created.Format(time.RFC3339))
		}
		return table.Flush()
	})
	asJSON = cli.JSONFlag(cmd)
	cmd.Flags().StringVarP(&format, "format", "f", "table", "table or json")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the IDs")
	return cmd
}

func (f *ociFlags) features() *cobra.Command {
	cmd := f.verb("features", "Print what the tier enforces, as the runtime spec's features document", func(s *container.Store, _ []string) error {
		runtime, err := s.Runtime(tiers.Name(f.tier))
		if err != nil {
			return err
		}
		return cli.JSON(os.Stdout, runtime.Support().Features())
	})
	cli.JSONFlag(cmd)
	return cmd
}
