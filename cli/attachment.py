"""Follow a served run to its verdict, through dropped connections."""

import os
import signal
import sys
import termios
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import anyio

from verilane.cli.engine import print_json
from verilane.cli.progress import Progress
from verilane.cli.screen import Screen
from verilane.contracts.approvals import Answer
from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import ApprovalDecided, ApprovalRequested, Event
from verilane.contracts.service import ACTIVE, PendingApproval, RunStatus
from verilane.display.asking import caveat, request_lines
from verilane.display.live import Board
from verilane.display.live_result import print_comparison
from verilane.display.summary import print_result
from verilane.service.remote import Remote, UnreachableError

_POLL_SECONDS = 0.5
_ANSWERS: dict[bytes, Answer] = {b"y": "once", b"yes": "once", b"a": "run"}


class _NoVerdictError(VerilaneError):
    exit_code = 130


@dataclass(frozen=True)
class Wishes:
    retry: float
    resume: bool
    approval_token: str | None
    as_json: bool


class Attachment:
    def __init__(self, remote: Remote, wishes: Wishes) -> None:
        self._remote, self._wishes, self._screen = remote, wishes, Screen(sys.stderr)
        self._progress, self._board = Progress(self._screen), Board(self._screen)
        self._undecided = False

    async def see_through(self) -> int:
        """The run's exit code. A signal only ends the following."""
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:

            async def detach() -> None:
                await anext(signals)
                message = (
                    f"Detached, and the run goes on. `verilane attach {self._address}` follows it again."
                )
                raise _NoVerdictError("detached", message)

            async with anyio.create_task_group() as group:
                group.start_soon(detach)
                status = await self._remote.status()
                if token := self._wishes.approval_token:
                    await self._remote.approvals(token)
                    group.start_soon(self._approve, token)
                if status.state == "queued":
                    self._say("Waiting in the server's queue")
                compared = status.kind == "compare"
                spinner = nullcontext() if token else self._screen.busy()  # It would draw over a question.
                with self._board.shown() if compared else spinner:
                    status = await self._follow(self._of_candidate if compared else self._of_run)
                group.cancel_scope.cancel()
        return await self._conclude(status)

    @property
    def _address(self) -> str:
        return f"{self._remote.server}/v1/runs/{self._remote.run}"

    def _say(self, text: str) -> None:
        with suppress(OSError):
            self._screen.line((text, "yellow"))

    def _of_run(self, bundle: str, event: Event) -> None:
        self._progress(event)
        if isinstance(event, ApprovalDecided):
            self._undecided = False
        elif isinstance(event, ApprovalRequested):
            self._undecided = True
            if not self._wishes.approval_token:
                self._say(f"  approval asked: {event.permission.summary or event.permission.tool}"[:200])

    def _of_candidate(self, bundle: str, event: Event) -> None:
        self._board.joined(bundle[-7:])
        self._board.heard(bundle[-7:], event)

    async def _follow(self, hear: Callable[[str, Event], None]) -> RunStatus:
        lost: float | None = None

        def connected() -> None:
            nonlocal lost
            if lost is not None:
                self._say("Connected again")
            lost = None

        while True:
            try:
                await self._remote.follow(hear, connected)
                status = await self._remote.status()
                if status.state == "interrupted" and self._wishes.resume:
                    await self._remote.resume()
                elif status.state not in ACTIVE:
                    return status
            except UnreachableError as error:
                if lost is None:
                    lost = anyio.current_time()
                    self._say(f"The connection is lost. Trying again for {self._wishes.retry:g} s")
                if anyio.current_time() - lost >= self._wishes.retry:
                    advice = f"The server keeps the run. Later: `verilane attach {self._address}`."
                    raise VerilaneError(error.code, f"{error.message} {advice}") from None
            await anyio.sleep(_POLL_SECONDS)

    async def _conclude(self, status: RunStatus) -> int:
        outcome, screen = status.result or status.comparison, Screen(sys.stdout)
        if outcome is None:
            if status.error:
                raise VerilaneError(status.error.code, status.error.message)
            if status.state == "cancelled":
                raise _NoVerdictError("cancelled", "The run was cancelled before it began.")
            message = "The server stopped during the run, so it has no verdict. --resume goes on with it."
            raise VerilaneError("interrupted", message)
        if self._wishes.as_json:
            print_json(outcome)
            return outcome.exit_code
        if status.result:
            print_result(screen, status.result, await self._remote.verification())
        elif status.comparison:
            print_comparison(screen, status.comparison)
        screen.line((f"These paths and commands are the server's. Files: {self._address}/artifacts", "dim"))
        return outcome.exit_code

    async def _approve(self, token: str) -> None:
        while True:
            await anyio.sleep(_POLL_SECONDS)
            try:
                if self._undecided and (waiting := await self._remote.approvals(token)):
                    await self._put(token, waiting[0])
            except UnreachableError:
                continue
            except VerilaneError as error:
                self._say(f"Not answered: {error.message}")
                if error.code == "unauthorized":
                    return

    async def _put(self, token: str, question: PendingApproval) -> None:
        permission, screen, typed = question.permission, self._screen, None
        screen.line((f"The agent asks to use {permission.tool} ({permission.effect})", "bold yellow"))
        for label, text in request_lines(permission):
            screen.line((f"  {label}", "dim"), text)
        if warning := caveat(permission):
            screen.line((f"  {warning}", "yellow"))
        termios.tcflush(0, termios.TCIFLUSH)  # What was typed before is no answer to this.
        screen.line(("Allow it? y: once, a: for this run, anything else denies", "bold"))
        while typed is None:
            with anyio.move_on_after(2 * _POLL_SECONDS):
                await anyio.wait_readable(0)
                typed = os.read(0, 4096)
            if typed is None and question not in await self._remote.approvals(token):
                self._say("It was answered elsewhere, or has expired.")
                return
        await self._remote.answer(token, question.id, _ANSWERS.get(typed.strip().lower(), "deny"))
