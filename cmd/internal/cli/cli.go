// Package cli holds what both programs share: global flags, logging, exit codes and printing.
package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"oz0/runtime/job"
	"oz0/runtime/session"
	"oz0/runtime/text"
	"oz0/tiers/gvisor"
)

// version is set by the Makefile.
var version = "unreleased"

// execute is replaced in the build that writes the man pages.
var execute = (*cobra.Command).Execute

// Exit is an error that ends the program with that code and prints nothing.
type Exit int

func (e Exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// Globals holds the values of the global flags once a command runs.
type Globals struct {
	DataDir string // absolute
	Log     hclog.Logger
	Program string // oz0-node, if that is what is running

	swept bool
}

// Root returns a program's root command with the global flags bound to the returned Globals.
func Root(name, short string) (*cobra.Command, *Globals) {
	g := &Globals{}
	var level string
	root := &cobra.Command{
		Use: name, Short: short, SilenceUsage: true, SilenceErrors: true,
		Version:           version + ", gVisor " + gvisor.Version,
		PersistentPreRunE: func(*cobra.Command, []string) error { return g.resolve(name, level) },
	}
	root.PersistentFlags().StringVar(&g.DataDir, "data-dir", "~/.local/share/orchestrator-zero-node", "where the node keeps its settings, runtimes and jobs")
	root.PersistentFlags().StringVar(&level, "log-level", "info", "log level: debug, info, warn or error")
	cobra.OnFinalize(g.sweep)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	return root, g
}

func (g *Globals) resolve(name, level string) (err error) {
	parsed := hclog.LevelFromString(level)
	if parsed < hclog.Debug || parsed > hclog.Error {
		return fmt.Errorf("--log-level %q: use debug, info, warn or error", level)
	}
	g.Log = hclog.New(&hclog.LoggerOptions{Name: name, Level: parsed, DisableTime: parsed > hclog.Debug})
	if rest, ok := strings.CutPrefix(g.DataDir, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return fmt.Errorf("%w: set it, or pass --data-dir", err)
		}
		g.DataDir = filepath.Join(home, rest)
	}
	g.DataDir, err = filepath.Abs(g.DataDir)
	return err
}

// sweep has a command that did not open the node clean up after dead sessions all the same.
func (g *Globals) sweep() {
	if g.swept || !filepath.IsAbs(g.DataDir) || g.Log == nil {
		return
	}
	if err := session.Sweep(g.DataDir, g.Log); err != nil {
		g.Log.Debug("cannot look for sessions that died", "error", err)
	}
}

// Group returns a command that only holds others. An unknown subcommand is an error.
func Group(name, short string, children ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	group.AddCommand(children...)
	return group
}

// Main runs root and exits. An error may choose its code with an ExitStatus method.
func Main(root *cobra.Command) {
	if len(os.Args) == 2 && os.Args[1] == KeeperCommand {
		KeepTerminal()
		return
	}
	err := execute(root)
	if err == nil {
		os.Exit(0)
	}
	if code, ok := errors.AsType[Exit](err); ok {
		os.Exit(int(code))
	}
	fmt.Fprintf(os.Stderr, "%s: %s\n", root.Name(), text.Lines(err.Error()))
	var coded interface{ ExitStatus() int }
	if errors.As(err, &coded) {
		os.Exit(coded.ExitStatus())
	}
	os.Exit(job.OwnFailure)
}

// JSONFlag adds --json to cmd.
func JSONFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON")
}

// JSON prints v, indented.
func JSON[T any](w io.Writer, v T) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}

// Table prints aligned columns whose cells stay text.
type Table struct{ w *tabwriter.Writer }

// NewTable starts a table with its header row.
func NewTable(w io.Writer, header ...string) Table {
	t := Table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	t.Row(header...)
	return t
}

// Row adds one row.
func (t Table) Row(cells ...string) {
	safe := make([]string, len(cells))
	for i, cell := range cells {
		safe[i] = text.Line(cell)
	}
	fmt.Fprintln(t.w, strings.Join(safe, "\t"))
}

// Flush prints the table.
func (t Table) Flush() error { return t.w.Flush() }
