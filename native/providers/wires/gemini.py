"""Gemini's generateContent."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from verilane.contracts.messages import Controls, ToolSpec
from verilane.native.providers.faults import passing
from verilane.native.providers.history import Answered, Said
from verilane.native.providers.pieces import called, thought, wrote
from verilane.native.providers.wires.base import (
    Answer,
    Json,
    RawCall,
    Reader,
    Request,
    Wire,
    as_arguments,
    by_role,
    count,
    described_schema,
    inclusive_usage,
    present,
)

_UNSIGNED = "skip_thought_signature_validator"
"""What Google documents for a call that another model made. Gemini 3 refuses a call with no signature."""
_REFUSALS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII")
_WITHHELD = re.compile(r"MALFORMED|UNEXPECTED|TOO_MANY|MISSING")


class Gemini(Wire):
    without = ("parallel_calls", "verbosity")

    def lacks(self, controls: Controls, tools: list[ToolSpec]) -> Iterator[tuple[str, str]]:
        yield from super().lacks(controls, tools)
        if controls.effort == "max":
            yield "effort", "`max`"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def listing(self, base: str) -> str:
        return "/models" if re.search(r"/v1(alpha|beta)?\d*$", base) else "/v1beta/models"

    def path(self, base: str, model: str) -> str:
        name = quote(model.removeprefix("models/"), safe="")
        return f"{self.listing(base)}/{name}:streamGenerateContent?alt=sse"

    def body(self, request: Request) -> Json:
        controls = request.controls
        functions = [
            {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
            for tool in request.tools
        ]
        return present(
            systemInstruction=request.system and {"parts": [{"text": request.system}]},
            contents=by_role(_turns(request), "parts"),
            tools=functions and [{"functionDeclarations": functions}],
            toolConfig=present(functionCallingConfig=_calling(request)),
            generationConfig=present(
                maxOutputTokens=request.max_output_tokens,
                thinkingConfig=request.effort and _thinking(request.effort),
                temperature=controls.temperature,
                topP=controls.top_p,
                frequencyPenalty=controls.frequency_penalty,
                presencePenalty=controls.presence_penalty,
                seed=controls.seed,
                stopSequences=controls.stop,
                responseMimeType=controls.format and "application/json",
                responseJsonSchema=controls.format and described_schema(controls.format),
            ),
        )

    def reader(self) -> Reader:
        return _Reader()


def _thinking(effort: str) -> Json:
    if effort == "none":
        return {"thinkingBudget": 0}
    return {"thinkingLevel": effort.upper(), "includeThoughts": True}


def _calling(request: Request) -> Json:
    """`ANY` holds arguments to their schema as `VALIDATED` does."""
    controls, strict = request.controls, any(tool.strict for tool in request.tools)
    mode = {"none": "NONE", "required": "ANY", "auto": "VALIDATED" if strict else None}[controls.tool_choice]
    return present(mode=mode, allowedFunctionNames=controls.tool and [controls.tool])


def _turns(request: Request) -> Iterator[tuple[str, list[Json]]]:
    for entry in request.entries:
        if isinstance(entry, Said):
            yield "user", [{"text": entry.text}]
            continue
        parts, results = _places(entry), []
        places = [part for part in parts if "functionCall" in part]
        if places and not re.search(r"gemini-[12]\.", request.model):
            places[0].setdefault("thoughtSignature", _UNSIGNED)
        for part, call in zip(places, entry.calls, strict=True):
            head = {**part["functionCall"], "name": call.name}  # With an id only if the model gave one.
            part["functionCall"] = {**head, "args": call.args}
            response = {"error" if call.is_error else "output": call.result}
            results.append({"functionResponse": {**head, "response": response}})
        yield "model", parts
        yield "user", results


def _places(entry: Answered) -> list[Json]:
    if entry.parts and sum("functionCall" in part for part in entry.parts) == len(entry.calls):
        return [dict(part) for part in entry.parts]
    said: list[Json] = [{"text": entry.text}] if entry.text.strip() else []
    return said + [{"functionCall": {}} for _ in entry.calls]


class _Reader(Reader):
    def __init__(self) -> None:
        self._answer = Answer()
        self._reason = ""

    def whole(self, document: Json) -> None:
        if not document.keys() & {"candidates", "promptFeedback", "usageMetadata"}:
            raise KeyError("candidates")
        self.event(document)
        self.finished = True

    def event(self, event: Json) -> None:
        if usage := event.get("usageMetadata"):
            output = [count(usage.get(name)) for name in ("candidatesTokenCount", "thoughtsTokenCount")]
            self._answer.usage = inclusive_usage(
                usage.get("promptTokenCount"),
                usage.get("cachedContentTokenCount"),
                None,
                sum(filter(None, output)),  # Gemini leaves out a count of zero.
            )
        if reason := (event.get("promptFeedback") or {}).get("blockReason"):
            self._answer.text = f"Gemini blocked the prompt: {reason}."
            self._reason, self.finished = "SAFETY", True
        for candidate in (event.get("candidates") or [])[:1]:
            for part in (candidate.get("content") or {}).get("parts") or []:
                self._read(part)
            if reason := candidate.get("finishReason"):
                self._reason, self.finished = reason, True

    def _read(self, part: Json) -> None:
        answer, text = self._answer, part.get("text") or ""
        signed = present(thoughtSignature=part.get("thoughtSignature"))
        if call := part.get("functionCall"):
            arguments = as_arguments(call.get("args"))
            answer.calls.append(RawCall(str(call.get("id") or ""), str(call["name"]), arguments))
            answer.parts.append({"functionCall": present(id=call.get("id")), **signed})
            called(len(answer.calls) - 1, answer.calls[-1].name, arguments)
        elif part.get("thought"):
            answer.thought += text
            thought(text)
            answer.parts += [{"text": text, "thought": True, **signed}] if signed else []
        else:
            answer.text += text
            wrote(text)
            # A signed part goes back exactly as it came, even an empty one.
            if not signed and answer.parts and answer.parts[-1].keys() == {"text"}:
                answer.parts[-1]["text"] += text
            elif signed or text:
                answer.parts.append({"text": text, **signed})

    def collect(self) -> Answer:
        if self._reason == "MAX_TOKENS":
            self._answer.stop = "length"
        elif self._reason in _REFUSALS:
            self._answer.stop = "refusal"
        elif self._reason not in ("", "STOP") and not self._answer.calls:
            # After MALFORMED_FUNCTION_CALL the broken call is withheld, so there is nothing to answer.
            withheld = _WITHHELD.search(self._reason)
            if withheld or not self._answer.text.strip():
                raise passing(f"the model stopped with `{self._reason}`")
        return self._answer
