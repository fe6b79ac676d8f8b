name: red-build
description: Starts the fixer when a build fails.
agent: fixer
purposes: [quality, support]
trigger:
  purpose: quality
  events: [build.failed]
