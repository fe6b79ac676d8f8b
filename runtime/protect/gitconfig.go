package protect

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	maxFileSize     = 16 << 20
	maxIncludeDepth = 10
)

// setting is one line of git's configuration. The key's section and name are in lower case.
type setting struct{ key, value string }

func (s setting) includes() bool {
	return s.key == "include.path" || strings.HasPrefix(s.key, "includeif.") && strings.HasSuffix(s.key, ".path")
}

// readSmall reads a file that a session may have made, so neither a FIFO nor a huge file holds it up.
// What is not a regular file counts as absent.
func readSmall(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, fs.ErrNotExist
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, fs.ErrNotExist
	}
	if info.Size() > maxFileSize {
		return nil, &LayoutError{path, "it is larger than 16 MiB", "make it smaller"}
	}
	return io.ReadAll(io.LimitReader(f, maxFileSize))
}

// readConfig parses one file. Asking git would cost more than the rest of a start.
func readConfig(path string) ([]setting, error) {
	data, err := readSmall(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	settings, line := parseConfig(string(data))
	if line > 0 {
		return nil, &LayoutError{path, fmt.Sprintf("line %d is not valid git configuration", line), "correct that line"}
	}
	return settings, nil
}

// parseConfig returns the settings, or the number of the first line that git would reject.
func parseConfig(text string) (settings []setting, badLine int) {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	section, rest := "", text
	for {
		rest = strings.TrimLeft(rest, " \t\r\n")
		before, ok := rest, true
		switch {
		case rest == "":
			return settings, 0
		case rest[0] == '#' || rest[0] == ';':
			_, rest, _ = strings.Cut(rest, "\n")
		case rest[0] == '[':
			section, rest, ok = parseSection(rest[1:])
		default:
			var name, value string
			name, rest = cutName(rest, "-")
			rest = strings.TrimLeft(rest, " \t")
			if ok = name != "" && (rest == "" || rest[0] == '\n' || rest[0] == '='); ok {
				value, rest, ok = parseValue(strings.TrimPrefix(rest, "="))
			}
			settings = append(settings, setting{section + "." + name, value})
		}
		if !ok {
			return nil, 1 + strings.Count(text[:len(text)-len(before)], "\n")
		}
	}
}

func cutName(text, punctuation string) (name, rest string) {
	rest = strings.TrimLeft(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"+punctuation)
	return strings.ToLower(text[:len(text)-len(rest)]), rest
}

func parseSection(text string) (section, rest string, ok bool) {
	section, rest = cutName(text, "-.")
	if quoted, ok := strings.CutPrefix(strings.TrimLeft(rest, " \t\r"), `"`); ok {
		name, i := []byte{'.'}, 0
		for ; i < len(quoted) && quoted[i] != '"'; i++ {
			if quoted[i] == '\\' && i+1 < len(quoted) {
				i++
			}
			name = append(name, quoted[i])
		}
		section, rest = section+string(name), quoted[min(i+1, len(quoted)):]
	}
	rest, ok = strings.CutPrefix(rest, "]")
	return section, rest, ok && section != ""
}

func parseValue(text string) (value, rest string, ok bool) {
	var out []byte
	kept, quoted, i := 0, false, 0 // kept leaves out trailing blanks
	for ; i < len(text) && text[i] != '\n'; i++ {
		c := text[i]
		switch {
		case !quoted && (c == '#' || c == ';'):
			_, rest, _ = strings.Cut(text[i:], "\n")
			return string(out[:kept]), rest, true
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c == '\\':
			if i++; i == len(text) || text[i] == '\n' {
				break
			}
			n := strings.IndexByte(`tbn\"`, text[i])
			if n < 0 {
				return "", "", false
			}
			out = append(out, "\t\b\n\\\""[n])
		default:
			out = append(out, c)
		}
		kept = len(out)
	}
	return string(out[:kept]), text[min(i, len(text)):], !quoted
}

func expandHome(path, home string) string {
	first, rest, _ := strings.Cut(path, "/")
	if name, ok := strings.CutPrefix(first, "~"); ok {
		if name == "" {
			return filepath.Join(home, rest)
		}
		if u, err := user.Lookup(name); err == nil {
			return filepath.Join(u.HomeDir, rest)
		}
	}
	return path
}

// GitPreferences returns a configuration file with what a session needs of the user's own, which it
// cannot see: who commits, and the name of a first branch. ignore is the user's list of ignored files.
func GitPreferences(home, ignorePath string) (file string, ignore []byte) {
	values := map[string]string{}
	var read func(path string, depth int)
	read = func(path string, depth int) {
		settings, _ := readConfig(path)
		for _, s := range settings {
			if values[s.key] = s.value; s.key == "include.path" && depth < maxIncludeDepth {
				read(against(filepath.Dir(path), expandHome(s.value, home)), depth+1)
			}
		}
	}
	for _, path := range globalConfigs(home)[1:] {
		read(path, 0)
	}
	source := expandHome(values["core.excludesfile"], home)
	if source == "" {
		source = filepath.Join(filepath.Dir(globalConfigs(home)[1]), "ignore")
	}
	if ignore, _ = readSmall(source); len(ignore) > 0 {
		values["core.excludesfile"] = ignorePath
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	for _, key := range []string{"user.name", "user.email", "init.defaultbranch", "core.autocrlf", "core.excludesfile"} {
		if section, name, _ := strings.Cut(key, "."); values[key] != "" {
			file += fmt.Sprintf("[%s]\n\t%s = \"%s\"\n", section, name, quote.Replace(values[key]))
		}
	}
	return file, ignore
}

// mayRun reports whether a setting could have git run a command, or read more settings. That is
// assumed of all in the sections that have any such, but for those known to be inert.
func (s setting) mayRun() bool {
	const sections = `alias browser core credential diff difftool extensions filter fsmonitor gc gpg gui guitool help hook
		imap include includeif init instaweb interactive lfs maintenance man merge mergetool pager protocol pull receive remote
		safe sendemail sequence ssh submodule tar trailer uploadpack url web`
	const inert = `core.autocrlf core.bare core.filemode core.ignorecase core.logallrefupdates core.precomposeunicode
		core.repositoryformatversion core.sparsecheckout core.symlinks core.worktree extensions.objectformat
		extensions.refstorage extensions.worktreeconfig gc.auto gui.geometry gui.wmstate lfs.access lfs.locksverify
		lfs.repositoryformatversion pull.ff pull.rebase remote.fetch remote.gh-resolved remote.partialclonefilter
		remote.promisor remote.prune remote.pushdefault remote.pushurl remote.tagopt remote.url submodule.active submodule.url`
	section, _, _ := strings.Cut(s.key, ".")
	name := s.key[strings.LastIndexByte(s.key, '.'):]
	return slices.Contains(strings.Fields(sections), section) && !slices.Contains(strings.Fields(inert), section+name)
}
