"""What can be added to the loop: tools, parts of the prompt, a veto, and news for the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from verilane.contracts.approvals import Permission
from verilane.contracts.messages import Model
from verilane.host.residents import Residents
from verilane.native.desk import Allowance, Desk
from verilane.native.journal import Journal
from verilane.native.tools.base import Result, Tool


@dataclass(frozen=True)
class Scene:
    """The turn that an extension is opened for."""

    desk: Desk
    model: Model
    allowance: Allowance
    journal: Journal
    residents: Residents = field(default_factory=Residents)
    """The servers of earlier turns. Those that are entered here are ended when their time comes."""


class Extension:
    """Open for one turn. By default it adds nothing."""

    def tools(self) -> Sequence[type[Tool]]:
        """Asked before every model call, so the list may change."""
        return ()

    def sections(self) -> Mapping[str, str]:
        """Named parts of the system prompt. Asked once."""
        return {}

    async def refusal(self, tool: Tool, permission: Permission) -> str | None:
        """Why a call may not run. It is asked before the user is, and can allow nothing."""
        return None

    async def finished(self, tool: Tool, result: Result) -> None:
        """A tool has run."""

    async def news(self) -> str:
        """What the model should hear before its next step."""
        return ""
