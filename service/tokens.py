"""A bearer token as its user keeps it. Servers and their clients share this, so it needs no extra."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from verilane.contracts.errors import UsageError

_TOKEN = re.compile(r"[!-~]{16,1000}")


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    origin: str
    """Where the operator finds it: a path or `$VARIABLE`."""


def given_token(file: Path | None, variable: str, environ: Mapping[str, str]) -> Token | None:
    if file is not None:
        return read_token(file)
    return _token(environ[variable], f"${variable}") if variable in environ else None


def read_token(path: Path) -> Token:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise unusable(path, error) from error
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return _token(data.decode("utf-16" if wide else "utf-8-sig", "replace"), str(path))


def unusable(path: Path, error: OSError) -> UsageError:
    return UsageError("bad_token", f"The token file {path} cannot be used: {error.strerror}.")


def _token(text: str, origin: str) -> Token:
    if not _TOKEN.fullmatch(text.strip()):
        message = f"The token in {origin} must be one word of 16 to 1,000 printable ASCII characters."
        raise UsageError("bad_token", message)
    return Token(text.strip(), origin)
