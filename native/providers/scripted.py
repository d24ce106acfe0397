"""A stand-in for a model that plays a file of steps, for demonstrations and tests. It needs no server."""

import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from verilane.contracts.errors import UsageError
from verilane.contracts.events import AgentNotice, Emit
from verilane.contracts.json_text import load_json
from verilane.contracts.messages import Message, ModelTurn, Replay, ToolCall, ToolSpec
from verilane.contracts.providers import Script, ScriptedCall, ScriptStep
from verilane.host.files import read_head
from verilane.native.providers.faults import classify
from verilane.native.providers.pieces import wrote
from verilane.native.providers.vendors import SCRIPTED
from verilane.policy.yaml_files import decode_text, load_values

_MAX_BYTES = 5_000_000


def load_script(path: str) -> Script:
    data = read_head(Path(path), _MAX_BYTES + 1)
    if not 0 < len(data) <= _MAX_BYTES:
        raise UsageError("bad_script", f"The script {path} is missing, unreadable, empty or over 5 MB.")
    values = _parse(decode_text(data, path), path)
    try:
        return Script.model_validate(values if isinstance(values, dict) else {"steps": values})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = ".".join(str(part + 1 if isinstance(part, int) else part) for part in error["loc"])
        raise UsageError("bad_script", f"{path}, {place}: {error['msg']}.") from None


def _parse(text: str, path: str) -> object:
    with suppress(ValueError):
        return load_json(text)
    return load_values(text, path, "bad_script")


class ScriptedModel:
    def __init__(self, path: str, emit: Emit) -> None:
        self.name = f"{SCRIPTED}/{path}"
        self._script, self._emit = load_script(path), emit
        self.context_tokens = self._script.context_tokens
        self._tried: Counter[int] = Counter()

    async def attempt(self, system: str, messages: list[Message], tools: list[ToolSpec]) -> ModelTurn:
        if not self._tried:
            self._emit(AgentNotice(text=f"No model is involved: the answers are scripted ({self.name})."))
        index, steps = self._position(messages), self._script.steps
        step = steps[index] if index < len(steps) else ScriptStep(say="The script has ended.")
        self._tried[index] += 1
        if (fault := step.fail) and (fault.times is None or self._tried[index] <= fault.times):
            headers = {} if fault.retry_after is None else {"retry-after": str(fault.retry_after)}
            raise classify(fault.status, fault.message, headers)
        wanted = [*([ScriptedCall(tool=step.tool, args=step.args)] if step.tool else []), *step.calls]
        if wanted and not tools:
            step, wanted = ScriptStep(say="A scripted model has nothing to say here."), []
        calls = [
            ToolCall(
                id=f"scripted_{index + 1}_{number}",
                name=call.tool,
                arguments=call.args if isinstance(call.args, str) else json.dumps(call.args, default=str),
            )
            for number, call in enumerate(wanted, 1)
        ]
        for word in re.finditer(r"\S+\s*|\s+", step.say):
            wrote(word[0])
        replay = Replay(model=self.name, wire=SCRIPTED, parts=[{"step": index}])
        return ModelTurn(
            message=Message(role="assistant", text=step.say, tool_calls=calls, replay=replay),
            model=self.name,
            thought=step.think,
            stop_reason="tool_calls" if calls else "end",
            usage=step.usage,
        )

    def _position(self, messages: list[Message]) -> int:
        """The number of answers so far, those that compaction dropped included."""
        position = 0
        for message in messages:
            if message.replay and message.replay.model == self.name and message.replay.parts:
                position = message.replay.parts[0]["step"]
            position += message.role == "assistant"
        return position
