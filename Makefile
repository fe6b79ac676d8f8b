# gVisor needs this Go, which the go command fetches by itself.
export GOTOOLCHAIN := go1.27.3

PREFIX ?= /usr/local
VERSION := 0.1.0
COMMIT := $(shell git describe --always --dirty=.dirty --exclude='*' 2>/dev/null)
LDFLAGS := -s -w -X oz0/cmd/internal/cli.version=$(VERSION)$(if $(COMMIT),+$(COMMIT))
GVISOR := $(shell awk '$$1 == "gvisor.dev/gvisor" {print $$2}' go.mod)
LIBEXEC := build/libexec/oz0/gvisor

# specconv needs cgo, and oz0-node has to run in any root filesystem: so link statically.
STATIC := $(if $(filter Linux,$(shell uname -s)),-linkmode=external -extldflags=-static)
GOBUILD := go build -trimpath -tags netgo,osusergo

.PHONY: build programs gvisor

build: programs gvisor

programs:
	$(GOBUILD) -ldflags '$(LDFLAGS) $(STATIC)' -o build/bin/ ./cmd/oz0-node ./cmd/oz0
	CGO_ENABLED=0 $(GOBUILD) -ldflags '-s -w' -o build/libexec/oz0/ ./cmd/oz0-init

gvisor: $(LIBEXEC)/runsc

$(LIBEXEC)/runsc: | programs
	build/bin/oz0-node --data-dir build/node sandbox setup || test -x build/node/gvisor/$(GVISOR)/runsc
	mkdir -p $(dir $(LIBEXEC)) && rm -rf $(LIBEXEC) && mv build/node/gvisor/$(GVISOR) $(LIBEXEC) && rm -rf build/node
include $(wildcard .make/*.mk)
