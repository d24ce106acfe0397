"""Read a YAML file as people save it into a model, with errors that name the line."""

import codecs
import difflib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from verilane.contracts import limits
from verilane.contracts.base import Bare
from verilane.contracts.errors import UsageError

Model = TypeVar("Model", bound=BaseModel)

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_FENCE = re.compile(r"^```+[ \t]*(?:ya?ml)?[ \t]*\n(.*?)^```+[ \t]*$", re.M | re.S)
_JSON_SCALAR = re.compile(r"true|false|-?[0-9]{1,30}(\.[0-9]+)?(e[-+]?[0-9]{1,2})?", re.I)
_TYPOGRAPHIC = re.compile("^[\u2018\u201c\u201e].*[\u2019\u201d\u201c]$")
_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u2060\u3000]"
_ODD_KEY = re.compile(rf"^[ \u00a0]*(?:- )?[\w.-]+(?: *({_ODD_SPACE})\s*:|:({_ODD_SPACE}))", re.M)


class _BadFileError(Exception):
    def __init__(self, problem: str, line: int | None = None) -> None:
        self.problem, self.line = problem, line

    def error(self, code: str, name: str) -> UsageError:
        where = f"{name}, line {self.line}" if self.line else name
        return UsageError(code, f"{where}: {self.problem}")


def load_model(data: bytes, model: type[Model], name: str, hints: Mapping[str, str] | None = None) -> Model:
    """`hints` explains top-level keys that exist elsewhere, but not in this file."""
    text = decode_text(data, name)
    found = _read(text, model, hints or {})
    if not isinstance(found, _BadFileError):
        return found
    # It looks like a space, so the error is a riddle. Inside a value it may be meant, and changes nothing.
    if odd := _ODD_KEY.search(text, 0, limits.YAML_CHARACTERS):
        mended = _read(re.sub(_ODD_SPACE, " ", text), model, hints or {})
        if not isinstance(mended, _BadFileError) or vars(mended) != vars(found):
            char = odd[1] or odd[2]
            what = f"{unicodedata.name(char).lower()} (U+{ord(char):04X})"
            line = text.count("\n", 0, odd.start()) + 1
            found = _BadFileError(f"the key is followed by an invisible {what}. Use a plain space.", line)
    raise found.error("bad_config", name)


def _read(text: str, model: type[Model], hints: Mapping[str, str]) -> Model | _BadFileError:
    lines: dict[tuple[str | int, ...], int] = {}
    try:
        values = _parse(text, lines)
        if not isinstance(values, dict):
            return _BadFileError("expected settings of the form `key: value`", 1)
        return model.model_validate(values)
    except ValidationError as invalid:
        return _explain(invalid, model, lines, hints)
    except _BadFileError as bad:
        return bad


def decode_text(data: bytes, name: str) -> str:
    """Text in UTF-8, UTF-16 or UTF-32, with LF line ends."""
    encoding = next((codec for mark, codec in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError("bad_encoding", f"{name}, line {line}: not valid text. Save it as UTF-8.") from None
    return re.sub(r"\r+\n?", "\n", text).lstrip("\ufeff").rstrip("\x1a")


def as_text(data: bytes) -> str | None:
    """Any file, to be shown: Latin-1 stands in for an unknown encoding. None if it is binary."""
    try:
        text = decode_text(data, "") if data else ""
    except UsageError:
        text = data.decode("latin-1")
    return None if "\0" in text else text


def load_values(text: str, name: str, code: str) -> object:
    """With YAML's own types, where `load_model` leaves them to the model."""
    try:
        return _bounded(text, construct=True)
    except _BadFileError as bad:
        raise bad.error(code, name) from None


def _parse(text: str, lines: dict[tuple[str | int, ...], int]) -> Any:
    if len(text) <= limits.YAML_CHARACTERS:
        text = _as_typed(text)
    node = _bounded(text, construct=False)
    values = None if node is None else _plain(node, (), lines)
    return {} if values is None else values


def _as_typed(text: str) -> str:
    # Up to the last bare fence, since a search from each fence that is never closed takes quadratic time.
    end = max((each.end() for each in re.finditer(r"^```+[ \t]*$", text, re.M)), default=0)
    if len(fences := list(_FENCE.finditer(text, 0, end))) == 1:
        text = "\n" * text.count("\n", 0, fences[0].start(1)) + fences[0][1]
    # Web pages indent with no-break spaces, and editors leave tabs at the ends of lines.
    text = re.sub("^[ \u00a0]*(?:-[ \u00a0])?", lambda m: m[0].replace("\u00a0", " "), text, flags=re.M)
    return "\n".join(line.rstrip(" \t") for line in text.split("\n"))


def _bounded(text: str, *, construct: bool) -> Any:
    from verilane.policy.yaml_bounds import YamlLimitError, bounded_yaml

    try:
        yaml = bounded_yaml(text)
        return yaml.load(text) if construct else yaml.compose(text)
    except YamlLimitError as over:
        raise _BadFileError(f"{over.problem}.", over.problem_mark and over.problem_mark.line + 1) from None
    except Exception as error:  # On some input, ruamel raises AssertionError, KeyError and the like.
        raise _syntax_error(error, text) from None


def _syntax_error(error: Exception, text: str) -> _BadFileError:
    mark = getattr(error, "problem_mark", None) or getattr(error, "context_mark", None)
    problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
    if mark is None:
        return _BadFileError(f"not valid YAML: {problem}")
    line = text.split("\n")[min(mark.line, text.count("\n"))]
    if "\t" in line:
        problem = "YAML does not take tabs here. Use spaces"
    elif "alias" in f"{problem} {getattr(error, 'context', '')}":
        problem = 'a value that starts with * needs quotes, as in "*.py"'
    return _BadFileError(f"not valid YAML: {problem}.", mark.line + 1)


def _plain(node: Any, path: tuple[str | int, ...], lines: dict[tuple[str | int, ...], int]) -> Any:
    """Scalars stay text, so that the check `true` and the glob `1.10` mean what they say."""
    line = node.start_mark.line + 1
    lines.setdefault(path, line)
    tag = str(node.tag)
    if not tag.startswith("tag:yaml.org,2002:"):
        raise _BadFileError(f'a value that starts with ! needs quotes, as in "{tag}"', line)
    if node.id == "sequence":
        return [_plain(item, (*path, index), lines) for index, item in enumerate(node.value)]
    if node.id == "mapping":
        return _mapping(node, path, lines)
    if node.style is None and _TYPOGRAPHIC.match(node.value):
        raise _BadFileError("typographic quotes. Use straight ones", line)
    if tag.endswith(":int") and path == ("version",) and re.fullmatch("[0-9]{1,9}", node.value):
        return int(node.value)
    if tag.endswith((":bool", ":int", ":float")) and _JSON_SCALAR.fullmatch(node.value):
        return Bare(node.value)
    return None if tag.endswith(":null") else node.value


def _mapping(node: Any, path: tuple[str | int, ...], lines: dict[tuple[str | int, ...], int]) -> Any:
    values = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if key.id != "scalar":
            raise _BadFileError("a key must be plain text", line)
        if key.value in values:
            raise _BadFileError(f"`{key.value}` is set twice. Keep one", line)
        lines[(*path, key.value)] = line
        values[key.value] = _plain(value, (*path, key.value), lines)
    return values


def _explain(
    invalid: ValidationError,
    model: type[BaseModel],
    lines: Mapping[tuple[str | int, ...], int],
    hints: Mapping[str, str],
) -> _BadFileError:
    error = invalid.errors()[0]
    place = tuple(error["loc"])
    line = next((lines[place[:end]] for end in range(len(place), -1, -1) if place[:end] in lines), None)
    key = ".".join(part for part in place if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        advice = hints.get(key) or _suggest(str(place[-1]), _settings_at(model, place[:-1]))
        return _BadFileError(f"unknown setting `{key}`. {advice}".strip(), line)
    if error["type"] == "missing":
        return _BadFileError(f"`{key}` is missing.", line)
    if error["type"] == "string_type" and isinstance(error["input"], dict):
        return _BadFileError(f"`{key}` takes text, and a value that holds `: ` needs quotes.", line)
    if error["type"] == "string_pattern_mismatch" or error["input"] is None:
        return _BadFileError(f"`{key}` has an empty or unusable entry.", line)
    return _BadFileError(f"`{key}`: {error['msg'].removeprefix('Value error, ')}.", line)


def _settings_at(model: Any, place: Sequence[str | int]) -> list[str]:
    """The keys of the model at the top of the file, or in a list or a map within it."""
    for part in place:
        if maps := [each for each in (model, *get_args(model)) if get_origin(each) is dict]:
            model = get_args(maps[0])[1]
        elif isinstance(part, int):
            model = next(iter(get_args(model)), None)
        else:
            model = getattr(getattr(model, "model_fields", {}).get(part), "annotation", None)
    return list(getattr(model, "model_fields", ()))


def _suggest(key: str, known: Sequence[str]) -> str:
    if close := difflib.get_close_matches(key.lower(), known, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"The settings are: {', '.join(known)}." if known else ""
