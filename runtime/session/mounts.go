package session

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"oz0/oci"
	"oz0/runtime/protect"
	"oz0/tiers"
)

const (
	blankName = "empty" // among the session's own files
	varTmp    = "/var/tmp"
	cpuDir    = "/sys/devices/system/cpu"
)

// addMounts gives the policy all that the session sees.
func (p *plan) addMounts(policy *oci.Policy, l layout, at places) (err error) {
	files := filepath.Join(l.dir, "etc")
	policy.Mounts = []oci.Mount{
		{Path: at.program, Source: p.node.program, Access: oci.ReadOnly},
		{Path: at.files, Source: files, Access: oci.ReadOnly},
	}
	if !p.has(tiers.Mounts) {
		return p.addPaths(policy, l, at)
	}
	add := func(mounts ...oci.Mount) { policy.Mounts = append(policy.Mounts, mounts...) }
	home := oci.Mount{Path: at.home, Access: oci.Scratch}
	if l.home != "" {
		home.Source, home.Access = l.home, oci.Exclusive
	}
	add(oci.Mount{Path: at.init, Source: p.node.initProgram(), Access: oci.ReadOnly}, home, oci.Mount{Path: at.tmp, Access: oci.Scratch})
	if !p.view.shows(varTmp) && !slices.ContainsFunc(p.view.links, func(l protect.Link) bool { return oci.Within(varTmp, l.Path) }) {
		add(oci.Mount{Path: varTmp, Access: oci.Scratch})
	}
	// lscpu and numeric libraries read this. Root would find the kernel's addresses there too.
	if p.has(tiers.HostKernel) && os.Getuid() != 0 && exists(cpuDir) {
		add(oci.Mount{Path: cpuDir, Access: oci.ReadOnly})
	}
	add(p.view.mounts()...)
	if l.etc != "" && !slices.Contains(p.view.writable, "/etc") {
		add(oci.Mount{Path: "/etc", Source: l.etc, Access: oci.ReadOnly})
	}
	// ssh and Java take the home directory from here, and the user may be known only to the host's directory service.
	if info, err := os.Lstat("/etc/passwd"); err == nil && info.Mode().IsRegular() {
		add(oci.Mount{Path: "/etc/passwd", Source: filepath.Join(files, "passwd"), Access: oci.ReadOnly})
	}
	for _, e := range l.protected {
		switch {
		case e.Role == protect.Pinned:
			add(oci.Mount{Path: e.Path, Access: oci.Writable})
		case e.Blank:
			add(oci.Mount{Path: e.Path, Source: filepath.Join(files, blankName), Access: oci.ReadOnly})
		default:
			add(oci.Mount{Path: e.Path, Access: oci.ReadOnly})
		}
	}
	policy.Hostname, err = os.Hostname()
	return err
}

// addPaths does that for a tier that leaves every path where it is on the host.
func (p *plan) addPaths(policy *oci.Policy, l layout, at places) error {
	policy.Mounts = slices.Concat(policy.Mounts, p.view.mounts(), []oci.Mount{{Path: at.home, Access: oci.Writable}, {Path: at.tmp, Access: oci.Writable}})
	for _, e := range l.protected {
		if e.Role == protect.Sealed {
			policy.Protected = append(policy.Protected, e.Path)
		} else {
			policy.Mounts = append(policy.Mounts, oci.Mount{Path: e.Path, Access: oci.Writable})
		}
	}
	for _, link := range p.view.links {
		policy.Links = append(policy.Links, link.Path)
	}
	return errors.Join(os.MkdirAll(at.home, 0o700), os.MkdirAll(at.tmp, 0o700))
}
