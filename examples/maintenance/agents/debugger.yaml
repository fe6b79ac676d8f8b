name: debugger
version: 1.0.0
description: Finds the cause of a crash, with Codex and gdb.
harness: codex
instructions: |
  Reproduce the crash under gdb, and write its cause to CRASH.md.
verify: test -s CRASH.md
sandbox:
  ptrace: true
clearance:
  level: internal
  compartments: [engineering]
