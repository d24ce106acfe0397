"""A request for permission, as whoever decides on it reads it."""

from collections.abc import Iterator

from verilane.contracts.approvals import Permission
from verilane.display.text import visible


def request_lines(permission: Permission) -> Iterator[tuple[str, str]]:
    """Our label and the agent's text, which never begins a line. Not even a colour code is dropped."""
    summary, said = permission.summary, ("command", permission.summary)
    arguments = [each for each in permission.arguments if (each.name, each.value) != said]
    values = {each.value for each in arguments}
    if summary and summary not in values:
        yield from _barred(summary)
    if permission.cwd:
        yield "in " if permission.cwd.startswith("/") else "in the copy's folder ", _flat(permission.cwd)
    for path in permission.paths:
        if path != summary and path not in values:
            yield "path ", _flat(path)
    for each in arguments:
        if "\n" in each.value:
            yield f"· {_flat(each.name)}:", ""
            yield from _barred(each.value, "  ")
        else:
            yield f"· {_flat(each.name)}: ", visible(each.value)


def caveat(permission: Permission) -> str:
    """What the user is not shown."""
    if permission.cut:
        return f"Too long: {permission.cut:,} more characters of its arguments are not shown."
    return "" if permission.whole else "The runtime did not send all of this call's arguments."


def _barred(text: str, indent: str = "") -> Iterator[tuple[str, str]]:
    return ((f"{indent}│ ", line) for line in visible(text).split("\n"))


def _flat(text: str) -> str:
    return visible(text).replace("\n", "\\n")
