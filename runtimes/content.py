"""Reading the parts of a message that every CLI shapes alike. No schema vouches for these."""

import json
import re

from verilane.contracts.approvals import Argument

_PLAIN_NAME = re.compile(r"[\w-]+")
_LOOKS_LIKE_JSON = re.compile(r'|true|false|null|NaN|-?Infinity|-?\d[\d.eE+-]*|\[\]|\{\}|".*', re.DOTALL)
_SUMMARY_FIELDS = ("command", "file_path", "filePath", "path", "pattern", "url", "query", "description")


def text_of(content: object) -> str:
    """A string, or the text in a list of blocks."""
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def summary_of(arguments: object) -> str:
    """The argument that says most about a tool call."""
    if not isinstance(arguments, dict):
        return ""
    return str(next((arguments[key] for key in _SUMMARY_FIELDS if key in arguments), ""))


def arguments_of(given: object) -> list[Argument]:
    """Every value in a call's input. Strings are not escaped, or redaction would miss a secret in one."""
    found: list[Argument] = []
    stack: list[tuple[str, object]] = [] if given in (None, {}) else [("", given)]
    while stack:
        name, value = stack.pop()
        if value and isinstance(value, dict):
            keys = (
                key if _PLAIN_NAME.fullmatch(key) else json.dumps(key, ensure_ascii=False) for key in value
            )
            names = [f"{name}.{key}" if name else key for key in keys]
            stack += reversed([*zip(names, value.values(), strict=True)])
        elif value and isinstance(value, list):
            stack += reversed([(f"{name}[{index}]", each) for index, each in enumerate(value)])
        else:
            found.append(Argument(name=name or "input", value=_spelled(value)))
    return found


def _spelled(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    return f'"{value}"' if _LOOKS_LIKE_JSON.fullmatch(value) else value
