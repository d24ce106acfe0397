# The one source for what Verilane knows about each runtime. contracts/matrix.py explains every field.
# Event schemas require what an adapter reads and allow any other field.
version: 1
runtimes:
  - name: codex
    title: Codex CLI
    executable: codex
    install: npm install -g @openai/codex
    protocol: codex-exec
    tested_versions: ["0.177.3", "0.145.0"]
    capabilities:
      model_choice: "yes"
      follow_up: "yes"
      streaming: "yes"
      usage: "yes"
      cost: "no"
      approvals: "yes"
      cancel: "yes"
      mcp: unknown
      own_sandbox: "yes"
    state:
      - folder: ${CODEX_HOME:-~/.codex}
        settings:
          - path: config.toml
            ignore: [projects.*.trust_level, notice, tui, model, model_reasoning_effort, personality]
          - {path: "*.config.toml"}
          - {path: .env}
          - {path: hooks.json}
          - {path: hooks}
          - {path: rules}
          - {path: agents}
          - {path: prompts}
          - {path: packages}
          - {path: "AGENTS*.md"}
          - {path: skills, ignore: [.system], protect: false}
      - folder: ~/.agents
        writable: false
        settings: [{path: skills}]
    repository_settings: [.codex, .agents/plugins]
    passed_variables: [OPENAI_BASE_URL, OPENAI_ORGANIZATION, OPENAI_PROJECT, CODEX_CA_CERTIFICATE]
    billing_variables: {CODEX_API_KEY: api_key}
    login:
      advice: Run `codex login`.
      args: [login]
      files: [auth.json]
      status_args: [login, status]
      status_denies: [Not logged in]
      status_says: {subscription: using ChatGPT, api_key: API key}
      unused_with: [model_provider, profile]
    events:
      named_by: [type, item.type]
      informational: [item.started/*, item.updated/*, item.completed/*]
      declared:
        thread.started:
          required: [thread_id]
          properties: {thread_id: &id {type: string, minLength: 1}}
        turn.started: {}
        item.started/command_execution: &codex-command
          properties:
            item:
              required: [id, command, status]
              properties:
                id: *id
                command: &text {type: string}
                aggregated_output: *text
                status: *text
        item.completed/command_execution: *codex-command
        item.started/file_change: &codex-files
          properties:
            item:
              required: [id, changes, status]
              properties:
                id: *id
                status: *text
                changes: {type: array, items: {type: object, required: [path], properties: {path: *text}}}
        item.completed/file_change: *codex-files
        item.started/mcp_tool_call: &codex-tool
          properties: {item: {required: [id], properties: {id: *id}}}
        item.completed/mcp_tool_call: *codex-tool
        item.started/web_search: *codex-tool
        item.completed/web_search: *codex-tool
        item.completed/agent_message: &codex-text
          properties: {item: {required: [text], properties: {text: *text}}}
        item.completed/reasoning: *codex-text
        item.completed/error:
          properties:
            item: &codex-error {type: object, required: [message], properties: {message: *text}}
        error: *codex-error
        turn.failed:
          required: [error]
          properties: {error: *codex-error}
        turn.completed:
          required: [usage]
          properties:
            usage:
              type: object
              required: [input_tokens, output_tokens]
              properties:
                input_tokens: &count {type: integer, minimum: 0}
                cached_input_tokens: *count
                cache_write_input_tokens: *count
                output_tokens: *count
    two_way:
      protocol: codex-app-server
      events:
        named_by: [method, params.item.type]
        unnamed: response
        informational:
          - item/started/*
          - item/completed/*
          - item/*[dD]elta
          - item/*/progress
          - item/autoApprovalReview/*
          - item/commandExecution/terminalInteraction
          - item/fileChange/patchUpdated
          - item/reasoning/*
          - turn/started
          - turn/moderationMetadata
          - turn/*/updated
          - thread/*
          - account/*
          - app/*
          - fs/*
          - hook/*
          - mcpServer/*
          - model*/*
          - project/*
          - remoteControl/*
          - serverRequest/resolved
          - skills/*
          - "*[wW]arning"
          - deprecationNotice
        declared:
          response: &response
            required: [id]
            oneOf: [{required: [result]}, {required: [error]}]
            properties:
              id: {type: [integer, "null"]}
              error: {type: object, required: [code, message], properties: {code: {type: integer}, message: *text}}
          reply to initialize: {type: object}
          reply to account/login/start: {type: object}
          reply to turn/start: {type: object}
          reply to thread/start: &codex-thread
            type: object
            required: [thread, model]
            properties: {model: *text, thread: &with-id {type: object, required: [id], properties: {id: *id}}}
          reply to thread/resume: *codex-thread
          item/started/commandExecution: &codex-run
            properties:
              params: {properties: {item: {required: [id, command, status], properties: {id: *id, command: *text}}}}
          item/completed/commandExecution: *codex-run
          item/started/fileChange: &codex-edit
            properties:
              params:
                properties:
                  item:
                    required: [id, changes, status]
                    properties:
                      id: *id
                      changes:
                        type: array
                        items:
                          type: object
                          required: [path, kind]
                          properties:
                            path: *text
                            kind: {type: object, properties: {move_path: &maybe-text {type: [string, "null"]}}}
          item/completed/fileChange: *codex-edit
          item/started/mcpToolCall: &codex-call {properties: {params: {properties: {item: *with-id}}}}
          item/completed/mcpToolCall: *codex-call
          item/started/webSearch: *codex-call
          item/completed/webSearch: *codex-call
          item/completed/agentMessage:
            properties: {params: {<<: *codex-text, required: [threadId]}}
          item/completed/reasoning:
            properties: {params: {properties: {item: {properties: {summary: &texts {type: array, items: *text}}}}}}
          item/commandExecution/requestApproval: &codex-approval
            required: [id, params]
            properties:
              id: &request-id {type: [integer, string]}
              params:
                type: object
                required: [itemId]
                properties: {itemId: *id, command: *maybe-text, reason: *maybe-text}
          item/fileChange/requestApproval: *codex-approval
          item/permissions/requestApproval:
            required: [id, params]
            properties: {id: *request-id, params: {type: object, required: [permissions]}}
          item/tool/requestUserInput:
            required: [id, params]
            properties:
              id: *request-id
              params: {type: object, required: [questions], properties: {questions: {type: array, items: *with-id}}}
          mcpServer/elicitation/request:
            required: [id, params]
            properties:
              id: *request-id
              params:
                type: object
                properties: {message: *text, requestedSchema: &maybe-object {type: [object, "null"]}}
          account/rateLimits/updated:
            required: [params]
            properties:
              params:
                type: object
                required: [rateLimits]
                properties:
                  rateLimits:
                    type: object
                    properties:
                      primary: &codex-window
                        type: [object, "null"]
                        properties:
                          usedPercent: {type: number}
                          resetsAt: &maybe-count {type: [integer, "null"], minimum: 0}
                      secondary: *codex-window
          thread/tokenUsage/updated:
            required: [params]
            properties:
              params:
                type: object
                required: [threadId, tokenUsage]
                properties:
                  tokenUsage:
                    type: object
                    required: [total]
                    properties:
                      total:
                        type: object
                        required: [inputTokens, outputTokens]
                        properties:
                          inputTokens: *count
                          cachedInputTokens: *count
                          cacheWriteInputTokens: *count
                          outputTokens: *count
          error:
            required: [params]
            properties:
              params:
                type: object
                required: [error, willRetry]
                properties: {error: *codex-error, willRetry: &flag {type: boolean}}
          turn/completed:
            required: [params]
            properties:
              params:
                type: object
                required: [threadId, turn]
                properties:
                  turn:
                    type: object
                    required: [status]
                    properties:
                      status: {enum: [completed, interrupted, failed]}
                      error: {<<: *codex-error, type: [object, "null"]}
    scripted:
      model: scripted
      env: {CODEX_API_KEY: scripted-dummy-key}
      files:
        .codex/config.toml: |
          model_provider = "scripted"
          [model_providers.scripted]
          name = "scripted"
          base_url = "{url}/v1"
          wire_api = "responses"
          env_key = "CODEX_API_KEY"

  - name: claude
    title: Claude Code
    executable: claude
    install: npm install -g @anthropic-ai/claude-code
    protocol: claude-print
    tested_versions: ["2.1.358", "2.1.220"]
    capabilities:
      model_choice: "yes"
      follow_up: "yes"
      streaming: "yes"
      usage: "yes"
      cost: "yes"
      approvals: "yes"
      cancel: "yes"
      mcp: unknown
      own_sandbox: unknown
    state: &claude-state
      - folder: ${CLAUDE_CONFIG_DIR:-~/.claude}
        settings:
          - path: settings.json
            ignore: [$schema, model, effortLevel, theme, feedbackSurveyState]
          - {path: settings.local.json}
          - {path: CLAUDE.md}
          - {path: "*.sh"}
          - {path: hooks}
          - {path: agents}
          - {path: commands}
          - {path: rules}
          - {path: skills}
          - {path: local}
          - {path: plugins/installed_plugins.json, only: [plugins]}
          - {path: plugins/cache, ignore: [.in_use, .orphaned_at, __pycache__], protect: false}
          - path: .config.json  # takes the place of .claude.json when it exists
            protect: false
            only: &claude-json
              - mcpServers
              - env
              - apiKeyHelper
              - projects.*.mcpServers
              - projects.*.allowedTools
              - projects.*.enabledMcpjsonServers
              - projects.*.enableAllProjectMcpServers
      - folder: ${CLAUDE_CONFIG_DIR:-~}
        writable: false
        settings: [{path: .claude.json, protect: false, only: *claude-json}]
    repository_settings: &claude-files
      - .claude/settings.json
      - .claude/settings.local.json
      - .mcp.json
      - .claude/agents  # These three can declare hooks, servers and shell lines of their own.
      - .claude/commands
      - .claude/workflows
    passed_variables: &claude-passed
      - ANTHROPIC_BASE_URL
      - ANTHROPIC_MODEL
      - ANTHROPIC_DEFAULT_OPUS_MODEL
      - ANTHROPIC_DEFAULT_SONNET_MODEL
      - ANTHROPIC_DEFAULT_HAIKU_MODEL
      - ANTHROPIC_BEDROCK_BASE_URL
      - ANTHROPIC_VERTEX_BASE_URL
      - ANTHROPIC_VERTEX_PROJECT_ID
      - ANTHROPIC_FOUNDRY_BASE_URL
      - ANTHROPIC_FOUNDRY_RESOURCE
      - AWS_REGION
      - CLOUD_ML_REGION
      - CLAUDE_CODE_USE_BEDROCK
      - CLAUDE_CODE_USE_VERTEX
      - CLAUDE_CODE_USE_FOUNDRY
      - CLAUDE_CODE_USE_MANTLE
      - CLAUDE_CODE_USE_GATEWAY
      - CLAUDE_CODE_USE_ANTHROPIC_AWS
      - CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD
      - CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC
      - CLAUDE_CODE_MAX_RETRIES
      - DISABLE_TELEMETRY
      - DISABLE_ERROR_REPORTING
    set_variables: &claude-set
      CLAUDE_CODE_DISABLE_ATTACHMENTS: "1"  # or `@/some/file` in a task sends that file to the model
      CLAUDE_CODE_DISABLE_BACKGROUND_TASKS: "1"  # or work goes on after the result
      CLAUDE_CODE_TMPDIR: "{tmp}"
      DISABLE_AUTOUPDATER: "1"
    billing_variables: &claude-keys
      ANTHROPIC_AUTH_TOKEN: api_key
      ANTHROPIC_API_KEY: api_key
      CLAUDE_CODE_OAUTH_TOKEN: subscription
    login:
      advice: Run `claude auth login`.
      args: [auth, login]
      files: [.credentials.json]
      status_args: [--setting-sources, user, auth, status]
      status_denies: ['"loggedIn": false']
      status_says: {subscription: '"authMethod": "claude.ai"'}
    events:
      named_by: [type, subtype]
      informational: &claude-informational
        - system/*
        - stream_event
        - tool_progress
        - tool_use_summary
        - auth_status
        - keep_alive
        - active_goal
        - conversation_reset
        - prompt_suggestion
      declared: &claude-events
        system/init:
          required: [session_id, model]
          properties: {session_id: *id, model: *text, apiKeySource: *text}
        system/api_retry: &claude-retry
          required: [attempt, error]
          properties:
            attempt: *count
            error: *text
            error_status: &status {type: [integer, "null"]}
            retry_delay_ms: &amount {type: number, minimum: 0}
        assistant: &claude-message
          required: [message]
          properties:
            message:
              type: object
              required: [content]
              properties:
                content:
                  type: [array, string]
                  items:
                    type: object
                    required: [type]
                    properties: {type: *text}
                    allOf:
                      - if: {properties: {type: {const: text}}}
                        then: {required: [text], properties: {text: *text}}
                      - if: {properties: {type: {const: thinking}}}
                        then: {properties: {thinking: *text}}
                      - if: {properties: {type: {const: tool_use}}}
                        then:
                          required: [id, name, input]
                          properties: {id: *id, name: *text, input: {type: object}}
                      - if: {properties: {type: {const: tool_result}}}
                        then: {required: [tool_use_id], properties: {tool_use_id: *id}}
        user: *claude-message
        rate_limit_event: &claude-limit
          required: [rate_limit_info]
          properties:
            rate_limit_info: {type: object, required: [status], properties: {status: *text, resetsAt: *amount}}
        result: &claude-result
          required: [subtype, is_error, num_turns, usage]
          properties:
            subtype: *text
            is_error: {type: boolean}
            num_turns: *count
            result: *text
            errors: {type: array, items: *text}
            api_error_status: *status
            total_cost_usd: *amount
            permission_denials: {type: array, items: {type: object}}
            usage:
              type: object
              required: [input_tokens, output_tokens]
              properties:
                input_tokens: *count
                cache_read_input_tokens: *count
                cache_creation_input_tokens: *count
                output_tokens: *count
            modelUsage: &claude-models
              type: object
              additionalProperties:
                type: object
                required: [inputTokens, cacheReadInputTokens, cacheCreationInputTokens, outputTokens, costUSD]
                properties:
                  inputTokens: *count
                  cacheReadInputTokens: *count
                  cacheCreationInputTokens: *count
                  outputTokens: *count
                  costUSD: *amount
            model_usage_since_last_result: *claude-models
    two_way:
      protocol: claude-control
      events:
        named_by: [type, subtype]
        informational: *claude-informational
        declared:
          <<: *claude-events
          control_cancel_request: {}
          control_response:
            required: [response]
            properties: {response: {type: object, required: [subtype], properties: {subtype: {enum: [success, error]}}}}
          control_request:
            required: [request_id, request]
            properties:
              request_id: *id
              request:
                type: object
                required: [subtype]
                if: {properties: {subtype: {const: can_use_tool}}}
                then: {required: [tool_name, input], properties: {tool_name: *text, input: {type: object}}}
    scripted: &claude-scripted
      env:
        ANTHROPIC_BASE_URL: "{url}"
        ANTHROPIC_API_KEY: scripted-dummy-key
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"

  - name: opencode
    title: opencode
    executable: opencode
    install: npm install -g opencode-ai
    protocol: opencode-http
    tested_versions: ["1.19.5"]
    capabilities:
      model_choice: "yes"
      follow_up: "yes"
      streaming: "yes"
      usage: "yes"
      cost: "yes"
      approvals: "yes"
      cancel: "yes"
      mcp: unknown
      own_sandbox: "no"
    state: &opencode-state
      - folder: ${XDG_CONFIG_HOME:-~/.config}/opencode
        settings:
          - {path: opencode.json, ignore: [$schema]}
          - {path: opencode.jsonc, ignore: [$schema]}
          - {path: config.json, ignore: [$schema]}
          - {path: tui.json, only: [plugin], protect: false}
          - {path: package.json, ignore: ["dependencies.@opencode-ai/plugin"], protect: false}
          - {path: AGENTS.md}
          - {path: "agent*"}
          - {path: "command*"}
          - {path: "mode*"}
          - {path: "plugin*"}
          - {path: "skill*"}
          - {path: "tool*"}
      - folder: ${XDG_DATA_HOME:-~/.local/share}/opencode
      - folder: ${XDG_STATE_HOME:-~/.local/state}/opencode
      - folder: ${XDG_CACHE_HOME:-~/.cache}/opencode
    # No switch keeps opencode from loading a repository's plugins.
    repository_settings: &opencode-files [.opencode, opencode.json, opencode.jsonc]
    startup_settings: &dotenv [.env, .env.local, .env.development, .env.development.local, .env.production, bunfig.toml]
    fallback_models: [opencode/*]
    passed_variables: &opencode-passed [OPENCODE_DISABLE_MODELS_FETCH, OPENCODE_DISABLE_LSP_DOWNLOAD, AWS_REGION]
    set_variables: &opencode-set
      OPENCODE_DISABLE_AUTOUPDATE: "1"
      OPENCODE_DISABLE_PROJECT_CONFIG: "1"
      OPENCODE_PERMISSION: '{"question": "deny"}'
      # Snapshots would outlive the copy, and a title is a request to a model of opencode's choice.
      OPENCODE_CONFIG_CONTENT: '{"share": "disabled", "snapshot": false, "agent": {"title": {"disable": true}}}'
    billing_variables: &provider-keys
      ANTHROPIC_API_KEY: api_key
      OPENAI_API_KEY: api_key
      GEMINI_API_KEY: api_key
      OPENROUTER_API_KEY: api_key
      OPENCODE_API_KEY: api_key
    login: &opencode-login
      advice: Run `opencode auth login`.
      args: [auth, login]
      files: [auth.json]
      status_args: [auth, list]
      status_denies: [" 0 credentials"]
      unused_with: [provider]
    events:
      named_by: [type, properties.part.type, properties.status.type]
      informational:
        - message.part.updated/*
        - message.*removed
        - session.status/*
        - session.created
        - session.updated
        - session.deleted
        - session.diff
        - session.compacted
        - session.next.*
        - permission.replied
        - question.replied
        - question.rejected
        - server.heartbeat
        - catalog.*
        - command.*
        - file.*
        - installation.*
        - integration.*
        - lsp.*
        - mcp.*
        - models-dev.*
        - plugin.*
        - project.*
        - pty.*
        - reference.*
        - todo.*
        - tui.*
        - vcs.*
        - workspace.*
        - worktree.*
      declared:
        reply with config: {type: object, properties: {model: *text}}
        reply with session: {type: object, required: [id], properties: {id: *id}}
        reply with message:
          type: object
          required: [info]
          properties:
            info:
              type: object
              required: [model]
              properties:
                model: {type: object, required: [providerID, modelID], properties: {providerID: *id, modelID: *id}}
        server.connected: &opencode-event {required: [properties], properties: {properties: {type: object}}}
        message.part.delta: *opencode-event
        session.idle:
          required: [properties]
          properties: {properties: {type: object, required: [sessionID], properties: {sessionID: *id}}}
        session.error:
          required: [properties]
          properties:
            properties:
              type: object
              required: [error]
              properties:
                sessionID: *id
                error: &opencode-error
                  type: object
                  required: [name]
                  properties:
                    name: *text
                    data: {type: object, properties: {message: *text, statusCode: *status}}
        session.status/retry:
          properties:
            properties:
              properties:
                status: {required: [message, next], properties: {message: *text, next: *amount}}
        message.updated:
          required: [properties]
          properties:
            properties:
              type: object
              required: [sessionID, info]
              properties:
                sessionID: *id
                info:
                  type: object
                  required: [id, role]
                  properties:
                    id: *id
                    role: *text
                    finish: *text
                    error: *opencode-error
        message.part.updated/text: &opencode-text
          properties:
            properties:
              required: [sessionID]
              properties:
                sessionID: *id
                part:
                  required: [id, messageID, text]
                  properties: {id: *id, messageID: *id, text: *text, time: {type: object}}
        message.part.updated/reasoning: *opencode-text
        message.part.updated/tool:
          properties:
            properties:
              properties:
                part:
                  required: [id, callID, tool, state]
                  properties:
                    id: *id
                    callID: *id
                    tool: *text
                    state:
                      type: object
                      required: [status]
                      properties:
                        status: {enum: [pending, running, completed, error]}
                        output: *text
                        error: *text
                        metadata: {type: object}
        message.part.updated/step-finish:
          properties:
            properties:
              properties:
                part:
                  required: [id, reason, tokens, cost]
                  properties:
                    id: *id
                    cost: *amount
                    tokens:
                      type: object
                      required: [input, output, reasoning, cache]
                      properties:
                        input: *count
                        output: *count
                        reasoning: *count
                        cache: {type: object, required: [read, write], properties: {read: *count, write: *count}}
        permission.asked:
          required: [properties]
          properties:
            properties:
              type: object
              required: [id, permission, patterns]
              properties:
                id: *id
                permission: *text
                patterns: *texts
                metadata: {type: object}
        question.asked:
          required: [properties]
          properties:
            properties: {type: object, required: [id, questions], properties: {id: *id, questions: {type: array}}}
    scripted: &opencode-scripted
      listens: true
      model: local/scripted
      other_model: local/chosen-model
      env: {OPENCODE_DISABLE_MODELS_FETCH: "1", OPENCODE_DISABLE_LSP_DOWNLOAD: "1"}
      files:
        .config/opencode/opencode.json: |
          {"$schema": "https://opencode.ai/config.json", "provider": {"local": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": "{url}/v1", "apiKey": "scripted-dummy-key"},
            "models": {
              "scripted": {"cost": {"input": 1, "output": 2}, "limit": {"context": 1000000, "output": 8000}},
              "chosen-model": {"limit": {"context": 1000000, "output": 8000}}}}}}

  - name: pi
    title: pi
    executable: pi
    install: npm install -g @earendil-works/pi-coding-agent
    protocol: pi-json
    tested_versions: ["1.10.0"]
    capabilities: &pi-capabilities
      model_choice: "yes"
      follow_up: "yes"
      streaming: "yes"
      usage: "yes"
      cost: "yes"
      approvals: "no"
      cancel: "yes"
      mcp: unknown
      own_sandbox: "no"
    state:
      - folder: ${PI_CODING_AGENT_DIR:-~/.pi/agent}
        settings:
          - path: settings.json
            ignore: [lastChangelogVersion, defaultProvider, defaultModel, defaultThinkingLevel, theme]
          - {path: models.json}
          - {path: mcp.json}
          - {path: trust.json}
          - {path: "*.md"}
          - {path: extensions}
          - {path: skills}
          - {path: prompts}
          - {path: npm}
          - {path: git}
          - {path: bin}
      - &shared-skills {folder: ~/.agents, writable: false, settings: [{path: skills}]}
    repository_settings: [.pi]
    passed_variables: [AWS_REGION]
    billing_variables: *provider-keys
    login:
      advice: Run `pi`, and enter /login.
      args: []
      files: [auth.json]
      payer_args: [auth, check, --model, "{model}", --json, --no-refresh]
      status_says: {subscription: '"oauth"', api_key: '"api_key"'}
    events:
      informational: &pi-informational
        - agent_start
        - agent_end
        - turn_start
        - message_start
        - tool_execution_update
        - bash_execution_update
        - auto_retry_end
        - "*compaction_*"
        - summarization_retry_*
        - retry_fallback_*
        - "*_changed"
        - entry_appended
        - queue_update
        - extension_error
        - advisor_*
        - todo_*
        - goal_updated
        - irc_message
        - notice
        - tool_stream_update
        - ttsr_triggered
      declared:
        <<: &pi-events
          session: {required: [id, version], properties: {id: *id, version: {const: 3}}}
          message_update: {}
          message_end: &pi-message
            required: [message]
            properties:
              message:
                type: object
                required: [role]
                properties: {role: *text}
                if: {properties: {role: {const: assistant}}}
                then:
                  required: [content, provider, model, usage, stopReason]
                  properties:
                    content:
                      type: array
                      items:
                        type: object
                        required: [type]
                        properties: {type: *text, thinking: *text}
                        if: {properties: {type: {const: text}}}
                        then: {required: [text], properties: {text: *text}}
                    stopReason: {enum: [stop, toolUse, length, error, aborted]}
                    errorMessage: *text
                    errorStatus: *status
                    usage:
                      type: object
                      required: [input, output, cacheRead, cacheWrite, cost]
                      properties:
                        input: *count
                        output: *count
                        cacheRead: *count
                        cacheWrite: *count
                        cost: {type: object, required: [total], properties: {total: *amount}}
          turn_end: *pi-message
          tool_execution_start:
            required: [toolCallId, toolName]
            properties: {toolCallId: *id, toolName: *text}
          tool_execution_end:
            required: [toolCallId, result]
            properties: {toolCallId: *id, result: {type: object}, isError: *flag}
          auto_retry_start:
            required: [errorMessage, delayMs]
            properties: {errorMessage: *text, delayMs: *amount}
        agent_settled: {properties: {aborted: *flag}}
    scripted:
      model: local/scripted
      other_model: local/chosen-model
      files:
        .pi/agent/models.json: &pi-models |
          {"providers": {"local": {
            "baseUrl": "{url}/v1", "api": "openai-completions", "apiKey": "scripted-dummy-key", "models": [
              {"id": "scripted", "cost": {"input": 1, "output": 2, "cacheRead": 0, "cacheWrite": 0}},
              {"id": "chosen-model", "contextWindow": 1000000}]}}}

  - name: omp
    title: Oh My Pi
    executable: omp
    install: bun add -g @oh-my-pi/pi-coding-agent
    protocol: omp-json
    tested_versions: ["18.2.3"]
    capabilities: *pi-capabilities
    state:
      - folder: ~/.omp
        settings:
          - {path: .env}
          - {path: plugins/package.json}
          - {path: plugins/node_modules}
          - {path: plugins/installed_plugins.json}
      - folder: ${PI_CODING_AGENT_DIR:-~/.omp/agent}
        settings:
          - {path: .env}
          - {path: "*.yml"}
          - {path: "*.yaml"}
          - {path: "*.md"}
          - {path: settings.json}
          - {path: models.json}
          - {path: "*mcp.json"}
          - {path: "*lsp.json"}
          - {path: agents}
          - {path: commands}
          - {path: extensions}
          - {path: hooks}
          - {path: prompts}
          - {path: rules}
          - {path: skills}
          - {path: tools}
      - *shared-skills
    repository_settings:  # omp also loads what a repository holds for other agents and editors
      - .omp
      - .agent/commands
      - .agents/commands
      - .claude
      - .codex
      - .gemini
      - .opencode
      - opencode.json
      - opencode.jsonc
      - .mcp.json
      - mcp.json
      - .cursor/mcp.json
      - .cursor/settings.json
      - .vscode/mcp.json
      - .windsurf/mcp_config.json
      - lsp.json
      - lsp.yaml
      - lsp.yml
      - .lsp.json
      - .lsp.yaml
      - .lsp.yml
    startup_settings: *dotenv
    passed_variables: [AWS_REGION]
    billing_variables: *provider-keys
    login:
      advice: Run `omp`, and enter /login.
      args: []
    retry_log: {pattern: "^verilane: (HTTP 429 .*)"}
    events:
      informational: *pi-informational
      declared:
        <<: *pi-events
        agent_end: {properties: {isTerminal: *flag, aborted: *flag}}
    scripted:
      model: local/scripted
      other_model: local/chosen-model
      files:
        .omp/agent/models.yml: *pi-models

  - name: gemini
    title: Gemini CLI
    executable: gemini
    args: [--acp, --approval-mode=default, --skip-trust]
    install: npm install -g @google/gemini-cli
    protocol: acp
    tested_versions: ["0.72.0"]
    capabilities: &acp-capabilities
      model_choice: "yes"
      follow_up: "yes"
      streaming: "yes"
      usage: "yes"
      cost: "no"
      approvals: "yes"
      cancel: "yes"
      mcp: unknown
      own_sandbox: unknown
    state:
      - folder: ${GEMINI_CLI_HOME:-~}/.gemini
        settings:
          - {path: settings.json, ignore: [ui, ide, model.name, security.auth.selectedType]}
          - {path: trustedFolders.json}
          - {path: .env}
          - {path: "*.md"}
          - {path: agents}
          - {path: commands}
          - {path: extensions}
          - {path: hooks}
          - {path: policies}
          - {path: skills}
      - *shared-skills
    repository_settings: [.gemini]
    startup_settings: [.env]
    passed_variables:
      - GEMINI_MODEL
      - GOOGLE_CLOUD_LOCATION
      - GOOGLE_CLOUD_PROJECT
      - GOOGLE_GEMINI_BASE_URL
      - GOOGLE_GENAI_USE_GCA
      - GOOGLE_GENAI_USE_VERTEXAI
      - GOOGLE_VERTEX_BASE_URL
    set_variables: {GEMINI_CLI_NO_RELAUNCH: "true", NO_BROWSER: "true"}
    confined_variables: {GEMINI_SANDBOX: "false"}
    billing_variables: {GEMINI_API_KEY: api_key, GOOGLE_API_KEY: api_key}
    login:
      advice: Run `gemini`, and enter /auth.
      waits_with: [Please visit the following URL to authorize]
      args: []
      files: [oauth_creds.json]
      settings_say:
        security.auth.selectedType: {oauth-personal: subscription, gemini-api-key: api_key}
    acp: {model_flag: --model}
    events: &acp
      named_by: [method, params.update.sessionUpdate]
      unnamed: response
      informational:
        - session/update/available_commands_update
        - session/update/compaction_*
        - session/update/config_option_update
        - session/update/current_mode_update
        - session/update/current_model_update
        - session/update/cursor_update
        - session/update/notice
        - session/update/plan*
        - session/update/prompt_suggestions_update
        - session/update/session_info_update
        - session/update/session_message*
        - session/update/subagent_update
        - session/update/user_message_chunk
        - auth/status_update
        - quota/status_update
        # Extensions, and services that Verilane does not offer. A request gets "method not found".
        - _*
        - $/*
        - session/update/_*
        - craft/*
        - qwen/*
        - elicitation/*
        - fs/*
        - terminal/*
      declared:
        response: *response
        reply to initialize:
          type: object
          required: [protocolVersion]
          properties:
            protocolVersion: {type: integer}
            agentInfo: {type: [object, "null"], properties: {version: *text}}
            agentCapabilities: {type: [object, "null"], properties: {sessionCapabilities: *maybe-object}}
        reply to session/new:
          type: object
          required: [sessionId]
          properties: &acp-session
            sessionId: *id
            models: *maybe-object
            configOptions: {type: [array, "null"], items: {type: object, required: [id]}}
        reply to session/load: {type: [object, "null"], properties: *acp-session}
        reply to session/resume: {type: [object, "null"], properties: *acp-session}
        reply to session/set_mode: {}
        reply to session/set_model: {}
        reply to session/set_config_option: {}
        reply to session/prompt:
          type: object
          required: [stopReason]
          properties:
            stopReason: {enum: [end_turn, max_tokens, max_turn_requests, refusal, cancelled]}
            usage: &acp-usage
              type: [object, "null"]
              required: [inputTokens, outputTokens]
              properties:
                inputTokens: *count
                outputTokens: *count
                totalTokens: *count
                thoughtTokens: *maybe-count
                cachedReadTokens: *maybe-count
                cachedWriteTokens: *maybe-count
        session/update/agent_message_chunk: &acp-chunk
          properties:
            params:
              required: [sessionId]
              properties:
                sessionId: *id
                update:
                  required: [content]
                  properties:
                    _meta: {type: [object, "null"], properties: {usage: *acp-usage}}
                    content:
                      type: object
                      required: [type]
                      if: {properties: {type: {const: text}}}
                      then: {required: [text], properties: {text: *text}}
        session/update/agent_thought_chunk: *acp-chunk
        session/update/tool_call: &acp-tool
          properties:
            params:
              required: [sessionId]
              properties:
                sessionId: *id
                update: &acp-call
                  type: object
                  required: [toolCallId]
                  properties:
                    toolCallId: *id
                    kind: *maybe-text
                    title: *maybe-text
                    status: {enum: [pending, in_progress, completed, failed, null]}
                    content: &acp-places {type: [array, "null"], items: {type: object, properties: {path: *text}}}
                    locations: *acp-places
        session/update/tool_call_update: *acp-tool
        session/update/token_usage:
          properties:
            params:
              required: [sessionId]
              properties:
                update:
                  required: [usage]
                  properties:
                    usage:
                      type: object
                      properties:
                        inputTokens: *maybe-count
                        outputTokens: *maybe-count
                        cachedReadTokens: *maybe-count
                        cachedWriteTokens: *maybe-count
        session/update/usage_update:
          properties:
            params:
              required: [sessionId]
              properties:
                update:
                  properties:
                    cost: {type: [object, "null"], required: [amount, currency], properties: {amount: *amount}}
        session/request_permission:
          required: [id, params]
          properties:
            id: *request-id
            params:
              type: object
              required: [toolCall, options]
              properties:
                toolCall: *acp-call
                options:
                  type: array
                  items: {type: object, required: [optionId, kind], properties: {optionId: *text, kind: *text}}
        _auth/status_update:
          required: [params]
          properties:
            params:
              type: object
              required: [authStatus]
              properties: {authStatus: {type: object, required: [kind]}}
        _claude/sdkMessage:
          required: [params]
          properties:
            params:
              type: object
              required: [message]
              properties:
                message:
                  type: object
                  required: [type]
                  if: {properties: {type: {const: rate_limit_event}}}
                  then: *claude-limit
                  else: {if: {properties: {type: {const: result}}}, then: *claude-result, else: *claude-retry}
    scripted:
      model: gemini-2.5-pro  # Left to choose, it first asks a model which model to ask.
      env: {GEMINI_API_KEY: scripted-dummy-key, GOOGLE_GEMINI_BASE_URL: "{url}"}
      files:
        .gemini/settings.json: |
          {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": false}}

  - name: qwen
    title: Qwen Code
    executable: qwen
    args: [--acp, --approval-mode=default]
    install: npm install -g @qwen-code/qwen-code
    protocol: acp
    tested_versions: ["0.24.4"]
    capabilities: *acp-capabilities
    state:
      - folder: ${QWEN_HOME:-~/.qwen}
        settings:
          - {path: settings.json, ignore: [$version, ui, ide, model.name, security.auth.selectedType]}
          - {path: trustedFolders.json}
          - {path: .env}
          - {path: QWEN.md}
          - {path: agents}
          - {path: commands}
          - {path: extensions, ignore: [extension-enablement.json], protect: false}
          - {path: hooks}
          - {path: rules}
          - {path: skills}
      - *shared-skills
    repository_settings: [.qwen, .mcp.json]
    startup_settings: [.env]
    passed_variables: [OPENAI_BASE_URL, OPENAI_MODEL, ANTHROPIC_BASE_URL, ANTHROPIC_MODEL, QWEN_MODEL]
    set_variables: {QWEN_CODE_NO_RELAUNCH: "true", NO_BROWSER: "true"}
    confined_variables: {QWEN_SANDBOX: "false"}
    billing_variables:
      OPENAI_API_KEY: api_key
      DASHSCOPE_API_KEY: api_key
      ANTHROPIC_API_KEY: api_key
      GEMINI_API_KEY: api_key
    login:
      advice: Run `qwen`, and enter /auth.
      args: []
      files: [oauth_creds.json]
      settings_say:
        security.auth.selectedType: {qwen-oauth: subscription, openai: api_key, anthropic: api_key, gemini: api_key}
    retry_log:
      file: projects/*/chats/{id}.jsonl
      pattern: '"event\.name":"qwen-code\.api_error".*"error_message":"((?:[^"\\]|\\.)*)"'
    acp: {model_flag: --model}
    events: *acp
    scripted:
      model: scripted
      env: {OPENAI_API_KEY: scripted-dummy-key, OPENAI_BASE_URL: "{url}/v1"}
      files:
        .qwen/settings.json: |
          {"security": {"auth": {"selectedType": "openai"}}, "privacy": {"usageStatisticsEnabled": false},
           "model": {"generationConfig": {"contextWindowSize": 1000000}},
           "memory": {"enableManagedAutoMemory": false}, "ui": {"enableFollowupSuggestions": false}}

  - name: claude-agent-acp
    title: Claude Agent (ACP)
    executable: claude-agent-acp
    install: npm install -g @agentclientprotocol/claude-agent-acp
    protocol: acp
    tested_versions: ["0.101.0"]
    capabilities: {<<: *acp-capabilities, cost: "yes"}
    state: *claude-state
    repository_settings: *claude-files
    passed_variables: *claude-passed
    set_variables: *claude-set
    billing_variables: *claude-keys
    login:
      advice: Run `claude-agent-acp --cli auth login`.
      args: [--cli, auth, login]
      files: [.credentials.json]
      status_args: [--cli, --setting-sources, user, auth, status]
      status_denies: ['"loggedIn": false']
      status_says: {subscription: '"authMethod": "claude.ai"'}
    acp:
      model_variable: ANTHROPIC_MODEL
      mode: default
      session_meta:
        claudeCode:
          # Without these, a refused key or a spent quota shows only after three minutes of retries.
          emitRawSDKMessages: &claude-raw [{type: system, subtype: api_retry}, {type: rate_limit_event}, {type: result}]
          options: &claude-options
            settingSources: [user]
            disallowedTools: [EnterWorktree, CronCreate, ScheduleWakeup, EnterPlanMode]
      confined_session_meta:
        claudeCode:
          emitRawSDKMessages: *claude-raw
          options: {<<: *claude-options, sandbox: {enabled: false}}
    events: *acp
    scripted: *claude-scripted

  - name: opencode-acp
    title: opencode (ACP)
    executable: opencode
    args: [acp, --print-logs, --log-level=ERROR]
    install: npm install -g opencode-ai
    protocol: acp
    tested_versions: ["1.19.5"]
    # Its token counts cover only the last request of a turn.
    capabilities: {<<: *acp-capabilities, usage: "no", cost: "yes", own_sandbox: "no"}
    state: *opencode-state
    repository_settings: *opencode-files
    startup_settings: *dotenv
    fallback_models: [opencode/*]
    passed_variables: *opencode-passed
    set_variables:
      <<: *opencode-set
      # Over ACP, a subagent's request for permission is never passed on, and the turn would hang.
      OPENCODE_PERMISSION: '{"question": "deny", "task": "deny"}'
    billing_variables: *provider-keys
    login: *opencode-login
    retry_log: {pattern: 'message="stream error" .* small=false .* error\.error="(.*)"'}
    acp:
      asking_variables:
        OPENCODE_PERMISSION: '{"question": "deny", "task": "deny", "edit": "ask", "bash": "ask", "webfetch": "ask"}'
    events: *acp
    scripted: {<<: *opencode-scripted, listens: false}
