package session

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"oz0/tiers"
	"oz0/tiers/gvisor"
)

// Setup gives the node its own runsc and ends with a check. As root it also installs bubblewrap and
// the AppArmor profiles, where they are needed; otherwise the report holds the commands for that.
func (n *Node) Setup(ctx context.Context, progress io.Writer) (*Report, error) {
	if slices.ContainsFunc(n.tiers, func(t tiers.Tier) bool { return t.Name() == tiers.GVisor }) {
		if err := gvisor.Install(ctx, n.dataDir, n.libexec("gvisor"), progress); err != nil {
			return nil, err
		}
	}
	var tried []string
	for {
		report, err := n.Check(ctx)
		if err != nil || os.Getuid() != 0 {
			return report, err
		}
		i := slices.IndexFunc(report.Tiers, func(t TierReport) bool { return t.Problem != nil && t.Routine && !slices.Contains(tried, t.Fix) })
		if i < 0 {
			return report, nil
		}
		tried = append(tried, report.Tiers[i].Fix)
		command := strings.TrimPrefix(report.Tiers[i].Fix, "run: ")
		fmt.Fprintln(progress, "Running:", command)
		cmd := exec.CommandContext(ctx, "/bin/sh", "-c", `sudo() { "$@"; }; `+command)
		cmd.Stdout, cmd.Stderr = progress, progress
		if err := cmd.Run(); err != nil {
			fmt.Fprintln(progress, "That failed:", err)
		}
	}
}
