package main

import (
	"errors"
	"fmt"

	"oz0/conformance/measure"
)

// goModule makes a program of $1 packages, which all import the one that a reset changes.
const goModule = `echo 'module bench' >go.mod; mkdir base; echo 'package main' >main.go
for i in $(seq "$1"); do
	mkdir "p$i"; echo "import _ \"bench/p$i\"" >>main.go
	printf 'package p\nimport ("bench/base"; "fmt")\nfunc init() { fmt.Println(base.Stamp) }\n' >"p$i/p.go"
done
echo 'func main() {}' >>main.go`

// inside adds a row for a workload that is timed in the sandbox, for all contenders but those that cannot.
func (t table) inside(name string, rounds int, s setting, w measure.Workload, cannot contender) row {
	return t.measure(name, measure.Seconds, rounds, func(c contender) measure.Trial {
		if c == cannot {
			return nil
		}
		return t.b.launcher(c, s).Inside(t.b.node.Program, w)
	})
}

// ordinary sets the targets of work in a directory that the host shares.
func (r row) ordinary() {
	r.within(oursBwrap, string(noSandbox), r.of(noSandbox), 5)
	r.faster(oursGVisor, bareRunsc, 1)
}

func (b *bench) work() error {
	files, packages := b.size(6000), b.size(10)
	tree, treeErr := b.repository("tree", files, files, "git archive -o out/tree.tar HEAD")
	module, moduleErr := b.repository("go", packages, 0, goModule)
	project, err := b.repository("npm", 1, 0, "")
	if err := errors.Join(treeErr, moduleErr, err); err != nil {
		return err
	}
	t := b.table("Work", "Timed inside a new sandbox, in the working directory. Bare runsc has stock flags and the same binds. "+
		"For npm, ours and srt go through their proxies, and the bare runtimes get the host's network.",
		noSandbox, oursBwrap, oursGVisor, codexNative, srt, bareBwrap, bareRunsc)
	// Each sandbox shows git other inode numbers, so the first status reads every file and is not counted.
	const status = "git status --porcelain"
	t.inside("git status, 6,000 files", 7, setting{dir: tree}, measure.Script(status, status), "").ordinary()
	t.inside("grep -r, 6,000 files", 7, setting{dir: tree}, measure.Script("", "grep -r absent src || [ $? = 1 ]"), "").ordinary()
	t.inside("unpack, 6,000 files", 5, setting{dir: tree}, measure.Script("rm -rf out/src", "tar -xf out/tree.tar -C out src"), "").ordinary()
	t.inside("Go build, 10 packages", 5, setting{dir: module}, measure.Script(
		`printf 'package base\nconst Stamp = %s\n' "$(date +%s%N)" >base/base.go`,
		`GOTOOLCHAIN=local GOPROXY=off GOCACHE="$PWD/out/cache" GOTMPDIR="$PWD/out" go build -buildvcs=false -o out/program`), "").ordinary()
	t.inside("Python imports", 7, setting{dir: project}, measure.Script("",
		"python3 -c 'import argparse, asyncio, decimal, email.message, http.client, json, logging, unittest'"), "").ordinary()
	t.inside("npm install, 40 packages", 5, setting{dir: project, network: true}, measure.Script(
		"rm -rf out/npm; mkdir out/npm; echo {} >out/npm/package.json",
		fmt.Sprintf("cd out/npm; unset NO_PROXY no_proxy; npm install --registry http://%s --cache cache --no-audit --no-fund --no-update-notifier package0; test -f node_modules/package%d/lib/0.js",
			b.registry, b.size(npmPackages)-1)), codexNative).ordinary()
	return nil
}

func (b *bench) metadata() error {
	entries := b.size(50000)
	dir, smallErr := b.smallRepository()
	wide, err := b.repository("wide", entries, 0, `cd out; seq "$1" | xargs touch`)
	if err := errors.Join(smallErr, err); err != nil {
		return err
	}
	t := b.table("Metadata", "Create, rename, stat, read and remove 1,000 small files. A session's HOME is in memory and a job's is on disk; "+
		"the bare runtimes have HOME bound from the disk, and /tmp in memory as we do.", noSandbox, oursBwrap, oursGVisor, bareBwrap, bareRunsc)
	t.inside("files in the working directory", 7, setting{dir: dir}, measure.Files("out"), "").ordinary()
	for _, r := range []row{
		t.inside("files in a session's HOME", 7, setting{dir: dir}, measure.Files("$HOME"), ""),
		t.inside("files in a job's HOME", 7, setting{dir: dir, job: true}, measure.Files("$HOME"), ""),
		t.inside("files in /tmp", 7, setting{dir: dir}, measure.Files("/tmp"), ""),
	} {
		r.within(oursBwrap, string(noSandbox), r.of(noSandbox), 5)
		r.faster(oursGVisor, bareRunsc, 2)
	}
	t.inside("ls of 50,000 entries", 5, setting{dir: wide}, measure.Script("", "ls -f out"), "").ordinary()
	t.inside("ls -l of 50,000 entries", 3, setting{dir: wide}, measure.Script("", "ls -lU out"), "").ordinary()
	t.inside("start a process", 7, setting{dir: dir}, measure.Spawn(), "")
	return nil
}
