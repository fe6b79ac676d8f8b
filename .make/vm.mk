.PHONY: test-vm soak

# The cgroup v2 and Yama cases, on Debian's kernel under QEMU.
test-vm: build
	go test -c -o build/vm/conformance.test ./conformance
	.ci/vm-boot build

# SESSIONS sessions on each Linux tier, 32 at a time.
SESSIONS ?= 1000
soak: build
	OZ0_PREFIX=$(CURDIR)/build go test ./cmd/oz0-node -count=1 -timeout 1h -v -run '^TestSoak$$' -sessions $(SESSIONS)
