"""How a blob and its working file differ: line endings, encodings, `$Id$` and LFS.

Git would take these rules from whatever .gitattributes lies in the folder, and would run filter
drivers. Here the caller says whose rules count, and no program runs.
"""

import codecs
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from verilane.workspace.git import Git, join_paths, split_paths
from verilane.workspace.listing import Listing
from verilane.workspace.objects import Objects
from verilane.workspace.source import Source

_ATTRIBUTES = ("text", "crlf", "eol", "ident", "working-tree-encoding", "filter")
_NO_VALUE = ("unspecified", "unset", "set")
_CONTROLS = bytes(c for c in [*range(32), 127] if c not in b"\b\t\x1b\f\r\n")
_POINTER = re.compile(rb"version https://\S+\noid sha256:([0-9a-f]{64})\nsize (\d+)\n")
POINTER_LIMIT = 1024


@dataclass(frozen=True)
class Conversion:
    text: bool = False
    guess: bool = False
    """`text=auto`: leave alone what looks binary, and what was committed with CRLF."""
    crlf: bool = False
    ident: bool = False
    encoding: str | None = None
    driver: str | None = None

    @property
    def rewrites(self) -> bool:
        return self.text or self.ident or self.encoding is not None

    def to_blob(self, data: bytes, previous: bytes) -> bytes:
        if self.encoding:
            data = _recode(data, self.encoding.removesuffix("le-bom"), "utf-8")
        if self.text and not (self.guess and (_binary(data) or _has_crlf(previous))):
            data = data.replace(b"\r\n", b"\n")
        return re.sub(rb"\$Id:[^$\n]*\$", b"$Id$", data) if self.ident else data

    def to_file(self, data: bytes, oid: str) -> bytes:
        if self.ident:
            data = data.replace(b"$Id$", f"$Id: {oid} $".encode())
        if self.text and self.crlf and not (self.guess and (b"\r" in data or _binary(data))):
            data = re.sub(rb"(?<!\r)\n", b"\r\n", data)
        if self.encoding and data:
            mark = codecs.BOM_UTF8 if self.encoding.endswith("-bom") else b""
            data = _recode(mark + data, "utf-8", self.encoding.removesuffix("-bom"))
        return data


def source_conversions(source: Source, paths: Collection[str]) -> dict[str, Conversion]:
    """The rules that the user's git applies to these working files."""
    if not paths:
        return {}
    autocrlf = source.enabled("core.autocrlf", default=False)
    if autocrlf:
        crlf = source.settings["core.autocrlf"].lower() != "input"
    else:
        crlf = source.settings.get("core.eol", "").lower() == "crlf"
    # Expanding a sparse index would touch the source's objects, and the working files hold the rules.
    git = source.git.using(GIT_INDEX_FILE=source.git_dir / "no-index") if source.sparse_index else source.git
    return _ask(git, paths, autocrlf=autocrlf, crlf=crlf)


def tree_conversions(objects: Objects, tree: str, paths: Collection[str]) -> dict[str, Conversion]:
    """The rules that `tree` sets for these paths in a copy."""
    if not paths or not attribute_files(objects, tree):
        return dict.fromkeys(paths, Conversion())
    files = objects.files(tree)
    rules = objects.write_tree({path: files[path] for path in attribute_paths(files)})
    with objects.index_of(rules) as index:
        return _ask(objects.git.using(GIT_INDEX_FILE=index), paths, "--cached")


def attribute_files(objects: Objects, tree: str) -> list[str]:
    """The blobs of every attributes file that bears on `tree`."""
    files = objects.files(tree)
    found = [files[path][1] for path in attribute_paths(files)]
    local = objects.source.common_dir / "info/attributes"
    return [*found, objects.put("blob", local.read_bytes())] if local.is_file() else found


def attribute_paths(files: Listing) -> list[str]:
    return files.where(_is_attributes)


def _is_attributes(path: str) -> bool:
    return path.endswith("/.gitattributes") or path == ".gitattributes"


def _ask(
    git: Git, paths: Collection[str], *options: str, autocrlf: bool = False, crlf: bool = False
) -> dict[str, Conversion]:
    names = join_paths(f"./{path}" for path in paths)
    values = split_paths(git("check-attr", "-z", "--stdin", *options, *_ATTRIBUTES, stdin=names))[2::3]
    found = {}
    for number, path in enumerate(paths):
        start = number * len(_ATTRIBUTES)
        text, legacy, eol, ident, encoding, driver = values[start : start + len(_ATTRIBUTES)]
        text = legacy if text == "unspecified" else text
        declared = text in ("set", "auto", "input") or eol in ("lf", "crlf")
        found[path] = Conversion(
            text=text != "unset" and (declared or autocrlf),
            guess=text == "auto" or not declared,
            crlf=eol == "crlf" or (crlf and eol != "lf" and text != "input"),
            ident=ident == "set",
            encoding=None if encoding in _NO_VALUE else encoding.lower(),
            driver=None if driver in _NO_VALUE else driver,
        )
    return found


def _binary(data: bytes) -> bool:
    if b"\0" in data or data.count(b"\r") != data.count(b"\r\n"):
        return True
    controls = len(data) - len(data.translate(None, _CONTROLS))
    printable = len(data) - controls - data.count(b"\r") - data.count(b"\n")
    return printable >> 7 < controls - data.endswith(b"\x1a")


def _has_crlf(data: bytes) -> bool:
    return b"\r\n" in data and not _binary(data)


def _recode(data: bytes, old: str, new: str) -> bytes:
    try:
        return data.decode(old).encode(new)
    except (LookupError, UnicodeError):
        return data


def lfs_pointer(blob: bytes) -> tuple[str, int] | None:
    """The SHA-256 and size of the content that an LFS pointer stands for."""
    match = _POINTER.fullmatch(blob)
    return (match[1].decode(), int(match[2])) if match else None


def lfs_object(source: Source, blob: bytes) -> Path | None:
    """Where the source keeps the content behind an LFS pointer."""
    if not (pointer := lfs_pointer(blob)):
        return None
    digest, size = pointer
    storage = source.common_dir / source.settings.get("lfs.storage", "lfs")
    path = storage / "objects" / digest[:2] / digest[2:4] / digest
    return path if path.is_file() and path.stat().st_size == size else None
