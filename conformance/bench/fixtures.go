package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"oz0/conformance/measure"
	"oz0/runtime/job"
	"oz0/tiers/disk"
)

// fixture returns a directory that fill has filled, in this run or an earlier one. The name must
// change when the content does.
func (b *bench) fixture(name string, size int, fill func(dir string) error) (string, error) {
	dir := fmt.Sprintf("%s/fixtures/%s-%d", b.dir, name, size)
	if _, err := os.Stat(dir + ".done"); err == nil {
		return dir, nil
	}
	fmt.Fprintf(os.Stderr, "[making %s]\n", dir)
	if err := errors.Join(disk.RemoveTree(dir), os.MkdirAll(dir, 0o755)); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", fmt.Errorf("making %s: %w", dir, err)
	}
	syscall.Sync() // or the disk would be busy with it while we measure
	return dir, os.WriteFile(dir+".done", nil, 0o644)
}

// repository is a fixture with size committed files, in which script has then run, with size in $1.
func (b *bench) repository(name string, size, files int, script string) (string, error) {
	return b.fixture(name, size, func(dir string) error {
		for i := range files {
			if err := write(fmt.Sprintf("%s/src/%d/%d/%d.js", dir, i/1000, i/25%40, i), source(i)); err != nil {
				return err
			}
		}
		const commit = `git() { command git -c user.name=Bench -c user.email=bench@example.com -c gc.auto=0 -c protocol.file.allow=always "$@"; }
			git init -q -b main; echo /out >.gitignore; mkdir out; git add .; git commit -qm First
		`
		_, err := measure.Output(b.host(dir)(b.ctx, "/bin/sh", "-ec", commit+script, name, fmt.Sprint(size)))
		return err
	})
}

func (b *bench) smallRepository() (string, error) { return b.repository("small", 100, 100, "") }

func write(path, content string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644))
}

// source is about 2 KB of text.
func source(i int) string {
	return strings.Repeat(fmt.Sprintf("exports.value%d = (a, b) => a * %[1]d + b;\n", i), 50)
}

// oldJobs returns a node that has the records of size jobs.
func (b *bench) oldJobs(size int) (measure.Node, error) {
	dir, err := b.fixture("jobs", size, func(dir string) error {
		const workers = 32 // each record waits for the disk
		store, done := job.NewStore(dir), make(chan error)
		for w := range workers {
			go func() {
				var err error
				for i := w; i < size && err == nil; i += workers {
					var j *job.Job
					if j, err = store.Begin(job.Start{Tier: "bwrap", Workdir: "/home/someone/project", Command: []string{"make", "test"}}); err == nil {
						err = errors.Join(j.End(job.Outcome{}), b.ctx.Err())
					}
				}
				done <- err
			}()
		}
		var err error
		for range workers {
			err = errors.Join(err, <-done)
		}
		return err
	})
	if err != nil {
		return measure.Node{}, err
	}
	return b.newNode(dir)
}

// npmPackages is how many packages an install of "package0" brings.
const npmPackages = 40

// serveRegistry serves npm packages of 25 files each, of which the first depends on the rest.
func (b *bench) serveRegistry() *httptest.Server {
	mux := http.NewServeMux()
	for i := range b.size(npmPackages) {
		var dependencies []string
		for d := 1; i == 0 && d < b.size(npmPackages); d++ {
			dependencies = append(dependencies, fmt.Sprintf(`"package%d": "1.0.0"`, d))
		}
		name := fmt.Sprint("package", i)
		manifest := fmt.Sprintf(`"name": %q, "version": "1.0.0", "dependencies": {%s}`, name, strings.Join(dependencies, ","))
		mux.HandleFunc("/"+name, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"name": %q, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {%s, "dist": {"tarball": "http://%s/%[1]s.tgz"}}}}`, name, manifest, b.registry)
		})
		packed := tarball("{" + manifest + "}")
		mux.HandleFunc("/"+name+".tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(packed) })
	}
	return httptest.NewServer(mux)
}

// tarball packs a package. Writes to memory cannot fail.
func tarball(manifest string) []byte {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	add := func(name, content string) {
		_ = archive.WriteHeader(&tar.Header{Name: "package/" + name, Mode: 0o644, Size: int64(len(content))})
		_, _ = archive.Write([]byte(content))
	}
	add("package.json", manifest)
	for i := range 24 {
		add(fmt.Sprintf("lib/%d.js", i), source(i))
	}
	_ = errors.Join(archive.Close(), zipped.Close())
	return packed.Bytes()
}
