"""What the operator offers: repositories, runtimes and settings. A request chooses, and can only tighten."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verilane.api.settings import RunSettings, as_options
from verilane.contracts.config import Options, Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.fleet import Fleet
from verilane.contracts.request import NATIVE
from verilane.contracts.service import GateWishes, QueueEntry
from verilane.policy.settings import load_user_config
from verilane.runs.guests import why_not_for_guests
from verilane.runs.rungs import choose_rungs
from verilane.runtimes.registry import find_runtime
from verilane.service.web import Refusal
from verilane.workspace.source import open_source

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_PERSONAL = ("checks", "timeout")
"""A check may name a virtualenv to show, and runs on the base, whose builds are cached. A short timeout
ends the base's run before the tests that a patch loses."""


@dataclass(frozen=True)
class Repository:
    directory: Path
    root: Path


def read_repositories(flags: Sequence[str]) -> dict[str, Repository]:
    """From `[NAME=]DIR`."""
    found: dict[str, Repository] = {}
    for text in flags:
        name, _, place = text.partition("=")
        if not (place and _NAME.fullmatch(name)):
            name, place = "", text
        directory = Path(place).expanduser().resolve()
        name = name or directory.name
        if name in found:
            raise UsageError("bad_usage", f"Two repositories are named `{name}`. Use --repo NAME=DIR.")
        found[name] = Repository(directory, open_source(directory).root)
    return found


@dataclass(frozen=True)
class Offer:
    repositories: Mapping[str, Repository]
    runtimes: Sequence[str]
    """Each as it was written after -r. A request's text is only ever compared with these."""
    options: Options
    environ: Mapping[str, str]
    fleet: Fleet | None = None

    def repository(self, name: str) -> Repository:
        if name not in self.repositories:
            message = f"No repository is named `{name}`. There are: {', '.join(self.repositories)}."
            raise Refusal(404, "unknown_repository", message)
        return self.repositories[name]

    def shows(self, entry: QueueEntry) -> bool:
        """An earlier start may have offered other repositories, or put the operator's own things in a run."""
        served = any(str(each.root) == entry.source for each in self.repositories.values())
        return served and not (entry.personal and self.options.guest)

    def runtime(self, name: str | None) -> str:
        if not self.runtimes:
            raise Refusal(403, "runtime_refused", "This server offers no runtime, and only gates. See -r.")
        if name is not None and name not in self.runtimes:
            message = f"The runtime `{name}` is not on offer. These are: {' '.join(self.runtimes)}."
            raise Refusal(403, "runtime_refused", message)
        return name or self.runtimes[0]

    def options_for(self, wishes: GateWishes) -> Options:
        """The operator's flags, with what the request may add."""
        for name in _PERSONAL if self.options.guest else ():
            if getattr(wishes, name):
                message = f"Only a --personal server takes `{name}`, since the verdict depends on it."
                raise Refusal(403, "setting_refused", message)
        values: dict[str, Any] = self.options.model_dump(exclude_defaults=True)
        user = load_user_config()
        for name, wish in wishes.model_dump(exclude_none=True).items():
            if name == "deny" and any(glob.startswith("!") for glob in wish):
                raise Refusal(403, "setting_refused", "A request's `deny` cannot lift another's with `!`.")
            if isinstance(wish, list):
                values[name] = [*values.get(name, ()), *wish]
                continue
            sources = (values.get(name), getattr(user, name), Settings.model_fields[name].default)
            most = next((each for each in sources if each is not None), wish)
            if wish > most:
                raise Refusal(403, "setting_refused", f"`{name}` may be {most:,.10g} at most on this server.")
            values[name] = wish
        return as_options(values, RunSettings)

    async def vet(self, ladder: str) -> None:
        """That it exists and, unless the server is the operator's own, that a key pays for it."""
        rungs = await choose_rungs(self.options.model_copy(update={"runtime": ladder}), None, self.environ)
        if not self.options.guest or self.fleet:  # A worker asks the same about its own logins.
            return
        user = load_user_config()
        sandbox = self.options.sandbox or user.sandbox or "auto"
        pass_env = self.options.pass_env or user.pass_env or ()
        for runtime in (find_runtime(rung.runtime) for rung in rungs if rung.runtime != NATIVE):
            if why := await why_not_for_guests(runtime, sandbox, pass_env, self.environ):
                advice = (
                    "It is not offered to others. If the server is for you alone, start it with --personal."
                )
                raise UsageError("personal_login", f"{why} {advice}")
