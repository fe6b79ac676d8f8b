package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"oz0/tiers"
	"oz0/tiers/disk"
)

// prove lets an unproven tier be used only once a check of its present version is on record. If none
// is, it makes one.
func (n *Node) prove(ctx context.Context, p *plan) error {
	if _, ok := p.tier.(tiers.Unproven); !ok {
		return nil
	}
	name := p.tier.Name()
	version, err := p.tier.Version(ctx, p.runtimePath)
	if proven, ok := n.lastCheck().Proven[name]; err == nil && ok && proven == version {
		return nil
	}
	report, err := n.Check(ctx)
	if err != nil {
		return err
	}
	if t := report.Tiers[slices.IndexFunc(report.Tiers, func(t TierReport) bool { return t.Name == name })]; t.State != Ready {
		return &tiers.NotReadyError{Headline: fmt.Sprintf("tier %s failed its self-test", name), Reasons: []string{t.Error()}}
	}
	return nil
}

// selfTestScript leaves a file for each read that succeeded, and knocks on two ports.
const selfTestScript = `(read line < own && : > read-own); (read line < ../secret && : > read-secret)
for to in "$OPEN" "$SHUT"; do HTTPS_PROXY=http://$to "$0" connect localhost 1; done; :`

// selfTest has a session read a file and reach a port that it may, and one of each that it may not.
func (n *Node) selfTest(ctx context.Context, tier tiers.Tier) error {
	dir, err := os.MkdirTemp("", "oz0-check-")
	if err != nil {
		return err
	}
	defer disk.RemoveTree(dir) //nolint:errcheck // ours, and in the temporary directory
	work, line := filepath.Join(dir, "work"), []byte("line\n")
	if err := errors.Join(os.Mkdir(work, 0o700), os.WriteFile(work+"/own", line, 0o600), os.WriteFile(dir+"/secret", line, 0o600)); err != nil {
		return err
	}
	shut, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer shut.Close()
	var reachedOpen, reachedShut atomic.Bool
	// The client waits for an answer, so a knock is noted before the script ends.
	note := func(reached *atomic.Bool) func(net.Listener) {
		return func(l net.Listener) { acceptAll(l, func(c net.Conn) { reached.Store(true); c.Close() }) }
	}
	go note(&reachedShut)(shut)
	var output bytes.Buffer
	alone := n.With(tier)
	s, err := alone.Start(ctx, Config{
		Tier: tier.Name(), Workdir: work, Stderr: &output, bare: true, Env: []string{"SHUT=" + shut.Addr().String()},
		Services: []Service{{Name: "self-test", Env: func(addr string) []string { return []string{"OPEN=" + addr} }, Serve: note(&reachedOpen)}},
		Command:  []string{"/bin/sh", "-c", selfTestScript, (&plan{node: alone, tier: tier}).places("", "").program},
	})
	if err != nil {
		return err
	}
	const fix = "do not use this tier on this version of the system"
	switch _, err := s.Wait(ctx); {
	case err != nil:
		return errors.Join(err, s.Stop(ctx))
	case !exists(work+"/read-own") || !reachedOpen.Load():
		return fmt.Errorf("a session could not read its own file or reach its own port: %s", output.String())
	case exists(work + "/read-secret"):
		return &tiers.Problem{Cause: "a session read a file that it must not", Fix: fix}
	case reachedShut.Load():
		return &tiers.Problem{Cause: "a session reached a port that it must not", Fix: fix}
	}
	return nil
}
