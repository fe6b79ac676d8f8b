name: maintenance
version: 1.0.0
description: Agents that keep a repository in order.
egress:
  - api.github.com
  - "!uploads.github.com"
