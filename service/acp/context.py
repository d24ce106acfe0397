"""An editor's prompt as a message and its attachments."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from verilane.host.files import read_head
from verilane.policy.permissions import Permissions
from verilane.policy.yaml_files import as_text
from verilane.runs.chat import Attachment
from verilane.service.acp.params import Block, Embedded, Link, Words

_MAX_FILES, _MAX_BYTES = 20, 1_000_000


class _LeftOutError(Exception):
    pass


@dataclass
class Said:
    text: str = ""
    attachments: list[Attachment] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """For the user: what the agent does not get, and why."""


def read_prompt(blocks: Sequence[Block], root: Path, permissions: Permissions) -> Said:
    """Editors cut a sentence around the files that it mentions, so each file's name takes its place."""
    said, pieces = Said(), list[str]()
    for block in blocks:
        if isinstance(block, Words):
            pieces.append(block.text)
            continue
        uri = block.uri if isinstance(block, Link) else block.resource.uri
        try:
            attachment = _attachment(block, uri, root, permissions)
            if attachment not in said.attachments:
                if len(said.attachments) == _MAX_FILES:
                    raise _LeftOutError(f"a prompt takes at most {_MAX_FILES} files")
                said.attachments.append(attachment)
            pieces.append(f"@{attachment.name}")
        except _LeftOutError as why:
            said.left_out.append(f"Left out {uri[:200]}: {why}.")
    if any(isinstance(block, Words) and block.text.strip() for block in blocks):
        for piece in pieces:
            apart = said.text[-1:].strip() and piece[:1].strip()
            said.text += f" {piece}" if apart else piece
    return said


def _attachment(block: Link | Embedded, uri: str, root: Path, permissions: Permissions) -> Attachment:
    spelled, fragment = _file(uri)
    path = _within(Path(os.path.realpath(spelled)), root) if spelled else None
    # A link in the project is bound by the rules on its own name, even if it leads out.
    named = _within(Path(os.path.realpath(spelled.parent), spelled.name), root) if spelled else None
    if (ruled := path or named) and not (decision := permissions.file("read", ruled, named)).allowed:
        raise _LeftOutError(decision.reason)
    if isinstance(block, Embedded):
        if block.resource.text is None:
            raise _LeftOutError("it is not text")
        name = f"{path}{fragment}" if path else uri
        return Attachment(name[:200], block.resource.text[:_MAX_BYTES])
    if path is None:
        raise _LeftOutError("a link is followed only to a file in the project")
    if os.path.isdir(root / path):
        return Attachment(f"{path}/", "(a folder)")
    return Attachment(f"{path}{fragment}"[:200], _text(root / path))


def _within(place: Path, root: Path) -> str | None:
    return place.relative_to(root).as_posix() if place.is_relative_to(root) else None


def _file(uri: str) -> tuple[Path | None, str]:
    """The place that a `file:` URI names, and the lines that it points at."""
    try:
        parts = urlsplit(uri)
    except ValueError:
        return None, ""
    path = unquote(parts.path, errors="surrogateescape")
    local = parts.scheme == "file" and parts.netloc in ("", "localhost") and path.startswith("/")
    return Path(path) if local and "\0" not in path else None, parts.fragment and f"#{parts.fragment}"


def _text(path: Path) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise _LeftOutError("it is not a readable file")
    if len(data := read_head(path, _MAX_BYTES + 1)) > _MAX_BYTES:
        raise _LeftOutError(f"it is over {_MAX_BYTES // 10**6} MB")
    if (text := as_text(data)) is None:
        raise _LeftOutError("it is not text")
    return text
