package agent

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"oz0/oci"
	"oz0/runtime/document"
)

// readVerify reads a command line, or a script beside the definition or in its plugin.
func (d *Definition) readVerify(v *document.Value) {
	if v.Kind == document.Map {
		v.Closed(document.Keys{"command": d.readVerify, "script": func(v *document.Value) {
			if d.readVerify(v); d.VerifyScript == "" {
				v.Fail(CodeVerify, "there is no such script beside the definition", "add the file, or write command in place of script")
			}
		}})
		if len(v.Fields()) != 1 {
			v.Fail(CodeVerify, "verify takes one script or one command", "write `verify: ./verify.sh` or `verify: make test`")
		}
		return
	}
	d.Verify = ReadCommand(v)
	words := d.Verify
	if v.Kind != document.List {
		words = plainWords(v.Text)
	}
	if len(words) == 0 || filepath.IsAbs(words[0]) {
		return
	}
	beside := filepath.Dir(d.Path)
	home := beside
	if d.Plugin != nil {
		home = d.Plugin.Dir
	}
	for _, dir := range []string{beside, home} {
		script, err := filepath.EvalSymlinks(filepath.Join(dir, words[0]))
		if err != nil || !isFile(script) {
			continue
		}
		// The script is mounted in the session, so a definition must not be able to name any file of the host.
		if !within(home, script) {
			v.Fail(CodeVerify, fmt.Sprintf("%.200s leads out of %s", words[0], home), "keep the script beside the definition or in its plugin")
		}
		d.VerifyScript = script
		d.Verify = append(append(launcher(script), script), words[1:]...)
		return
	}
	if filepath.Ext(words[0]) == ".sh" {
		v.Warn(CodeVerify, fmt.Sprintf("%.200s is not beside the definition, so the session's own copy will judge it", words[0]),
			"put the script beside the definition, where the session cannot change it")
	}
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// within reports whether resolved, a path without links, lies in dir.
func within(dir, resolved string) bool {
	dir, err := filepath.EvalSymlinks(dir)
	return err == nil && oci.Within(resolved, dir)
}

// launcher returns what must stand before a script that cannot be executed by itself.
func launcher(script string) []string {
	switch words, head := Interpreter(script); {
	case isProgram(script) && (words != nil || strings.Contains(head, "\x00")):
		return nil
	case words != nil:
		return words
	}
	return []string{"/bin/sh"}
}

// Interpreter returns the words of a file's #! line, if it has one, and the file's first bytes.
func Interpreter(path string) (words []string, head string) {
	f, err := os.Open(path)
	if err != nil {
		return nil, ""
	}
	defer f.Close()
	start, _ := bufio.NewReader(f).Peek(256)
	head = string(start)
	if rest, ok := strings.CutPrefix(head, "#!"); ok {
		line, _, _ := strings.Cut(rest, "\n")
		words = append(words, strings.Fields(line)...)
	}
	return words, head
}
