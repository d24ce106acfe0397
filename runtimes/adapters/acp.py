"""The Agent Client Protocol, version 1. What differs between agents is data: `Runtime.acp`.

Verilane offers no file system and no terminal, so an agent works by itself, inside the sandbox.
"""

from verilane.contracts.verdicts import Failure
from verilane.runtimes.adapter import Context, Ending, Json, Launch
from verilane.runtimes.adapters.acp_updates import Updates
from verilane.runtimes.channel import Channel, TurnOverError
from verilane.runtimes.drift import DriftError
from verilane.runtimes.failures import classify, unchosen_model
from verilane.runtimes.rpc import RESPONSE, RefusedError, Rpc

_VERSION = 1
_CAPABILITIES = {
    "fs": {"readTextFile": False, "writeTextFile": False},
    "terminal": False,
    "session": {"tokenUsage": {}},
}
_AUTH_REQUIRED = -32000
_STOPS = {
    "end_turn": Ending(),
    "max_tokens": Ending(Failure.CONTEXT_OVERFLOW, "it reached its token limit"),
    "max_turn_requests": Ending(Failure.PROVIDER_ERROR, "it reached its limit of model requests"),
    "refusal": Ending(Failure.GAVE_UP, "the model refused the task"),
    "cancelled": Ending(Failure.PROVIDER_ERROR, "it cancelled the turn by itself"),
}


class Acp:
    def launch(self, context: Context) -> Launch:
        options, model = context.runtime.acp, context.turn.model
        env = dict(options.asking_variables) if context.asks else {}
        if model and options.model_variable:
            env[options.model_variable] = model
        return Launch([f"{options.model_flag}={model}"] if model and options.model_flag else [], env)

    async def converse(self, context: Context, channel: Channel) -> Ending:
        self._context, self._channel = context, channel
        self._updates = Updates(context, channel)
        self._rpc = Rpc(channel, self._handle, {"jsonrpc": "2.0"})
        try:
            session_id = await self._open_session()
            self._updates.session_id = session_id
            prompt = [{"type": "text", "text": context.prompt}]
            result = await self._rpc.request("session/prompt", {"sessionId": session_id, "prompt": prompt})
        except RefusedError as refusal:
            return _failure(refusal)
        finally:
            self._updates.flush()
        self._updates.count_turn(result.get("usage"))
        return _STOPS[result["stopReason"]]

    def is_ending(self, name: str, event: Json) -> bool:
        return name == RESPONSE

    async def _open_session(self) -> str:
        context, options = self._context, self._context.runtime.acp
        hello = {"protocolVersion": _VERSION, "clientCapabilities": _CAPABILITIES}
        agent = await self._rpc.request("initialize", hello)
        self._channel.version = self._channel.version or (agent.get("agentInfo") or {}).get("version")
        if agent["protocolVersion"] != _VERSION:
            raise DriftError(f"speaks ACP version {agent['protocolVersion']}, and Verilane speaks {_VERSION}")
        params: Json = {"cwd": context.directory, "mcpServers": []}
        if meta := (options.confined_session_meta if context.confined else None) or options.session_meta:
            params["_meta"] = meta
        if session_id := context.resumes:
            method = _resuming_method(agent.get("agentCapabilities") or {})
            session = await self._rpc.request(method, {"sessionId": session_id, **params}) or {}
        else:
            session = await self._rpc.request("session/new", params)
            session_id = str(session["sessionId"])
        if options.mode and (session.get("modes") or context.asks):
            await self._rpc.request("session/set_mode", {"sessionId": session_id, "modeId": options.mode})
        self._channel.started(session_id, await self._choose_model(session_id, session))
        return session_id

    async def _choose_model(self, session_id: str, session: Json) -> str | None:
        runtime, wanted = self._context.runtime, self._context.turn.model
        selectors = session.get("configOptions") or []
        selector = next((each for each in selectors if "model" in (each.get("category"), each["id"])), None)
        models = session.get("models") or {}
        current = selector.get("currentValue") if selector else models.get("currentModelId")
        current = current if isinstance(current, str) else None
        if not wanted:
            if refusal := unchosen_model(runtime, current):
                raise TurnOverError(refusal)
            return current
        if runtime.acp.model_flag or runtime.acp.model_variable or wanted == current:
            return wanted
        if selector:
            method, params = "session/set_config_option", {"configId": selector["id"], "value": wanted}
        else:
            method, params = "session/set_model", {"modelId": wanted}
        try:
            await self._rpc.request(method, {"sessionId": session_id, **params})
        except RefusedError as error:
            cause = f"it did not accept the model {wanted}: {error}"
            raise TurnOverError(Ending(Failure.PROVIDER_ERROR, cause)) from None
        return wanted

    async def _handle(self, name: str, params: Json) -> Json | None:
        if name != "session/request_permission":
            self._updates.take(name, params)
            return None
        allowed = await self._channel.permit(self._updates.permission(params["toolCall"]))
        if not allowed:  # Not every agent reports the end of a call that it never ran.
            self._updates.finish(params["toolCall"]["toolCallId"], ok=False, output="Permission refused.")
        # A lasting answer may be saved in the user's settings, so it is the last resort.
        for kind in ("allow_once", "allow_always") if allowed else ("reject_once", "reject_always"):
            for option in params["options"]:
                if option["kind"] == kind:
                    return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
        return {"outcome": {"outcome": "cancelled"}}


def _resuming_method(capabilities: Json) -> str:
    if (capabilities.get("sessionCapabilities") or {}).get("resume") is not None:
        return "session/resume"
    if capabilities.get("loadSession"):
        return "session/load"
    raise TurnOverError(Ending(Failure.PROVIDER_ERROR, "it cannot continue an earlier session"))


def _failure(refusal: RefusedError) -> Ending:
    failure = classify(str(refusal), refusal.code if 400 <= refusal.code < 600 else None)
    if failure is Failure.PROVIDER_ERROR and refusal.misunderstood:
        raise refusal.as_drift()
    if failure is Failure.PROVIDER_ERROR and refusal.code == _AUTH_REQUIRED:
        failure = Failure.AUTH
    return Ending(failure, str(refusal))
