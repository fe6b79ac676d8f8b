# gVisor needs this Go, which the go command fetches by itself.
export GOTOOLCHAIN := go1.27.3

PREFIX ?= /usr/local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo 0.1.0)
GVISOR := $(shell awk '$$1 == "gvisor.dev/gvisor" {print $$2}' go.mod)
LIBEXEC := build/libexec/oz0/gvisor

# specconv needs cgo, and the init has to run in any root filesystem: so link statically.
STATIC := $(if $(filter Linux,$(shell uname -s)),-linkmode=external -extldflags=-static)
GOBUILD := go build -trimpath -tags netgo,osusergo

.PHONY: build programs gvisor

build: programs gvisor

programs:
	$(GOBUILD) -ldflags '-s -w $(STATIC)' -o build/bin/ ./cmd/oz0-node ./cmd/oz0

gvisor: $(LIBEXEC)/runsc

$(LIBEXEC)/runsc: | programs
	build/bin/oz0-node --data-dir build/node sandbox setup || test -x build/node/gvisor/$(GVISOR)/runsc
	mkdir -p $(dir $(LIBEXEC)) && rm -rf $(LIBEXEC) && mv build/node/gvisor/$(GVISOR) $(LIBEXEC) && rm -rf build/node
include $(wildcard .make/*.mk)
