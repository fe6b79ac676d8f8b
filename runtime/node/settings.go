package node

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"oz0/runtime/agent"
	"oz0/runtime/document"
)

// Settings is what node.yaml declares.
type Settings struct {
	Limits      Limits
	Read, Write []string // absolute
	Env         []string // NAME=VALUE, or NAME for the node's own value, as with --env
	Trustd      bool     // on macOS, sessions may have the system check certificates
}

// Limits bound every session. Zero is no limit.
type Limits struct {
	Memory int64 // bytes
	Pids   int64
	CPUs   float64
}

// LoadSettings reads dataDir/node.yaml. An absent file gives the defaults.
func LoadSettings(dataDir string) (*Settings, error) {
	f, err := open(dataDir, settingsFile)
	if err != nil {
		return nil, err
	}
	s := &Settings{}
	pathsTo := func(to *[]string) func(*document.Value) {
		return func(v *document.Value) {
			for _, item := range v.Words() {
				*to = append(*to, hostPath(item, item.Text))
			}
		}
	}
	readTop(f, document.Keys{
		"limits": func(v *document.Value) { s.Limits = readLimits(v) },
		"read":   pathsTo(&s.Read),
		"write":  pathsTo(&s.Write),
		"macos": func(v *document.Value) {
			v.Closed(document.Keys{"trustd": func(v *document.Value) { s.Trustd = v.Bool() }})
		},
		"env": func(v *document.Value) { s.Env = readEnv(v) },
	})
	if err := f.Findings.Err(); err != nil {
		return nil, err
	}
	return s, nil
}

func readLimits(v *document.Value) (l Limits) {
	v.Closed(document.Keys{
		"memory": func(v *document.Value) {
			var err error
			if l.Memory, err = ParseSize(v.Text); err != nil {
				v.Reject(CodeLimit, err)
			} else if l.Memory < 1<<20 {
				v.Fail(CodeLimit, fmt.Sprintf("nothing can start in %d bytes of memory", l.Memory), "add a unit, as in 512m or 2g")
			}
		},
		"pids": func(v *document.Value) {
			var err error
			if l.Pids, err = strconv.ParseInt(v.Text, 10, 32); err != nil || l.Pids < 1 {
				v.Fail(CodeLimit, v.Name+" is not a number of processes", "write a whole number from 1 up, or remove the line for no limit")
			}
		},
		"cpus": func(v *document.Value) {
			// The kernel takes no quota below 1 ms in each 100.
			if l.CPUs = decimal(v.Text); l.CPUs < 0.01 || l.CPUs > 1<<16 {
				v.Fail(CodeLimit, v.Name+" is not a number of CPUs", "write a number from 0.01 up, such as 2 or 0.5, or remove the line for no limit")
			}
		},
	})
	return l
}

func readEnv(v *document.Value) (env []string) {
	if v.Kind == document.Map {
		values := agent.ReadEnv(v)
		for _, name := range slices.Sorted(maps.Keys(values)) {
			env = append(env, name+"="+values[name])
		}
		return env
	}
	for _, item := range v.Words() {
		name, _, _ := strings.Cut(item.Text, "=")
		agent.CheckVariable(item, name)
		env = append(env, item.Text)
	}
	return env
}

const decimalDigits = "0123456789."

// decimal reads digits with an optional point, and returns 0 for anything else.
func decimal(s string) float64 {
	n, err := strconv.ParseFloat(s, 64)
	if err != nil || strings.Trim(s, decimalDigits) != "" {
		return 0
	}
	return n
}

// ParseSize reads a positive number of bytes such as 512m, 2g, 2Gi or 1.5 GiB. Every unit is a power of 1024.
func ParseSize(s string) (int64, error) {
	lower := strings.ToLower(strings.TrimSpace(s))
	unit := strings.TrimLeft(lower, decimalDigits)
	size := decimal(strings.TrimSuffix(lower, unit))
	for power, prefix := range []string{"", "k", "m", "g", "t"} {
		suffix, ok := strings.CutPrefix(strings.TrimSpace(unit), prefix)
		if prefix != "" {
			suffix = strings.TrimPrefix(suffix, "i")
		}
		if bytes := math.Ldexp(size, 10*power); ok && (suffix == "" || suffix == "b") && bytes >= 1 && bytes < math.MaxInt64 {
			return int64(bytes), nil
		}
	}
	return 0, fmt.Errorf("%.100q is not a size: write a number above 0 and a unit, such as 512m, 2g or 1.5GiB", s)
}
