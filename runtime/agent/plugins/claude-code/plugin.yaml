name: claude-code
version: 1.0.0
description: Claude Code, unattended, on the Anthropic API.

egress:
  - api.anthropic.com

harness:
  command:
    - claude
    - --print
    - --dangerously-skip-permissions
    - --settings={"sandbox":{"enabled":false}}
  model_args: ["--model={{model_name}}"]
  mcp_args: ['--mcp-config={"mcpServers":{"oz0":{"type":"http","url":"${OZ0_MCP_URL}"}}}']
  instructions_args: ["--append-system-prompt={{instructions}}"]
  prompt_args: ["--", "{{instructions}}"]
  env:
    CLAUDE_CONFIG_DIR: "{{home}}/.claude"
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
    DISABLE_AUTOUPDATER: "1"
    DISABLE_ERROR_REPORTING: "1"
    DISABLE_TELEMETRY: "1"
    IS_SANDBOX: "1" # without it, root may not skip permissions
  credentials:
    - name: ANTHROPIC_API_KEY
      header: x-api-key
      host: api.anthropic.com
      base_url_env: ANTHROPIC_BASE_URL
