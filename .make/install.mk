# make install|uninstall [PREFIX=DIR] [DESTDIR=DIR] [SUDO=sudo]
# Only the copying runs under SUDO, so root needs no Go.
PROGRAMS := oz0-node oz0
SYSTEM := $(shell uname -s | tr A-Z a-z)
# Not every shell expands a ~ after PREFIX=.
PREFIX_DIR = $(if $(filter ~/%,$(firstword $(PREFIX))),$(subst ~/,$(HOME)/,$(PREFIX)),$(PREFIX))

.PHONY: install uninstall share

install: share $(if $(filter linux,$(SYSTEM)),gvisor)
	$(SUDO) .ci/install-tree $(SYSTEM) build/bin '$(DESTDIR)' '$(PREFIX_DIR)'

uninstall:
	cd '$(DESTDIR)$(PREFIX_DIR)' && $(SUDO) rm -rf $(PROGRAMS:%=bin/%) libexec/oz0 share/oz0 share/doc/oz0 \
		share/man/man1/oz0.1 share/man/man1/oz0-*.1 share/systemd/user/oz0-* $(PROGRAMS:%=share/zsh/site-functions/_%) \
		$(PROGRAMS:%=share/bash-completion/completions/%) $(PROGRAMS:%=share/fish/vendor_completions.d/%.fish)

# Man pages, completions, and the licences of the modules that are linked in.
share: programs
	rm -rf build/share
	mkdir -p $(addprefix build/share/,man/man1 bash-completion/completions zsh/site-functions fish/vendor_completions.d doc/oz0)
	$(GOBUILD),manual -ldflags '-s -w' -o build/manual/ $(PROGRAMS:%=./cmd/%)
	set -e; for p in $(PROGRAMS); do \
		build/manual/$$p build/share/man/man1; \
		build/bin/$$p completion bash >build/share/bash-completion/completions/$$p; \
		build/bin/$$p completion zsh >build/share/zsh/site-functions/_$$p; \
		build/bin/$$p completion fish >build/share/fish/vendor_completions.d/$$p.fish; \
	done
	.ci/licences >build/share/doc/oz0/third-party-licences
