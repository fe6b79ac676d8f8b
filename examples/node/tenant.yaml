# Copy to the data directory. Every field is optional.
version: 1

egress:
  - git.corp.example.com:22
  - "*.docs.example.com"
  - 10.20.0.0/16:443
  - localhost:5432
  - "!paste.example.com"

levels: [public, internal, confidential] # lowest first
compartments: [engineering, people]

purposes:
  quality: legitimate interests
  support: contract
  recruiting:
    legal_basis: consent

retention: 90d

agents:
  screening:
    keep_for: 3y
    clearance:
      level: confidential
      compartments: [people]

# Claude Code talks to the company's gateway in place of its own host.
credentials:
  - name: ANTHROPIC_API_KEY
    header: x-api-key
    host: gateway.corp.example.com:8443
    from_file: /var/lib/oz0/gateway.key

mcp:
  tickets:
    command: [/usr/local/bin/tickets-mcp, --stdio]
    env:
      TICKETS_PROJECT: web
    label: internal
    tools:
      read_personnel_file:
        level: confidential
        compartments: [people]
