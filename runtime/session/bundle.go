package session

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"oz0/oci"
	"oz0/runtime/agent"
	"oz0/runtime/egress"
	"oz0/runtime/guest"
	"oz0/runtime/protect"
	"oz0/tiers"
)

// layout is what one bundle is made from, besides the plan.
type layout struct {
	id, dir   string
	home      string // the job's, or empty for scratch
	etc       string // in place of the host's, or empty
	net       *network
	protected []protect.Entry
	asRoot    bool // the user is root inside, with no capability
}

// assemble fills the bundle's directory, all but config.json, and returns the command to run in it.
func (p *plan) assemble(l layout) (*oci.Bundle, []string, error) {
	at := p.places(l.dir, l.home)
	site := agent.Site{Home: at.home, Program: p.harness.Program, BaseURLs: l.net.baseURLs, MCPURL: l.net.mcpURL}
	command := p.Command
	if len(command) == 0 {
		command = p.Agent.Argv(site, p.Args)
	}
	env, err := p.environ(l.id, at, l.net, site)
	if err != nil {
		return nil, nil, err
	}
	policy := &oci.Policy{
		Env: env, Workdir: p.view.workdir, UID: uint32(os.Getuid()), GID: uint32(os.Getgid()),
		HostPorts: l.net.hostPorts(), HostSockets: p.view.sockets, Trustd: p.trustd, Limits: p.Limits,
		Ptrace: p.Agent != nil && p.Agent.Sandbox.Ptrace,
	}
	if l.asRoot {
		policy.UID, policy.GID = 0, 0
	}
	if err := p.writeFiles(l.dir, at, policy); err != nil {
		return nil, nil, err
	}
	if err := p.addMounts(policy, l, at); err != nil {
		return nil, nil, err
	}
	links, err := p.linkRoot(filepath.Join(l.dir, "rootfs"), policy.Mounts)
	if err != nil {
		return nil, nil, err
	}
	// gVisor gives the directories that it makes for mount points to root, so the init could not write there.
	for _, link := range links {
		policy.Mounts = append(policy.Mounts, oci.Mount{Path: filepath.Dir(link[0]), Access: oci.Scratch})
	}
	// A live session is sent its command, so the bundle need not hold one that does not fit in it.
	policy.Args = guest.InitArgs(at.init, links, nil)
	if fitsBundle(command) {
		policy.Args = append(policy.Args, command...)
	}
	spec := policy.Spec()
	return &oci.Bundle{Dir: l.dir, Spec: spec}, command, p.applyLimits(spec)
}

func fitsBundle(command []string) bool {
	joined := strings.Join(command, " ")
	return len(command) <= 1000 && len(joined) <= 100<<10 && utf8.ValidString(joined) && !strings.ContainsRune(joined, 0)
}

// writeFiles writes the small files that every session reads.
func (p *plan) writeFiles(dir string, at places, policy *oci.Policy) error {
	preferences, ignore := protect.GitPreferences(p.view.home, at.files+"/gitignore")
	files := egress.Files()
	// `git gc` would try to lock the other worktrees, and take their hidden checkouts for deleted.
	const gc = "[gc]\n\treflogExpire = never\n\treflogExpireUnreachable = never\n\tworktreePruneExpire = never\n"
	files["gitconfig"] = []byte("[include]\n\tpath = /etc/gitconfig\n" + gc + preferences)
	if len(ignore) > 0 {
		files["gitignore"] = ignore
	}
	passwd := fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh\n", userName(), policy.UID, policy.GID, at.home)
	if policy.UID != 0 {
		passwd += "root:x:0:0::/root:/bin/sh\n"
	}
	files[blankName] = nil
	files["passwd"] = []byte(passwd + "nobody:x:65534:65534::/nonexistent:/bin/false\n")
	if err := os.Mkdir(filepath.Join(dir, "etc"), 0o755); err != nil {
		return err
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, "etc", name), content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// linkRoot makes the root filesystem, which holds only the links that lead to mounts, such as
// /bin to usr/bin. It returns those that lie in a scratch directory, for the init to make.
func (p *plan) linkRoot(rootfs string, mounts []oci.Mount) (later [][2]string, err error) {
	if err := os.Mkdir(rootfs, 0o755); err != nil || !p.has(tiers.Mounts) {
		return nil, err
	}
	for i, link := range p.view.links {
		switch under := nearestMount(mounts, link.Path); {
		case slices.Contains(p.view.links[:i], link) || under.Path == link.Path || covers([]string{"/proc", "/dev"}, link.Path):
		case under.Path == "":
			if dir := filepath.Dir(link.Path); dir != "/" {
				err = errors.Join(err, os.MkdirAll(rootfs+dir, 0o755))
			}
			err = errors.Join(err, os.Symlink(link.Target, rootfs+link.Path))
		case under.Access == oci.Scratch:
			later = append(later, [2]string{link.Path, link.Target})
		}
	}
	return later, err
}

// WriteBundle writes the bundle that Start would run into dir, which must be absent or empty. Under
// another runtime it has no proxy, and its hooks make and remove the stand-ins of absent paths.
func (n *Node) WriteBundle(dir string, cfg Config) (err error) {
	p, err := n.plan(cfg)
	if err != nil {
		return err
	}
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf("%s is not empty; name a new directory for the bundle", dir)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// runc refuses a user namespace without a root, and an ordinary user has only one ID to map.
	l := layout{id: cmp.Or(p.JobID, "bundle"), asRoot: p.has(tiers.Mounts)}
	if l.dir, err = canonical(dir); err != nil {
		return err
	}
	if home := filepath.Join(n.dataDir, "jobs", p.JobID, "home"); p.JobID != "" && exists(home) {
		l.home = home
	}
	if os.Getuid() == 0 && p.has(tiers.Mounts) {
		etc, err := publicEtc(n.dataDir)
		if err != nil {
			return err
		}
		defer etc.Close()
		l.etc = etc.Name()
	}
	if l.net, err = p.newNetwork(nil); err != nil {
		return err
	}
	defer l.net.close()
	var absent []protect.Entry
	for _, e := range p.protection.Entries {
		if p.has(tiers.Mounts) && e.NeedsStandIn() {
			absent = append(absent, e)
		} else {
			l.protected = append(l.protected, e)
		}
	}
	bundle, command, err := p.assemble(l)
	if err != nil {
		return err
	}
	if !fitsBundle(command) {
		return errors.New("the command is not UTF-8, or has over 1000 words or 100 KiB; put it in a script")
	}
	linux := bundle.Spec.Linux
	linux.UIDMappings[0].HostID, linux.GIDMappings[0].HostID = uint32(os.Getuid()), uint32(os.Getgid())
	protect.AddStandInHooks(bundle.Spec, n.program, absent)
	return bundle.Write()
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
