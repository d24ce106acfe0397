"""One configured server: started at the first edit of a file of its own, and dropped at its first fault."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack

import anyio

from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import AgentNotice
from verilane.contracts.language_servers import LanguageServer
from verilane.host import process
from verilane.host.residents import holds_onlookers
from verilane.host.resources import chosen_limits, limits_for
from verilane.native.desk import Change, Desk
from verilane.native.extensions.diagnostics.client import Client
from verilane.native.extensions.diagnostics.findings import Problem, one_line
from verilane.native.extensions.diagnostics.launch import command_for
from verilane.native.extensions.diagnostics.wire import BrokenError, Wire
from verilane.policy.paths import Globs

_MAX_OPEN = 40


class Server:
    shares_folders = True

    def __init__(self, name: str, config: LanguageServer, desk: Desk) -> None:
        self.name, self._config, self._desk = name, config, desk
        self._client: Client | None = None
        self._stack = AsyncExitStack()
        self._broken = self._heard_of = False
        self._midway, self.wanted = False, True
        self._missed: dict[str, Change] = {}
        desk.secrets.add(config.env.items())

    @property
    def may_stay(self) -> bool:
        """A step that was cut short may have left half a message in the pipe."""
        working = self._client is not None and not (self._midway or self._client.wire.ended)
        return working and holds_onlookers(self._desk.sandbox.backend)

    def take_up(self, config: LanguageServer, desk: Desk) -> bool:
        """Work for another turn, if it would be started in the same way and be shown the same files."""
        old, new = ((chosen_limits(each.settings), each.settings.forbid) for each in (self._desk, desk))
        self.wanted = self.may_stay and (self._config, old) == (config, new)
        if self.wanted:
            self._desk = desk
            desk.secrets.add(config.env.items())
        return self.wanted

    def missed(self, changes: Mapping[str, Change]) -> None:
        """These happened after its last step, and it hears of them at the next."""
        if self._client:
            self._missed |= changes

    def findings(self) -> dict[str, list[Problem]]:
        return self._client.findings() if self._client else {}

    async def aclose(self) -> None:
        """No farewell is needed, since it has nothing to save."""
        self._client = None
        await self._stack.aclose()

    async def step(self, changes: Mapping[str, Change], read: Callable[[str], str | None]) -> None:
        if self._broken:
            return
        try:
            self._midway = True
            await self._step(changes, read)
            self._midway = False
        except (BrokenError, VerilaneError, OSError) as error:
            self._broken = True
            await self.aclose()
            what = str(error) if isinstance(error, BrokenError) else f"cannot be used: {error}"
            self._say(f"{one_line(what, self._desk.secrets).rstrip('.')}. Going on without it.")

    async def _step(self, changes: Mapping[str, Change], read: Callable[[str], str | None]) -> None:
        globs = Globs(self._config.files)
        mine = [path for path in changes if globs.match(path)]
        opened = self._client.documents if self._client else {}
        mine += [path for path in self._missed if path in opened and path not in changes]
        changes, self._missed = {**self._missed, **changes}, {}
        present = [path for path in mine if changes[path] != "deleted"]
        texts = dict.fromkeys(mine) | {path: read(path) for path in present[:_MAX_OPEN]}
        shown = [path for path, text in texts.items() if text is not None]
        if not (client := self._client or (await self._start() if shown else None)):
            return
        if len(present) > _MAX_OPEN:
            self._say(f"was asked about only {_MAX_OPEN} of {len(present):,} edited files.")
        client.wire.renew()
        if changes:
            older = [path for path in reversed(client.documents) if path not in texts]
            texts |= dict.fromkeys(older[_MAX_OPEN - len(shown) :])
            await self._in_time(client.update(changes, texts))
            await client.listen(shown)
        # This tells a server that has nothing to say from one that hangs, and fetches what came late.
        await self._in_time(client.catch_up())
        if shown and not (self._heard_of or client.findings()):
            self._say(f"said nothing within {self._config.wait:g} s. What it finds later is passed on.")
        self._heard_of |= bool(shown)

    async def _start(self) -> Client:
        sandbox, config = self._desk.sandbox, self._config
        if sandbox.backend.report.backend == "none":
            raise BrokenError("is never started without a sandbox")
        command = command_for(config, sandbox)
        # What appears in the copy meanwhile is not its doing.
        running = process.spawn(command, limits_for(self._desk.settings, [sandbox.scratch]))
        self._client = Client(Wire(await self._stack.enter_async_context(running)), config, sandbox.root)
        await self._in_time(self._client.start())
        return self._client

    async def _in_time(self, work: Awaitable[None]) -> None:
        with anyio.move_on_after(self._config.timeout):
            return await work
        raise BrokenError(f"did not answer within {self._config.timeout:g} s")

    def _say(self, what: str) -> None:
        self._desk.emit(AgentNotice(text=f"The language server `{self.name}` {what}"))
