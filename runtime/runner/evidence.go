package runner

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"oz0/runtime/agent"
	"oz0/runtime/clearance"
	"oz0/runtime/job"
	"oz0/runtime/node"
)

const (
	maxDigestFiles = 500_000
	maxDigestBytes = 16 << 30
)

// recordGrounds writes down, before anything runs, the inputs and the rules of a run that decides.
func (r *run) recordGrounds(ctx context.Context, tenant *node.Tenant, limit clearance.Limit) error {
	def := r.Agent
	tree, err := digestTree(ctx, r.Workdir)
	if err != nil {
		return fmt.Errorf("taking the digest of %s for the decision record: %w", r.Workdir, err)
	}
	events := []job.Event{
		{Class: job.Input, Name: "definition", Digest: def.Digest},
		{Class: job.Input, Name: "arguments", Digest: job.Digest([]byte(strings.Join(r.Args, "\x00")))},
		{Class: job.Input, Name: "working directory", Digest: tree},
	}
	if def.Flow != nil {
		events = append(events, job.Event{Class: job.Input, Name: "flow", Digest: def.Flow.Digest})
	}
	if tenant.Digest != "" {
		events = append(events, job.Event{Class: job.Rule, Name: "tenant", Digest: tenant.Digest, Role: "tenant admin"})
	}
	var hosts []string
	for _, entry := range slices.Concat(tenant.Egress, def.Egress()) {
		hosts = append(hosts, entry.String())
	}
	protected := slices.DeleteFunc(slices.Concat(agent.DefaultProtected, def.Sandbox.Protect), func(path string) bool {
		return slices.Contains(def.Sandbox.Unprotect, path)
	})
	purpose, _ := tenantPurpose(tenant, r.Purpose)
	for _, rule := range [][2]string{
		{"clearance", limit.String()},
		{"egress", cmp.Or(strings.Join(hosts, " "), "none")},
		{"protect", strings.Join(protected, " ")},
		{"keep_for", string(job.KeepFor(tenant, def.Name, def.KeepFor))},
		{"legal basis", purpose.LegalBasis},
	} {
		if rule[1] != "" {
			events = append(events, job.Event{Class: job.Rule, Name: rule[0], Detail: rule[1]})
		}
	}
	for _, e := range events {
		if err := r.job.Log(e); err != nil {
			return err
		}
	}
	return nil
}

func digestOf(h hash.Hash) string { return fmt.Sprintf("sha256:%x", h.Sum(nil)) }

// digester sums up what is read through it. A read may still be waiting when the session has ended.
type digester struct {
	from io.Reader
	mu   sync.Mutex
	sum  hash.Hash
}

func newDigester(from io.Reader) *digester { return &digester{from: from, sum: sha256.New()} }

func (d *digester) Read(p []byte) (int, error) {
	n, err := d.from.Read(p)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sum.Write(p[:n])
	return n, err
}

func (d *digester) digest() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return digestOf(d.sum)
}

// digestTree sums up the names, contents and links below dir, without git's own files.
func digestTree(ctx context.Context, dir string) (string, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	sum, files, size := sha256.New(), 0, int64(0)
	err = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		content := ""
		switch {
		case err != nil:
		case entry.Name() == ".git" && entry.IsDir():
			return fs.SkipDir
		case entry.Type() == fs.ModeSymlink:
			content, err = root.Readlink(path)
		case entry.Type().IsRegular():
			if files, size = files+1, size+info.Size(); files > maxDigestFiles || size > maxDigestBytes {
				return fmt.Errorf("it holds more than %d files or %d GiB: give the job a --workdir with its own inputs", maxDigestFiles, maxDigestBytes>>30)
			}
			content, err = digestFile(root.OpenFile, path)
		}
		if errors.Is(err, fs.ErrPermission) {
			content, err = "unreadable", nil // to the session as well
		}
		fmt.Fprintf(sum, "%q %q\n", path, content)
		return cmp.Or(err, ctx.Err())
	})
	return digestOf(sum), err
}

// digestFile does not block on what a session may have put in a file's place.
func digestFile(open func(string, int, fs.FileMode) (*os.File, error), path string) (string, error) {
	f, err := open(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	_, err = io.CopyN(sum, f, min(info.Size(), maxDigestBytes))
	return digestOf(sum), err
}
