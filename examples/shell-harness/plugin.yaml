name: shell-harness
version: 1.0.0
description: The smallest harness, which needs no key and no network.
harness:
  name: note-taker
  command: [./bin/take-note]
  instructions_args: ["{{instructions}}"]
  env:
    NOTES_HISTORY: "{{home}}/history"
