# make dist: a static tarball and a .deb for this architecture, and tarballs for macOS, in dist/.
ARCH = $(shell go env GOARCH)
STAGE := build/stage
TARBALL = dist/oz0-$(VERSION)-linux-$(ARCH).tar.gz
DEB = dist/oz0_$(VERSION)_$(ARCH).deb

.PHONY: dist dist-linux dist-darwin test-install

dist dist-linux dist-darwin: export SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || date +%s)

dist: dist-linux dist-darwin
	cd dist && sha256sum oz0-$(VERSION)-* oz0_$(VERSION)_* >SHA256SUMS

# $(call tarball,SYSTEM,ARCH,BIN)
define tarball
	rm -rf $(STAGE) && mkdir -p dist
	.ci/install-tree $1 $3 $(STAGE) /usr/local
	tar -C $(STAGE)/usr -czf dist/oz0-$(VERSION)-$1-$2.tar.gz --transform='s/^local/oz0-$(VERSION)/' \
		--sort=name --owner=0 --group=0 --numeric-owner --mtime=@$$SOURCE_DATE_EPOCH local

endef

dist-linux: share gvisor
	$(call tarball,linux,$(ARCH),build/bin)
	rm -rf $(STAGE)
	.ci/install-tree linux build/bin $(STAGE) /usr
	.ci/deb $(STAGE) $(VERSION) $(ARCH) $(DEB)

dist-darwin: share
	set -e; for arch in arm64 amd64; do \
		CGO_ENABLED=0 GOOS=darwin GOARCH=$$arch $(GOBUILD) -ldflags '$(LDFLAGS)' -o build/darwin-$$arch/ $(PROGRAMS:%=./cmd/%); \
	done
	$(foreach arch,arm64 amd64,$(call tarball,darwin,$(arch),build/darwin-$(arch)))

test-install: dist-linux
	.ci/test-install $(DEB) $(TARBALL)
