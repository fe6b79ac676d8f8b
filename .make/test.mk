TOOLS := $(CURDIR)/build/tools
TEST_ENV := PATH="$(TOOLS)/bin:$(TOOLS)/node_modules/.bin:$$PATH" OZ0_PREFIX="$(CURDIR)/build"
GOTEST := $(TEST_ENV) go test -trimpath -tags netgo,osusergo -count=1 -parallel 4 -timeout 10m

.PHONY: run test deps lint test-go

run: build
	build/bin/oz0-node sandbox setup
	build/bin/oz0-node sandbox run --tier gvisor -- sh -c 'echo "Hello from $$(whoami) under $$OZ0_TIER:"; uname -a'

test:
	$(MAKE) deps
	$(MAKE) lint test-go

deps:
	.ci/deps "$(TOOLS)"

lint:
	$(TEST_ENV) GOFLAGS="$$GOFLAGS -trimpath" golangci-lint run --build-tags netgo,osusergo ./...
	GOOS=darwin GOARCH=arm64 CGO_ENABLED=0 go vet -trimpath ./...
	GOOS=darwin GOARCH=amd64 CGO_ENABLED=0 go vet -trimpath ./seatbelt # the one package that differs by architecture

# Started by root, it runs everything again as an ordinary user, but for the tests that need the module cache.
test-go: build
	$(GOTEST) ./...
	[ "$$(id -u)" != 0 ] || $(GOTEST) -exec "$(CURDIR)/.ci/as-user" $$(go list ./... | grep -v /imports)
