"""Which of the user's own things an agent gets. Their rules and their hooks hold in every run."""

from dataclasses import dataclass

from verilane.contracts.request import Request
from verilane.runs.shelves import is_eval


@dataclass(frozen=True)
class Personal:
    notes: bool = False
    addons: bool = False
    """Skills."""
    hooks: bool = False
    """The repository's hooks that the user trusts."""
    language_servers: bool = False
    mcp_servers: bool = False
    roles: bool = False


ALONE = Personal(notes=True, addons=True, hooks=True, language_servers=True, mcp_servers=True, roles=True)
COMPARED = Personal(notes=True, addons=True, hooks=True, language_servers=True)
"""Servers would favour one lane and carry state between candidates, and roles would lend it other models."""
MEASURED = Personal()
"""A score must not depend on who measures it, and a note may give a task away."""
GUEST = Personal(hooks=True)
"""Somebody else reads what the agent sees. A hook can only deny."""


def personal(request: Request) -> Personal:
    """A worker's own things stay out of the jobs that others send it."""
    if request.job_id or is_eval(request.group):
        return MEASURED
    return GUEST if request.settings.guest else COMPARED if request.group else ALONE
