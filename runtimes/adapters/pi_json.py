"""`pi --mode json`, and its fork `omp`: the prompt on stdin, events on stdout.

pi exits 0 after a failure, so the last assistant message decides.
"""

from verilane.contracts.agent import Usage
from verilane.contracts.verdicts import Failure
from verilane.runtimes.adapter import FILES, Context, Ending, Json, Launch
from verilane.runtimes.channel import Channel
from verilane.runtimes.content import summary_of, text_of
from verilane.runtimes.drift import DriftError, lookup
from verilane.runtimes.failures import classify
from verilane.runtimes.usage import add

# omp has no switch for either: it attaches every file that a prompt names after an `@`, and it retries a 429
# for half a minute before it sends an event. The matrix's `retry_log` reads the line that is printed here.
_OMP_EXTENSION = """\
export default (omp) => {
  omp.on("context", ({ messages }) => ({ messages: messages.filter((m) => m.role !== "fileMention") }));

  const send = globalThis.fetch;
  let refusals = 0;
  globalThis.fetch = Object.assign(async (url, options) => {
    const response = await send(url, options);
    if (options?.method === "POST") {
      refusals = response.status === 429 ? refusals + 1 : 0;
      if (refusals > 3) {
        const body = await response.clone().text().catch(() => "");
        process.stderr.write(`verilane: HTTP 429 ${body.slice(0, 500).split(/\\s+/).join(" ")}\\n`);
      }
    }
    return response;
  }, send);
};
"""


class PiJson:
    def launch(self, context: Context) -> Launch:
        # The repository's guides are in the prompt already.
        args = ["--mode", "json", "--offline", "--no-approve", "--no-context-files"]
        if context.turn.model:
            args += ["--model", context.turn.model]
        if context.resumes:
            args += ["--session", context.resumes]
        return Launch(args)

    async def converse(self, context: Context, channel: Channel) -> Ending:
        await channel.send(context.prompt)
        await channel.close_input()
        last: Json | None = None
        while True:
            name, event = await channel.receive()
            if self._settles(name, event):
                return _ending(last, aborted=event.get("aborted", False))
            match name:
                case "session":
                    channel.started(event["id"])
                case "message_update":
                    channel.progressed()
                    if lookup(event, "assistantMessageEvent.type") == "text_delta":
                        channel.writing(lookup(event, "assistantMessageEvent.delta"))
                case "message_end" | "turn_end" if event["message"]["role"] == "assistant":
                    last = event["message"]
                    if name == "message_end":
                        _translate(event["message"], channel)
                case "tool_execution_start":
                    channel.tool_started(
                        event["toolCallId"], event["toolName"], summary_of(event.get("args"))
                    )
                case "tool_execution_end":
                    output = text_of(event["result"].get("content"))
                    channel.tool_finished(event["toolCallId"], ok=not event.get("isError"), output=output)
                case "auto_retry_start":
                    channel.retrying(event["errorMessage"], delay=event["delayMs"] / 1000)

    def is_ending(self, name: str, event: Json) -> bool:
        """The event that ends a turn does not say how it went, so a later failure contradicts it."""
        failed = name == "message_end" and event["message"].get("stopReason") in ("error", "aborted")
        return failed or self._settles(name, event)

    def _settles(self, name: str, event: Json) -> bool:
        return name == "agent_settled"


class OmpJson(PiJson):
    def launch(self, context: Context) -> Launch:
        args = ["--print", "--mode=json", "--no-title", "--auto-approve", f"--extension={FILES}/plain.js"]
        if context.turn.model:
            args.append(f"--model={context.turn.model}")
        if context.resumes:
            args.append(f"--resume={context.resumes}")
        return Launch(args, files={"plain.js": _OMP_EXTENSION})

    def _settles(self, name: str, event: Json) -> bool:
        return name == "agent_end" and event.get("isTerminal", False)


def _translate(message: Json, channel: Channel) -> None:
    channel.model = f"{message['provider']}/{message['model']}"
    for block in message["content"]:
        if block["type"] == "thinking":
            channel.thought(block.get("thinking", ""))
    if text := text_of(message["content"]):
        channel.said(text)
    tokens = message["usage"]
    spent = Usage(
        input_tokens=tokens["input"],
        cache_read_tokens=tokens["cacheRead"],
        cache_write_tokens=tokens["cacheWrite"],
        output_tokens=tokens["output"],
        cost_usd=tokens["cost"]["total"],
    )
    channel.usage = add(channel.usage, spent)


def _ending(last: Json | None, *, aborted: bool) -> Ending:
    if last is None:
        raise DriftError("ended a turn in which the model never answered or failed")
    if last["stopReason"] == "error":
        cause = last.get("errorMessage") or "the model request failed"
        return Ending(classify(cause, last.get("errorStatus")), cause)
    if aborted or last["stopReason"] == "aborted":
        return Ending(Failure.PROVIDER_ERROR, last.get("errorMessage") or "it stopped the turn by itself")
    if last["stopReason"] == "length":
        return Ending(Failure.CONTEXT_OVERFLOW, "its answer was cut off at the token limit")
    return Ending()
