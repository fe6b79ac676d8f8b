package gvisor

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"

	"oz0/oci"
	"oz0/tiers"
)

// Blank lists the commonly masked paths that gVisor's own /proc and /sys lack, or have empty.
func Blank() []string {
	return strings.Fields(`/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/kpagecgroup
		/proc/kpagecount /proc/kpageflags /proc/latency_stats /proc/pagetypeinfo /proc/sched_debug /proc/scsi
		/proc/slabinfo /proc/timer_list /proc/timer_stats /proc/vmallocinfo /sys/devices/virtual/powercap /sys/firmware`)
}

// maxLinks is Linux's limit on the links in one path.
const maxLinks = 40

// view is a container's file system, as its spec describes it. Destinations are clean, and sources absolute.
type view struct{ *specs.Spec }

// holder returns the index of the mount that holds a path, or -1 for the root filesystem, and the
// path on the host. That is empty in a file system of gVisor's own.
func (v view) holder(name string) (index int, host string) {
	for i, m := range slices.Backward(v.Mounts) {
		if oci.Within(name, m.Destination) && m.Type == "bind" {
			return i, path.Join(m.Source, strings.TrimPrefix(name, m.Destination))
		} else if oci.Within(name, m.Destination) {
			return i, ""
		}
	}
	return -1, path.Join(v.Root.Path, name)
}

// resolve follows links as the container would.
func (v view) resolve(name string) (string, error) {
	at, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		at, rest = path.Join(at, rest[0]), rest[1:]
		index, host := v.holder(at)
		if at == "/" || index >= 0 && v.Mounts[index].Destination == at {
			continue // a link there is the host's, and leads to the source
		}
		if target, err := os.Readlink(host); err == nil {
			if links++; links > maxLinks {
				return "", &fs.PathError{Op: "resolve", Path: name, Err: syscall.ELOOP}
			}
			if at, rest = path.Dir(at), append(strings.Split(target, "/"), rest...); path.IsAbs(target) {
				at = "/"
			}
		}
	}
	return at, nil
}

// lowerPaths turns linux.readonlyPaths and linux.maskedPaths, which runsc drops, into mounts.
// It reports whether a path that the host could make is absent. empty is an empty file.
func (v view) lowerPaths(empty string) (absent bool, err error) {
	var refused []string
	// find returns a nil info for a path that is not on the host.
	find := func(name string) (at string, index int, host string, info fs.FileInfo) {
		at, resolveErr := v.resolve(name)
		if resolveErr != nil {
			err = errors.Join(err, resolveErr)
			return name, -1, name, nil
		}
		if index, host = v.holder(at); host == "" {
			return at, index, "", nil
		}
		info, statErr := os.Stat(host)
		if errors.Is(statErr, fs.ErrNotExist) || errors.Is(statErr, syscall.ENOTDIR) {
			absent = true
		} else {
			err = errors.Join(err, statErr)
		}
		return at, index, host, info
	}
	within := func(at string) func(specs.Mount) bool {
		return func(m specs.Mount) bool { return oci.Within(m.Destination, at) }
	}
	seal := func(i int) { v.Mounts[i].Options = append(slices.Clone(v.Mounts[i].Options), "ro") }
	for _, name := range v.Linux.ReadonlyPaths {
		at, index, host, info := find(name)
		for i, m := range v.Mounts {
			if within(at)(m) {
				seal(i)
			}
		}
		switch {
		case at == "/":
			v.Root.Readonly = true
		case index >= 0 && v.Mounts[index].Destination == at:
		case info != nil:
			m := specs.Mount{Destination: at, Type: "bind", Source: host, Options: []string{"rbind"}}
			if index >= 0 {
				m.Options = slices.Clone(v.Mounts[index].Options)
			}
			v.Mounts = slices.Insert(v.Mounts, index+1, m) // before those below it
			seal(index + 1)
		case host != "":
		case v.Mounts[index].Type == "proc" || v.Mounts[index].Type == "sysfs":
			seal(index) // a part of these cannot be bound
		case oci.Within(at, "/dev") || v.Mounts[index].Type != "tmpfs": // a new tmpfs is empty
			refused = append(refused, "linux.readonlyPaths ("+name+")")
		}
	}
	for _, name := range v.Linux.MaskedPaths {
		at, index, host, info := find(name)
		mask := specs.Mount{Destination: at, Type: "tmpfs", Source: "tmpfs", Options: []string{"ro"}}
		switch {
		case at == "/":
			refused = append(refused, "linux.maskedPaths (/)")
		case info != nil && !info.IsDir():
			mask.Type, mask.Source = "bind", empty
			fallthrough
		case info != nil, slices.ContainsFunc(v.Mounts, within(at)) && !oci.Within(at, "/dev"):
			v.Mounts = append(slices.DeleteFunc(v.Mounts, within(at)), mask)
		case host != "", slices.Contains(Blank(), at):
		case oci.Within(at, "/dev") || v.Mounts[index].Type != "tmpfs":
			refused = append(refused, "linux.maskedPaths ("+name+")")
		}
	}
	return absent, errors.Join(err, tiers.Unsupported(tiers.GVisor, refused))
}

// covered names the mounts that a later one covers. runsc would sort them back on top.
func covered(mounts []specs.Mount) (refused []string) {
	later := map[string]bool{}
	for _, m := range slices.Backward(mounts) {
		for at := m.Destination; at != "/"; at = path.Dir(at) {
			if later[at] {
				refused = append(refused, "mounts ("+m.Destination+", which a later one covers)")
				break
			}
		}
		later[m.Destination] = true
	}
	return refused
}
