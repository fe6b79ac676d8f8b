name: codex
version: 1.0.0
description: Codex, unattended, on the OpenAI API.

egress:
  - api.openai.com

harness:
  command:
    - codex
    - exec
    - --dangerously-bypass-approvals-and-sandbox
    - --skip-git-repo-check
    - --config=model_provider="oz0"
    - --config=model_providers.oz0={name="oz0",base_url="{{base_url}}/v1",env_key="OPENAI_API_KEY",wire_api="responses"}
    - --config=check_for_update_on_startup=false
    - --config=analytics.enabled=false
    - --config=feedback.enabled=false
    - --config=features.plugins=false # its catalogue is fetched from other hosts at every start
  model_args: ["--model={{model_name}}"]
  mcp_args: ['--config=mcp_servers.oz0={url="{{mcp_url}}",required=true}']
  instructions_args: ["--config=developer_instructions={{instructions}}"]
  prompt_args: ["--", "{{instructions}}"]
  credentials:
    - name: OPENAI_API_KEY
      header: Authorization
      host: api.openai.com
      base_url_env: OPENAI_BASE_URL
      base_path: /v1
