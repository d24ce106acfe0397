"""One conversation as an editor sees it: a turn, its verdict, its patch, and the offer to apply that."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from verilane.contracts import events as ev
from verilane.contracts.approvals import Permission
from verilane.contracts.errors import UsageError
from verilane.contracts.result import RunResult
from verilane.contracts.verdicts import Verdict
from verilane.display.summary import print_applied, print_result
from verilane.display.text import one_line
from verilane.policy.permissions import Permissions
from verilane.policy.settings import load_user_config
from verilane.runs.apply import may_apply
from verilane.runs.chat import Answer, Chat
from verilane.runs.history import open_run
from verilane.runs.shelves import repository_around
from verilane.runtimes.installed import locate
from verilane.runtimes.registry import all_runtimes
from verilane.service.acp import shelf
from verilane.service.acp.context import read_prompt
from verilane.service.acp.markup import Page, fenced, output
from verilane.service.acp.params import Block, Words
from verilane.service.acp.updates import Updates
from verilane.service.jsonrpc import INTERNAL, Json, Peer, RpcError

_COMMANDS = [
    {"name": "apply", "description": "Show the patch again, and offer it if it is verified"},
    {"name": "runtime", "description": "Change the runtime", "input": {"hint": "NAME[:MODEL]"}},
]
_ANSWERS: dict[Answer, tuple[str, str]] = {
    "once": ("allow_once", "Allow once"),
    "run": ("allow_always", "Allow for this run"),
    "deny": ("reject_once", "Deny"),
}
_OFFER: dict[Answer, tuple[str, str]] = {"once": ("allow_once", "Apply"), "deny": ("reject_once", "Not now")}
_UNJUDGED = "The last turn was cut off before its verdict. Its work is kept: send a message to go on."
_STOP_REASONS = {
    "cancelled": "cancelled",
    "step_limit": "max_turn_requests",
    "token_limit": "max_tokens",
    "context_overflow": "max_tokens",
    "gave_up": "end_turn",
}


class Session:
    chat: Chat
    """Set once it is open, since opening it needs `observe` and `ask`."""

    def __init__(self, peer: Peer, name: str, cwd: str, environ: Mapping[str, str], runtimes: str) -> None:
        """`runtimes` are more to offer, as `-r` takes them."""
        self.name, self._peer, self.cwd, self._environ = name, peer, cwd, environ
        self.updates = Updates(self._update)
        self.root = Path(repository_around(Path(cwd)) or cwd)
        self.notes: list[str] = []
        """To say with the next turn. An editor drops what comes before it knows the session."""
        self._runtimes = [each.strip() for each in runtimes.split(",") if each.strip()]
        self._title = self._run_id = self._shown = ""
        self._idle, self._question = anyio.Event(), anyio.CancelScope()
        self._idle.set()
        self._cancelled = False
        self.released, self.closed = anyio.Event(), anyio.Event()

    def observe(self, event: ev.Event) -> None:
        if isinstance(event, ev.RunStarted):
            self._run_id = event.run_id
        elif isinstance(event, ev.UserMessage):
            self._name_after(event)
            with suppress(OSError):  # The run says so itself if the disk is full.
                shelf.remember(self.name, self._run_id, self.cwd, self._title)
        self.updates.show(event)

    async def ask(self, permission: Permission) -> Answer:
        answers = {key: each for key, each in _ANSWERS.items() if key != "run" or permission.whole}
        return await self._choice(self.updates.asking(permission), answers)

    def take_up(self, *, replay: bool) -> None:
        for event in self.chat.past:
            if isinstance(event, ev.UserMessage):
                self._name_after(event)
            if replay:
                self.updates.replay(event)
        if replay and self.chat.patch:
            self.updates.say("`/apply` shows the patch so far." if self.chat.last else _UNJUDGED)

    def offer_commands(self) -> None:
        self._update({"sessionUpdate": "available_commands_update", "availableCommands": _COMMANDS})

    def options(self) -> Json:
        rung, user = self.chat.rung, load_user_config()
        current = ":".join(filter(None, [rung.runtime, rung.model]))
        installed = [each.name for each in all_runtimes() if locate(each, self._environ)]
        aliases = [f"native:@{name.lstrip('@')}" for name in user.models or ()]
        self._runtimes = list(dict.fromkeys([*self._runtimes, current]))
        values = dict.fromkeys([*self._runtimes, *installed, *aliases])
        option = {"id": "runtime", "name": "Runtime", "category": "model", "type": "select"}
        choices = [{"value": value, "name": one_line(value)} for value in values]
        return {"configOptions": [{**option, "currentValue": current, "options": choices}]}

    def require_idle(self) -> None:
        if not self._idle.is_set():
            raise UsageError("turn_active", "This session is still at work. Wait for it, or cancel the turn.")

    def cancel(self) -> None:
        self._cancelled = True
        self.chat.cancel()
        self._question.cancel()

    async def finish(self) -> None:
        self.cancel()
        await self._idle.wait()

    async def prompt(self, blocks: Sequence[Block]) -> Json:
        """Nothing is awaited before the turn has begun, so a `cancel` that follows at once finds it."""
        self.require_idle()
        self._idle, self._cancelled = anyio.Event(), False
        try:
            while self.notes:
                self.updates.note(self.notes.pop(0))
            match " ".join(each.text for each in blocks if isinstance(each, Words)).split(maxsplit=1):
                case ["/apply"]:
                    answer = await self._offer_again()
                case ["/runtime", *name]:
                    answer = await self._switch("".join(name))
                case [word, *_] if re.fullmatch(r"/[A-Za-z]+", word):  # A typo must not start a paid turn.
                    message = "The commands are `/apply`, alone, and `/runtime NAME`. Nothing was sent."
                    raise UsageError("bad_usage", f"{message} Put a word first to send `{word}` as text.")
                case _:
                    answer = await self._turn(blocks)
        finally:
            self._idle.set()
        return {
            "stopReason": "end_turn",
            **answer,
            **({"stopReason": "cancelled"} if self._cancelled else {}),
        }

    async def _turn(self, blocks: Sequence[Block]) -> Json:
        said = read_prompt(blocks, self.root, Permissions(self.chat.settings))
        for line in said.left_out:
            self.updates.note(line)
        rung = self.chat.rung
        result = await self.chat.send(said.text, context=said.attachments)
        if self.chat.rung != rung:  # The ladder went on to another.
            self._update({"sessionUpdate": "config_option_update", **self.options()})
        self._report(result)
        # A turn that only answered a question does not bring up a declined patch again.
        seen = self._shown == f"{result.patch_sha256} {result.verdict}"
        facts = self._facts(result, applied=not seen and await self._offer(result))
        reason = _STOP_REASONS.get(result.terminal_reason)
        if result.verdict is Verdict.ERROR and not (reason or self._cancelled):
            causes = [each.message for each in result.findings if each.severity == "error"]
            raise RpcError(INTERNAL, " ".join([f"{result.terminal_reason}:", *causes[:1]]), facts)
        return {"stopReason": reason or "end_turn", "_meta": facts}

    async def _offer_again(self) -> Json:
        if not (self.chat.last and self.chat.patch):
            self.updates.say(_UNJUDGED if self.chat.patch else "There is no patch to apply.")
            return {}
        result = self.chat.last
        self._report(self.chat.recheck or result)
        return {"_meta": self._facts(result, applied=await self._offer(result))}

    async def _switch(self, runtime: str) -> Json:
        if runtime:
            await self.chat.switch(runtime)
        options = self.options()
        self._update({"sessionUpdate": "config_option_update", **options})
        self.updates.note(f"The runtime is {options['configOptions'][0]['currentValue']}.")
        return {}

    async def _offer(self, result: RunResult) -> bool:
        """Show the patch, and return whether the user's files have it afterwards."""
        if not result.changed_files:
            return False
        self._shown = f"{result.patch_sha256} {result.verdict}"
        content = await anyio.to_thread.run_sync(self._diffs)
        if not may_apply(result):
            title = f"Not verified, so not applied: {result.verdict} ({result.terminal_reason})"
            self.updates.announce(title, "edit", "failed", content=content)
            return False
        verified = (self.chat.recheck or result).verdict is Verdict.VERIFIED
        title = "Apply the verified patch" if verified else "Your files moved: apply the patch if it verifies"
        call, applied = self.updates.announce(title, "edit", "pending", content=content), False
        try:
            if await self._choice(call, _OFFER) == "once" and not self._cancelled:
                applied = await self._apply()
            else:
                self.updates.say("Not applied. `/apply` offers the patch again.")
        finally:
            self.updates.conclude(call["toolCallId"], applied)
        return applied

    async def _apply(self) -> bool:
        applied, page = await self.chat.apply(), Page()
        if applied.recheck:
            self._report(applied.recheck)
        print_applied(page, applied)
        self.updates.say(fenced(page.text))
        done = applied.status in ("applied", "already_applied")
        if applied.recheck or done:
            self._shown = ""
        return done

    def _diffs(self) -> list[Json]:
        content = []
        for each in self.chat.changed_texts():
            if each.new is not None:
                path = str(self.root / each.path).encode("utf-8", "backslashreplace").decode()
                content.append({"type": "diff", "path": path, "oldText": each.old, "newText": each.new})
            if each.remark:
                content.append(output(f"{one_line(each.path)}: {each.remark}"))
        return content

    def _facts(self, result: RunResult, *, applied: bool) -> Json:
        fields = {"run_id", "verdict", "terminal_reason", "patch_sha256", "changed_files"}
        judged = (self.chat.recheck or result).model_dump(mode="json", include=fields)
        return {"verilane": {**judged, "runtime": result.runtime, "applied": applied}}

    def _report(self, result: RunResult) -> None:
        print_result(page := Page(), result, open_run(Path(result.run_dir)).verification)
        self.updates.say(fenced(page.text))

    async def _choice(self, call: Json, choices: Mapping[Answer, tuple[str, str]]) -> Answer:
        """Anything but one of the choices is a no."""
        options = [{"optionId": key, "kind": kind, "name": name} for key, (kind, name) in choices.items()]
        params, reply = {"sessionId": self.name, "toolCall": call, "options": options}, None
        with anyio.CancelScope() as self._question:
            if not self._cancelled:
                reply = await self._peer.request("session/request_permission", params)
        match reply:
            case {"outcome": {"outcome": "selected", "optionId": chosen}}:
                return next((key for key in choices if key == chosen), "deny")
        return "deny"

    def _name_after(self, event: ev.UserMessage) -> None:
        self._title = self._title or one_line(event.text.strip().partition("\n")[0], 80)

    def _update(self, update: Json) -> None:
        self._peer.notify("session/update", {"sessionId": self.name, "update": update})
