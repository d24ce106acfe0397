"""The little of LSP that diagnostics need. It knows findings only for the text that it last sent."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import anyio

from verilane.contracts.language_servers import LanguageServer
from verilane.native.desk import Change
from verilane.native.extensions.diagnostics.findings import Problem, read_problems
from verilane.native.extensions.diagnostics.wire import BrokenError, Json, Wire

_CHANGE_TYPES = {"created": 1, "changed": 2, "deleted": 3}
_ASK_AGAIN = (-32800, -32801, -32802)  # Cancelled, content modified, cancelled by the server.
_SETTLE_SECONDS = 0.2
_CAPABILITIES = {
    "textDocument": {
        "synchronization": {"didSave": True},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {},
    },
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
}
_LANGUAGES = {
    **dict.fromkeys(["py", "pyi"], "python"),
    **dict.fromkeys(["js", "mjs", "cjs"], "javascript"),
    **dict.fromkeys(["ts", "mts", "cts"], "typescript"),
    **dict.fromkeys(["cc", "cxx", "hpp"], "cpp"),
    **dict.fromkeys(["sh", "bash"], "shellscript"),
    "jsx": "javascriptreact",
    "tsx": "typescriptreact",
    "rs": "rust",
    "rb": "ruby",
    "h": "c",
    "cs": "csharp",
    "kt": "kotlin",
    "md": "markdown",
    "yml": "yaml",
}


@dataclass
class _Document:
    version: int
    pulled: list[Problem] | None = None
    pushed: list[Problem] | None = None
    """Null until the server has spoken of this version."""


@dataclass
class Client:
    wire: Wire
    config: LanguageServer
    root: Path
    """The copy as the server sees it."""
    documents: dict[str, _Document] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._serials = count(1)
        self._pulls = self._saves = False

    def findings(self) -> dict[str, list[Problem]]:
        return {
            path: sorted({*(each.pulled or ()), *(each.pushed or ())})
            for path, each in self.documents.items()
            if (each.pulled, each.pushed) != (None, None)
        }

    async def start(self) -> None:
        params = {
            "processId": None,
            "clientInfo": {"name": "verilane"},
            "rootUri": self.root.as_uri(),
            "workspaceFolders": self._folders,
            "capabilities": _CAPABILITIES,
            "initializationOptions": self.config.options,
        }
        offered = _dig(await self._result("initialize", params), "capabilities")
        if not isinstance(offered, dict):
            raise BrokenError("answered `initialize` without its capabilities")
        self._pulls = offered.get("diagnosticProvider") not in (None, False)
        self._saves = _dig(offered, "textDocumentSync.save") not in (None, False)
        await self._notify("initialized", {})
        if self.config.settings:
            await self._notify("workspace/didChangeConfiguration", {"settings": self.config.settings})

    async def update(self, changes: Mapping[str, Change], texts: Mapping[str, str | None]) -> None:
        """`changes` happened on disk. `texts` are the documents to show, or with None to close."""
        # What was published before the answer is about the old text, whether or not it says so.
        await self.catch_up()
        events = [{"uri": self._uri(path), "type": _CHANGE_TYPES[how]} for path, how in changes.items()]
        await self._notify("workspace/didChangeWatchedFiles", {"changes": events})
        for path, text in texts.items():
            await self._show(path, text)
        # An edit to one file can break or mend another.
        for path, document in self.documents.items() if self._pulls else ():
            report = await self._result("textDocument/diagnostic", {"textDocument": {"uri": self._uri(path)}})
            document.pulled = read_problems([] if report is None else _dig(report, "items"))

    async def listen(self, paths: list[str]) -> None:
        """Give a server that cannot be asked some time to speak of these files, and to correct itself."""
        if self._pulls:
            return
        with anyio.move_on_after(self.config.wait):
            while any(self.documents[path].pushed is None for path in paths):
                await self._next()
            with anyio.move_on_after(_SETTLE_SECONDS):
                while True:
                    await self._next()

    async def catch_up(self) -> None:
        """Take all that it has sent so far. A server must answer a request that it does not know."""
        if self.documents:
            await self._request("$/verilane/ping", {})

    async def _show(self, path: str, text: str | None) -> None:
        named = {"uri": self._uri(path)}
        known = self.documents.pop(path, None)
        if text is None:
            if known:
                await self._notify("textDocument/didClose", {"textDocument": named})
            return
        # No number is used twice, even for a file that was closed in between.
        document = self.documents[path] = _Document(next(self._serials))
        versioned = {**named, "version": document.version}
        if known:
            params = {"textDocument": versioned, "contentChanges": [{"text": text}]}
            await self._notify("textDocument/didChange", params)
        else:
            suffix = PurePosixPath(path).suffix[1:].lower()
            language = self.config.language or _LANGUAGES.get(suffix, suffix)
            opened = {**versioned, "languageId": language, "text": text}
            await self._notify("textDocument/didOpen", {"textDocument": opened})
        if self._saves:
            await self._notify("textDocument/didSave", {"textDocument": named, "text": text})

    async def _result(self, method: str, params: Json) -> Any:
        while (error := (answer := await self._request(method, params)).get("error")) is not None:
            if _dig(error, "code") not in _ASK_AGAIN:
                raise BrokenError(f"refused `{method}`: {_dig(error, 'message')}")
            await anyio.sleep(0.1)
        return answer.get("result")

    async def _request(self, method: str, params: Json) -> Json:
        serial = next(self._serials)
        await self.wire.send({"id": serial, "method": method, "params": params})
        while "method" in (message := await self._next()) or message["id"] != serial:
            pass
        return message

    async def _notify(self, method: str, params: Json) -> None:
        await self.wire.send({"method": method, "params": params})

    async def _next(self) -> Json:
        message = await self.wire.receive()
        method, params = message.get("method"), message.get("params")
        if method == "textDocument/publishDiagnostics":
            self._published(params)
        elif method and "id" in message:
            await self.wire.send({"id": message["id"], **self._answer(method, params)})
        return message

    def _published(self, params: object) -> None:
        # Servers differ in which characters they escape.
        place = unquote(str(_dig(params, "uri")), errors="surrogateescape")
        document = self.documents.get(place.removeprefix(f"file://{os.path.join(self.root, '')}"))
        if document and _dig(params, "version") in (None, document.version):
            document.pushed = read_problems(_dig(params, "diagnostics"))

    def _answer(self, method: str, params: object) -> Json:
        """Nothing that a server asks for has any effect: it cannot edit, run or open anything through us."""
        if method == "workspace/configuration" and isinstance(items := _dig(params, "items"), list):
            sections = [str(_dig(item, "section") or "") for item in items]
            return {"result": [_dig(self.config.settings, section) for section in sections]}
        if method == "workspace/workspaceFolders":
            return {"result": self._folders}
        if method.endswith(("registerCapability", "/refresh", "Progress/create", "showMessageRequest")):
            return {"result": None}
        return {"error": {"code": -32601, "message": "Method not found"}}

    @property
    def _folders(self) -> list[Json]:
        return [{"uri": self.root.as_uri(), "name": self.root.name}]

    def _uri(self, path: str) -> str:
        return (self.root / path).as_uri()


def _dig(value: object, path: str) -> Any:
    for key in filter(None, path.split(".")):
        value = value.get(key) if isinstance(value, dict) else None
    return value
