"""What the tools work with."""

import posixpath
from collections.abc import Callable
from typing import TYPE_CHECKING

from verilane.contracts.approvals import Effect
from verilane.native.desk import Desk
from verilane.native.tools.document import Document
from verilane.native.tools.errors import ToolError
from verilane.native.tools.listing import Listing
from verilane.native.tools.tree import Tree
from verilane.policy.permissions import Decision, Permissions

if TYPE_CHECKING:
    from verilane.native.clerk import Clerk


class Kit:
    clerk: "Clerk"
    """Set by the clerk that runs tools with this kit, for those that make other calls."""

    def __init__(self, desk: Desk, limit: int, seen: Callable[[str], str | None]) -> None:
        sandbox = desk.sandbox
        self.desk, self.seen = desk, seen
        self._scope = desk.post.paths if desk.post else ()
        self.limit = limit
        """The most characters in one result."""
        self.tree = Tree(sandbox.tree, sandbox.root, sandbox.project.environments)
        self.listing = Listing(sandbox)
        self.has_ripgrep = True
        """Until a search finds that it is missing."""
        confined = sandbox.backend.report.backend != "none"
        self.permissions = Permissions(desk.settings, sandbox.project.environments, confined=confined)

    def judge(self, effect: Effect, path: str, *, follow: bool = True) -> Decision:
        spelled = posixpath.normpath(self.tree.relative(path))
        found = self.tree.resolve(path, follow=follow)
        # A folder above the scope can be listed and searched, which shows only what is within.
        if not (self.in_scope(found) or any(_holds(found, each) for each in self._scope)):
            return Decision(False, f"{found} is outside this task's paths ({', '.join(self._scope)})")
        return self.permissions.file(effect, found, spelled)

    def in_scope(self, path: str) -> bool:
        return not self._scope or any(_holds(each, path) for each in self._scope)

    def locate(self, path: str) -> str | None:
        try:
            return self.tree.resolve(path)
        except (ToolError, OSError):
            return None

    def readable(self, path: str) -> bool:
        return self.in_scope(path) and self.permissions.file("read", path).allowed

    def open(self, path: str) -> Document:
        """A text file to change. `path` is resolved."""
        document = Document(path, self.tree.read(path), self.desk.secrets)
        if self.seen(path) not in (None, document.digest):
            raise ToolError(f"{path} has changed since you read it. Read it again with read_file first.")
        return document


def _holds(folder: str, path: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")
