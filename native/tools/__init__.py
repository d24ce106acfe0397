"""The tools that a model gets, and the reading of a call to one."""

import json
from collections.abc import Mapping, Sequence

from pydantic import ValidationError

from verilane.contracts.json_text import load_json
from verilane.contracts.messages import ToolCall
from verilane.native.tools.base import Tool
from verilane.native.tools.commands import GiveUp, RunCheck, RunCommand
from verilane.native.tools.editing import DeleteFile, ReplaceText, WriteFile
from verilane.native.tools.errors import ToolError
from verilane.native.tools.patching import ApplyPatch
from verilane.native.tools.reading import GitDiff, ListFiles, ReadFile
from verilane.native.tools.search import SearchText

_ALL: list[type[Tool]] = [
    *(ListFiles, ReadFile, SearchText, ReplaceText, WriteFile, DeleteFile, ApplyPatch),
    *(GitDiff, RunCheck, RunCommand, GiveUp),
]
TOOLS = {tool.name: tool for tool in _ALL}

# What other agents call the same argument. Models are trained on those.
_SYNONYMS = {
    "path": ("file_path", "file", "filename", "directory"),
    "old": ("old_string", "old_str", "old_text"),
    "new": ("new_string", "new_str", "new_text"),
    "content": ("contents", "text", "file_text"),
    "pattern": ("query", "regex", "text"),
    "patch": ("diff", "input"),
    "command": ("cmd",),
}
_AS_USUAL = (None, False, "", "false", ".", "./", "w", "write", "overwrite", "rewrite", "create")
"""Values with which an argument that a tool lacks asks for what the tool does anyway."""


def read_call(call: ToolCall, offered: Sequence[str], known: Mapping[str, type[Tool]] = TOOLS) -> Tool:
    if (tool := known.get(call.name)) is None:
        raise ToolError(f"There is no tool `{call.name[:80]}`. The tools are: {', '.join(offered)}.")
    try:
        arguments = load_json(call.arguments.strip() or "{}", strict=False)
        if isinstance(arguments, str):  # Encoded twice.
            arguments = load_json(arguments, strict=False)
        json.dumps(arguments, ensure_ascii=False).encode()
    except ValueError as error:
        raise ToolError(f"The arguments are not valid JSON ({error}). {tool.usage()}") from None
    if not isinstance(arguments, dict | None):
        raise ToolError(f"The arguments must be one JSON object. {tool.usage()}")
    if tool.verbatim:
        return tool.model_validate({"arguments": arguments or {}})
    given = {name: value for name, value in (arguments or {}).items() if value is not None}
    for name in tool.model_fields.keys() - given.keys():
        if other := next((each for each in _SYNONYMS.get(name, ()) if each in given), None):
            given[name] = given.pop(other)
    for name in (*tool.lacks, *(["dry_run"] if tool.effect != "read" else [])):
        if given.get(name) not in _AS_USUAL:
            raise ToolError(f"{tool.name} has no argument `{name}`, so nothing was done. {tool.usage()}")
    try:
        return tool.model_validate(given)
    except ValidationError as error:
        problems = "; ".join(f"`{each['loc'][0]}`: {each['msg'].lower()}" for each in error.errors())
        raise ToolError(f"Bad arguments: {problems}. {tool.usage()}") from None
