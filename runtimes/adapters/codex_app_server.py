"""`codex app-server`: JSON-RPC on stdio, so that Codex can ask before it edits or runs a command."""

from verilane.contracts.agent import Usage
from verilane.contracts.approvals import Permission
from verilane.contracts.verdicts import Failure
from verilane.runtimes.adapter import Context, Ending, Json, Launch
from verilane.runtimes.adapters.codex_exec import sandbox_mode, settings
from verilane.runtimes.bounded import Pending
from verilane.runtimes.channel import Channel
from verilane.runtimes.content import arguments_of
from verilane.runtimes.drift import DriftError, lookup
from verilane.runtimes.failures import NOBODY_TO_ASK, classify
from verilane.runtimes.rpc import RefusedError, Rpc
from verilane.runtimes.usage import since, split_input

_KEY = "CODEX_API_KEY"
# Ids, what is shown by itself, and offers of lasting answers, which are never taken.
_NO_ARGUMENTS = {
    *("threadId", "turnId", "itemId", "approvalId", "startedAtMs", "command", "commandActions", "cwd"),
    *("availableDecisions", "proposedExecpolicyAmendment", "proposedNetworkPolicyAmendments"),
}
_USUAL = {"kind": "command", "environmentId": "local"}
_FAILURES = {
    "unauthorized": Failure.AUTH,
    "usageLimitExceeded": Failure.USAGE_LIMIT,
    "rateLimitExceeded": Failure.USAGE_LIMIT,
    "apiKeySpendLimitExceeded": Failure.USAGE_LIMIT,
    "projectSpendLimitExceeded": Failure.USAGE_LIMIT,
    "organizationSpendLimitExceeded": Failure.USAGE_LIMIT,
    "contextWindowExceeded": Failure.CONTEXT_OVERFLOW,
}


class CodexAppServer:
    def __init__(self) -> None:
        self._thread: str | None = None
        self._ending: Ending | None = None
        self._changes: Pending[list[Json]] = Pending()
        """The changes of each edit, which its request for permission does not repeat."""

    def launch(self, context: Context) -> Launch:
        # Unlike `codex exec`, the server ignores this variable. It is told the key, and must not store it.
        store = ["-c", "cli_auth_credentials_store=ephemeral"] if context.passed.get(_KEY) else []
        return Launch(["app-server", *settings(context), *store])

    async def converse(self, context: Context, channel: Channel) -> Ending:
        self._context, self._channel = context, channel
        rpc = Rpc(channel, self._handle, {}, self._skipped)
        thread: Json = {
            "cwd": context.directory,
            "sandbox": sandbox_mode(context),
            "approvalPolicy": "untrusted",
            "approvalsReviewer": "user",
            "model": context.turn.model,
        }
        try:
            await rpc.request("initialize", {"clientInfo": {"name": "verilane", "version": "1"}})
            await rpc.notify("initialized")
            if key := context.passed.get(_KEY):
                await rpc.request("account/login/start", {"type": "apiKey", "apiKey": key})
            if context.resumes:
                opened = await rpc.request("thread/resume", {"threadId": context.resumes, **thread})
            else:
                opened = await rpc.request("thread/start", thread)
            self._thread = opened["thread"]["id"]
            channel.started(opened["thread"]["id"], opened["model"])
            text = [{"type": "text", "text": context.prompt}]
            await rpc.request("turn/start", {"threadId": self._thread, "input": text})
        except RefusedError as refusal:
            failure = classify(str(refusal))
            if failure is Failure.PROVIDER_ERROR and refusal.misunderstood:
                raise refusal.as_drift() from None
            return Ending(failure, str(refusal))
        while self._ending is None:
            await rpc.serve()
        return self._ending

    def is_ending(self, name: str, event: Json) -> bool:
        return name == "turn/completed" and event["params"]["threadId"] == self._thread

    async def _handle(self, name: str, params: Json) -> Json | None:
        channel = self._channel
        own = isinstance(params, dict) and params.get("threadId") == self._thread  # Subagents have their own.
        match name:
            case "item/commandExecution/requestApproval":
                summary = params.get("command") or params.get("reason") or ""
                return await self._decide(_asked(params, tool="shell", summary=summary))
            case "item/fileChange/requestApproval":
                paths = _paths(changes := self._changes.get(params["itemId"], []))
                edit = params | {"changes": changes}
                return await self._decide(
                    _asked(edit, tool="edit", effect="modify", summary=", ".join(paths), paths=paths)
                )
            case "item/permissions/requestApproval":
                allowed = await channel.permit(
                    _asked(params, tool="permissions", summary=str(params["permissions"]), whole=True)
                )
                return {"permissions": params["permissions"] if allowed else {}, "scope": "turn"}
            case "mcpServer/elicitation/request":
                return await self._elicit(params)
            case "item/tool/requestUserInput":
                return {"answers": {each["id"]: {"answers": [NOBODY_TO_ASK]} for each in params["questions"]}}
            case "account/rateLimits/updated":
                windows = (params["rateLimits"].get(key) or {} for key in ("primary", "secondary"))
                if ends := [
                    each["resetsAt"]
                    for each in windows
                    if each.get("usedPercent", 0) >= 100 and each.get("resetsAt")
                ]:
                    channel.limit_resets(max(ends))
            case "thread/tokenUsage/updated" if own:
                channel.usage = since(self._context.earlier_usage, _total(params["tokenUsage"]["total"]))
            case "error" if params["willRetry"]:
                channel.retrying(_cause(params["error"]), status=_status(params["error"]))
            case "turn/completed" if own:
                self._ending = _ending(params["turn"])
            case _ if name.startswith(("item/started/", "item/completed/")):
                self._item(params["item"], own=own, finished=name.startswith("item/completed/"))
        return None

    def _skipped(self, message: Json) -> None:
        if (
            message["method"] == "item/agentMessage/delta"
            and lookup(message, "params.threadId") == self._thread
        ):
            self._channel.writing(lookup(message, "params.delta"))

    async def _decide(self, permission: Permission) -> Json:
        return {"decision": "accept" if await self._channel.permit(permission) else "decline"}

    async def _elicit(self, params: Json) -> Json:
        """Codex asks this way before an MCP tool runs. A form with fields needs a person."""
        is_form = params.get("mode") != "form" or (params.get("requestedSchema") or {}).get("properties")
        given = meta.get("tool_params") if isinstance(meta := params.get("_meta"), dict) else None
        call = {"server": params.get("serverName"), "input": given}
        asked = _asked(call, tool="mcp", summary=params.get("message", ""), whole=given is not None)
        if not is_form and await self._channel.permit(asked):
            return {"action": "accept", "content": {}}
        return {"action": "decline"}

    def _item(self, item: Json, *, own: bool, finished: bool) -> None:
        channel = self._channel
        match item["type"]:
            case "agentMessage":
                if own:
                    channel.said(item["text"])
            case "reasoning":
                channel.thought("\n".join(item.get("summary", [])))
            case _ if finished:
                self._changes.discard(item["id"])
                ok = item.get("status", "completed") == "completed"
                channel.tool_finished(item["id"], ok=ok, output=str(item.get("aggregatedOutput") or ""))
            case "commandExecution":
                channel.tool_started(item["id"], "shell", item["command"])
            case "fileChange":
                self._changes.put(item["id"], item["changes"])
                channel.tool_started(item["id"], "edit", ", ".join(_paths(item["changes"])))
            case kind:
                channel.tool_started(item["id"], kind, str(item.get("tool") or item.get("query") or ""))


def _asked(params: Json, **known: object) -> Permission:
    rest = {name: value for name, value in params.items() if value not in (None, _USUAL.get(name))}
    arguments = arguments_of({name: value for name, value in rest.items() if name not in _NO_ARGUMENTS})
    cwd = str(rest["cwd"]) if "cwd" in rest else None
    return Permission.model_validate({"cwd": cwd, "arguments": arguments, **known})


def _paths(changes: list[Json]) -> list[str]:
    ends = ((change["path"], change["kind"].get("move_path")) for change in changes)
    return [path for both in ends for path in both if path]


def _ending(turn: Json) -> Ending:
    error = turn.get("error")
    if turn["status"] == "completed":
        if error:
            raise DriftError("sent a `turn/completed` that is both a success and an error")
        return Ending()
    if not error:
        return Ending(Failure.PROVIDER_ERROR, f"its turn ended as {turn['status']}")
    return Ending(
        _FAILURES.get(str(error.get("codexErrorInfo"))) or classify(_cause(error), _status(error)),
        _cause(error),
    )


def _cause(error: Json) -> str:
    return f"{error['message']} {error.get('additionalDetails') or ''}".strip()


def _status(error: Json) -> int | None:
    info = error.get("codexErrorInfo")
    for details in info.values() if isinstance(info, dict) else ():
        match details:
            case {"httpStatusCode": int(status)}:
                return status
    return None


def _total(tokens: Json) -> Usage:
    total = Usage(
        input_tokens=tokens["inputTokens"],
        cache_read_tokens=tokens.get("cachedInputTokens"),
        cache_write_tokens=tokens.get("cacheWriteInputTokens"),
        output_tokens=tokens["outputTokens"],
    )
    return split_input(total)
