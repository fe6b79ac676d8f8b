# make bench [ONLY=start,exec,network,work,metadata,scale,memory,commands] [EFFORT=3] [SMOKE=1]
PEERS := @openai/codex@0.177.4 @anthropic-ai/sandbox-runtime@0.0.78

.PHONY: bench

bench: build build/peers/installed
	@$(GOBUILD) -o build/bench ./conformance/bench
	@build/bench -from build -only '$(ONLY)' $(if $(EFFORT),-effort $(EFFORT)) $(if $(SMOKE),-smoke) $(if $(BENCH_DIR),-dir '$(BENCH_DIR)')

build/peers/installed:
	npm install --prefix $(@D) --no-audit --no-fund --ignore-scripts $(PEERS) >&2
	touch $@
