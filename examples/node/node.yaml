# Copy to the data directory. Every field is optional.
version: 1

limits:
  memory: 4g
  pids: 2048
  cpus: 2

read: [/opt]
write: [/var/cache/builds]
env:
  - TZ=UTC
  - LANG # the node's own value
