"""`claude -p --output-format stream-json`: the prompt on stdin, events on stdout."""

import json

from verilane.contracts.agent import Usage
from verilane.runtimes.adapter import Context, Ending, Json, Launch
from verilane.runtimes.channel import Channel
from verilane.runtimes.content import summary_of, text_of
from verilane.runtimes.drift import DriftError, lookup
from verilane.runtimes.failures import classify
from verilane.runtimes.usage import add, since

# `bypassPermissions` is refused for root, so the tools that a task needs are allowed by name.
_ALLOWED = "Bash,Read,Edit,Write,NotebookEdit,Glob,Grep,WebFetch,WebSearch"
# These would move the work out of the copy, put it off until after the turn, or wait for a person.
_REMOVED = "EnterWorktree,CronCreate,ScheduleWakeup,EnterPlanMode,AskUserQuestion"


def arguments(context: Context, permissions: list[str], settings: str) -> list[str]:
    args = ["-p", "--output-format", "stream-json", "--verbose", "--setting-sources", "user"]
    args += [*permissions, "--disallowedTools", _REMOVED, "--settings", settings]
    if context.turn.streams:
        args.append("--include-partial-messages")
    if context.turn.model:
        args.append(f"--model={context.turn.model}")
    if context.resumes:
        args.append(f"--resume={context.resumes}")
    return args


def note_provider(event: Json, channel: Channel) -> None:
    """Take note of a `system/api_retry` or a `rate_limit_event`."""
    if event["type"] == "rate_limit_event":
        channel.payer = channel.payer or "subscription"
        limit = event["rate_limit_info"]
        if limit["status"] == "rejected" and "resetsAt" in limit:
            channel.limit_resets(limit["resetsAt"])
    else:
        status = event.get("error_status")
        text = f"{event['error']} (HTTP status {status or 'none'}, attempt {event['attempt']})"
        channel.retrying(text, status=status, delay=event.get("retry_delay_ms", 0) / 1000)


class ClaudePrint:
    def launch(self, context: Context) -> Launch:
        permissions = ["--permission-mode", "acceptEdits", "--allowedTools", _ALLOWED]
        return Launch(
            arguments(context, permissions, json.dumps({"sandbox": {"enabled": not context.confined}}))
        )

    async def begin(self, context: Context, channel: Channel) -> None:
        await channel.send(context.prompt)
        await channel.close_input()

    async def control(self, name: str, event: Json, channel: Channel) -> None:
        """Takes the events that only the control protocol declares."""

    async def converse(self, context: Context, channel: Channel) -> Ending:
        await self.begin(context, channel)
        api_error = ""
        while True:
            name, event = await channel.receive_any()
            match name:
                case "":
                    _partial(event, channel)
                case "system/init":
                    channel.started(event["session_id"], event["model"])
                    if event.get("apiKeySource", "none") != "none":
                        channel.payer = "api_key"
                case "system/api_retry" | "rate_limit_event":
                    note_provider(event, channel)
                case "assistant" if event.get("error"):
                    api_error = str(event["error"])
                case "assistant" | "user":
                    api_error = ""
                    _translate(event, channel)
                case "result":
                    channel.usage = turn_usage(event, context.earlier_usage)
                    for denial in event.get("permission_denials", []):
                        channel.notice(f"Claude Code was not permitted to use {denial.get('tool_name')}.")
                    return _ending(event, api_error)
                case _:
                    await self.control(name, event, channel)

    def is_ending(self, name: str, event: Json) -> bool:
        return name == "result"


def _partial(event: Json, channel: Channel) -> None:
    if event.get("type") == "stream_event" and not event.get("parent_tool_use_id"):
        if lookup(event, "event.type") == "message_start":
            channel.writes_anew()
        channel.writing(lookup(event, "event.delta.text"))


def _translate(event: Json, channel: Channel) -> None:
    content = event["message"]["content"]
    own_words = event["type"] == "assistant" and not event.get("parent_tool_use_id")
    blocks: list[Json] = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for block in blocks:
        match block["type"]:
            case "text" if own_words:
                channel.said(block["text"])
            case "thinking":
                channel.thought(block.get("thinking", ""))
            case "tool_use":
                channel.tool_started(block["id"], block["name"], summary_of(block["input"]))
            case "tool_result":
                output = text_of(block.get("content"))
                channel.tool_finished(block["tool_use_id"], ok=not block.get("is_error"), output=output)


def _ending(result: Json, api_error: str) -> Ending:
    # An API failure has the subtype "success": the flag decides.
    if result["is_error"]:
        cause = result.get("result") or "; ".join(result.get("errors", [])) or result["subtype"]
        codes = f"{api_error} {result.get('api_error')} {result.get('terminal_reason')}"
        return Ending(classify(f"{cause} {codes}", result.get("api_error_status")), cause)
    if result["subtype"] != "success" or result.get("api_error_status"):
        raise DriftError(f"sent a `result` ({result['subtype'][:80]}) that is both a success and an error")
    return Ending(message=result.get("result"))


def turn_usage(result: Json, earlier: Usage) -> Usage:
    """The figures by model include subagents. Some releases add the earlier turns of a session to them."""
    main = result["usage"]
    by_model = result.get("modelUsage")
    if not by_model:
        return Usage(
            input_tokens=main["input_tokens"],
            cache_read_tokens=main.get("cache_read_input_tokens"),
            cache_write_tokens=main.get("cache_creation_input_tokens"),
            output_tokens=main["output_tokens"],
            cost_usd=result.get("total_cost_usd"),
        )
    if own := result.get("model_usage_since_last_result"):
        return _sum(own)
    total = _sum(by_model)
    cumulative = (total.output_tokens or 0) >= main["output_tokens"] + (earlier.output_tokens or 0)
    return since(earlier, total) if cumulative else total


def _sum(by_model: Json) -> Usage:
    total = Usage()
    for model in by_model.values():
        part = Usage(
            input_tokens=model["inputTokens"],
            cache_read_tokens=model["cacheReadInputTokens"],
            cache_write_tokens=model["cacheCreationInputTokens"],
            output_tokens=model["outputTokens"],
            cost_usd=model["costUSD"],
        )
        total = add(total, part)
    return total
