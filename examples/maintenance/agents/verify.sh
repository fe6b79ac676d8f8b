#!/bin/sh
# Runs in the working directory, mounted read-only from beside the definition.
set -eu
git diff --check
make test
