version: 1
checks: make test
setup: [make deps]
allow: [src/**]
deny: ["*.pem"]
carry: [.env.test]
junit: [junit.xml]
allow_preexisting: false
retry_flaky: 1
timeout: 600
permit: ["execute:ls*"]
forbid: ["execute:curl*"]
runtime: my-agent,native:@cheap
sandbox: bwrap
services: ["localhost:5432"]
check_env: [MODE=test]
pass_env: ["my-agent:MY_AGENT_KEY"]
hidden_tests: /srv/hidden
baseline_cache: false
keep_workspace: true
repair: 3
max_seconds: 3600
max_cost: 2.5
max_steps: 40
max_tokens: 900000
fallback_model: corp/small
reviewer: corp/careful
harmless_events: [telemetry.*]
runtimes:
  my-agent:
    command: [my-agent, --acp]
    protocol: acp
    state: [~/.my-agent]
    read: [/opt/my-agent]
    settings: [~/.my-agent/hooks]
    repository_settings: [.my-agent/]
    env: {MY_AGENT_COLOUR: "0"}
    login: [auth, login]
    capabilities:
      model_choice: "yes"
      follow_up: "yes"
      streaming: "yes"
      usage: "no"
      cost: "no"
      approvals: "yes"
      cancel: "yes"
      mcp: unknown
      own_sandbox: "no"
    acp:
      model_flag: --model
      model_variable: MY_AGENT_MODEL
      mode: ask
      asking_variables: {MY_AGENT_ASK: "1"}
      session_meta: {client: verilane}
      confined_session_meta: {sandbox: outer}
    events:
      named_by: [method]
      unnamed: response
      declared: {response: {type: object}}
      informational: [_my-agent/*]
providers:
  corp:
    url: https://llm.corp.example/v1
    wire: responses
    key_env: CORP_API_KEY
    context_tokens: 128000
    max_output_tokens: 8000
    reasoning: high
    idle_seconds: 45
    prices: openai
models:
  default: corp/coder
  cheap: ollama/qwen3-coder
