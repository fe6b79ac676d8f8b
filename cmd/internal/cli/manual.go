//go:build manual

package cli

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// Built with this tag, a program only writes its man pages, into the directory that it is given.
// So the shipped programs do not carry the generator.
func init() {
	execute = func(root *cobra.Command) error {
		escapeHelp(root)
		return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "oz0", Manual: "oz0 manual"}, os.Args[1])
	}
}

// escapeHelp keeps the generator from reading plain help as Markdown.
func escapeHelp(cmd *cobra.Command) {
	escape := strings.NewReplacer("*", `\*`, "_", `\_`, "<", `\<`).Replace
	cmd.DisableAutoGenTag, cmd.Long = true, escape(cmd.Long)
	cmd.Flags().VisitAll(func(f *pflag.Flag) { f.Usage = escape(f.Usage) })
	for _, child := range cmd.Commands() {
		escapeHelp(child)
	}
}
