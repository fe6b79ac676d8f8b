name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ubuntu:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      # The tests take Temporal from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: ${{ runner.temp }}/micromamba/micromamba
      # Ubuntu gives them only to programs with a profile, and the tests run runsc from many paths.
      - name: Allow user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Build, lint and test
        run: sudo env "PATH=$RUNNER_TEMP/micromamba:$PATH" bash .ci/run
      - name: Run the suite as an ordinary user
        run: |
          sudo chown -R "$USER" build
          build/bin/oz0-node sandbox setup
          build/bin/oz0-node sandbox conformance

  macos:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel, macos-26]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      CGO_ENABLED: "0"
      TMPDIR: /private/tmp # the usual one leaves no room for a socket's name
      OZ0_PREFIX: ${{ github.workspace }}/build
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - name: Build
        run: make programs
      - name: Self-test
        run: build/bin/oz0-node sandbox check
      - name: Run the suite
        run: build/bin/oz0-node sandbox conformance --tier seatbelt --tier none
      - name: Test the lowering and the launcher
        if: ${{ !cancelled() }}
        run: go test ./seatbelt
      # The runner's account may read the log. A denied call says only EPERM.
      - name: Show what Seatbelt denied
        if: ${{ failure() }}
        run: log show --last 30m --style compact --predicate 'sender == "Sandbox"' | tail -n 500
