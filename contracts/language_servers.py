"""A language server that the user adds in their own `config.yaml`."""

from typing import Annotated

from pydantic import Field, StringConstraints, field_validator

from verilane.contracts.base import FreeMap, Strict

_Word = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class LanguageServer(Strict):
    command: list[_Word] = Field(min_length=1)
    """The program and its arguments. It speaks LSP on its standard input and output."""
    files: list[_Word] = Field(min_length=1)
    """Globs for the files that it is asked about."""
    language: _Word | None = None
    """The `languageId` of those files, where their suffix does not tell."""
    options: FreeMap = {}
    """Its `initializationOptions`."""
    settings: FreeMap = {}
    """What `workspace/configuration` answers from."""
    env: dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], _Word] = {}
    read: list[Annotated[str, StringConstraints(pattern=r"^(~/|/)[^\x00]+$")]] = []
    """Further files and folders that it may read."""
    wait: _Seconds = 5
    """How long a step waits for findings that the server sends unasked."""
    timeout: _Seconds = 30
    """How long it may take to start, or to answer after an edit, before it is stopped."""

    @field_validator("command")
    @classmethod
    def _not_from_the_repository(cls, command: list[str]) -> list[str]:
        if not command[0] or ("/" in command[0] and not command[0].startswith(("/", "~/"))):
            raise ValueError("the program must be a name on PATH or an absolute path")
        return command
