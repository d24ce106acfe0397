"""A client of `verilane serve` for one run. It needs no extra, and takes nothing that it reads on trust."""

import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError

from verilane.contracts import limits
from verilane.contracts.approvals import Answer
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.events import Event
from verilane.contracts.service import ApprovalList, ErrorAnswer, PendingApproval, RunStatus
from verilane.contracts.verification import Verification
from verilane.service.web import is_loopback

_Model = TypeVar("_Model", bound=BaseModel)

_RUN = re.compile(r"[0-9A-Za-z][0-9A-Za-z-]{0,99}")
_CURSOR = re.compile(r"[0-9.]{1,8000}")
_EVENT = TypeAdapter[Event](Event)
_TIMEOUT = httpx.Timeout(10)
_SILENCE = httpx.Timeout(10, read=45)
"""A server's default is a keep-alive every 15 seconds."""
_PASSING = (429, 502, 503, 504)


class UnreachableError(VerilaneError):
    def __init__(self, server: httpx.URL, cause: str) -> None:
        super().__init__("server_unreachable", f"Cannot reach the server at {server}: {cause}.")


def read_address(run: str, server: str) -> tuple[httpx.URL, str]:
    """`run` is an id, or the run's whole URL."""
    if "://" in run:
        server, _, run = run.rstrip("/").rpartition("/v1/runs/")
    try:
        url = httpx.URL(server.rstrip("/"))
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
        message = "A server is http(s)://HOST:PORT with no password or query, and a run SERVER/v1/runs/ID."
        raise UsageError("bad_usage", message)
    if not _RUN.fullmatch(run) or (url.port or 0) > 65535:
        raise UsageError("bad_usage", "Give the id that the server gave the run, and a port up to 65535.")
    return url, run


@asynccontextmanager
async def open_remote(server: httpx.URL, run: str, token: str) -> AsyncIterator["Remote"]:
    """A redirect is never followed, and loopback never goes through a proxy."""
    async with httpx.AsyncClient(
        base_url=server,
        headers={"Authorization": f"Bearer {token}", "Accept-Encoding": "identity"},
        timeout=_TIMEOUT,
        verify=httpx.create_ssl_context(),
        trust_env=not is_loopback(server.host),
    ) as http:
        yield Remote(http, server, run)


class Remote:
    def __init__(self, http: httpx.AsyncClient, server: httpx.URL, run: str) -> None:
        self._http, self.server, self.run = http, server, run
        self._path, self._cursor = f"/v1/runs/{run}", ""

    async def status(self) -> RunStatus:
        return self._as(RunStatus, await self._call("GET", self._path))

    async def resume(self) -> None:
        await self._call("POST", f"{self._path}/resume")

    async def verification(self) -> Verification:
        """Empty where the server keeps it to itself. Its lack must not cost the verdict."""
        with suppress(VerilaneError):
            return self._as(
                Verification, await self._call("GET", f"{self._path}/artifacts/verification.json")
            )
        return Verification(base_tree="", patched_tree="", patch_sha256="")

    async def approvals(self, token: str) -> list[PendingApproval]:
        body = await self._call("GET", "/v1/approvals", headers={"Authorization": f"Bearer {token}"})
        found = self._as(ApprovalList, body).approvals
        return [each for each in found if each.run == self.run and _RUN.fullmatch(each.id)]

    async def answer(self, token: str, approval: str, answer: Answer) -> None:
        headers = {"Authorization": f"Bearer {token}"}
        await self._call("POST", f"/v1/approvals/{approval}", headers=headers, json={"answer": answer})

    async def follow(self, hear: Callable[[str, Event], None], connected: Callable[[], None]) -> None:
        """To the stream's end, from the last event that was heard. `hear` gets each with its bundle's id."""
        how = {"params": {"after": self._cursor}, "timeout": _SILENCE}
        async with self._request("GET", f"{self._path}/events", **how) as response:
            connected()
            async for line in self._lines(response):
                try:
                    data = json.loads(line)
                    kind, cursor = data["type"], str(data.get("cursor"))
                except (ValueError, KeyError, TypeError, RecursionError):
                    raise self._foreign("a line that is no event") from None
                if kind == "stream.end":
                    return
                if _CURSOR.fullmatch(cursor):
                    self._cursor = cursor
                    with suppress(ValidationError):  # A kind of event that is newer than we are.
                        hear(str(data.get("bundle")), _EVENT.validate_python(data))
        raise UnreachableError(self.server, "the stream ended early")

    async def _lines(self, response: httpx.Response) -> AsyncIterator[bytes]:
        """Not httpx's own, which also end at characters that JSON may hold."""
        line = bytearray()
        async for chunk in response.aiter_raw():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                yield bytes(line + end)
                line.clear()
            line += rest
            if len(line) > 2 * limits.EVENT_LINE_BYTES:
                raise self._foreign("a line without end")

    async def _call(self, method: str, path: str, **how: Any) -> bytes:
        async with self._request(method, path, **how) as response:
            return await self._body(response)

    async def _body(self, response: httpx.Response) -> bytes:
        body = bytearray()
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > limits.INPUT_BYTES:
                raise self._foreign("an answer without end")
        return bytes(body)

    @asynccontextmanager
    async def _request(self, method: str, path: str, **how: Any) -> AsyncIterator[httpx.Response]:
        try:
            async with self._http.stream(method, path, **how) as response:
                if not response.is_success:
                    raise self._refusal(response.status_code, await self._body(response))
                yield response
        except httpx.TransportError as error:
            cause = "it does not answer" if isinstance(error, httpx.TimeoutException) else str(error)
            raise UnreachableError(self.server, cause.rstrip(".") or "the connection broke") from None

    def _refusal(self, status: int, body: bytes) -> VerilaneError:
        try:
            problem = ErrorAnswer.model_validate_json(body).error
        except ValidationError:
            problem = None
        if status in _PASSING:
            return UnreachableError(
                self.server, problem.message[:500].rstrip(".") if problem else f"HTTP {status}"
            )
        if problem is None:
            return self._foreign(f"HTTP {status}")
        return (UsageError if status < 500 else VerilaneError)(problem.code[:100], problem.message[:2000])

    def _as(self, model: type[_Model], body: bytes) -> _Model:
        try:
            return model.model_validate_json(body)
        except ValidationError:
            raise self._foreign(f"no {model.__name__}") from None

    def _foreign(self, what: str) -> VerilaneError:
        return VerilaneError("bad_answer", f"{self.server} answers with {what}. Is it a `verilane serve`?")
