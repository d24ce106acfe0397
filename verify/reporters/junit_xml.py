"""Read one JUnit XML file, in any of its dialects. An untrusted check wrote it."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from verilane.contracts import limits
from verilane.host.files import entries
from verilane.verify.reporters.report import _VOLATILE, Case, Outcome, Report, numbered

_SUITES = ("testsuites", "testsuite")
_PROBLEMS = ("failure", "error")
# These name the runner or the machine, and not a group of tests.
_NAMELESS = re.compile(r"pytest|\(empty\)|Mocha Tests|Root Suite|(Linux|Darwin)-\S+|")
_NOT_RUN = {"notrun", "disabled", "skipped", "suppressed", "ignored", "pending"}
# XML forbids these, but runners copy them from a test's output.
_CONTROLS = re.compile(
    rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|&#0*(?:[0-8]|1[124-9]|2\d|3[01]|x0*[0-8bcefBCEF]|x0*1\w);"
)
_CLASS_SUFFIXES = (".java", ".kt", ".scala", ".groovy", ".py")
_MAX_TEXT = 2000


class Sources:
    """The files of the copy at `tree`, which the check saw at `root`."""

    def __init__(self, tree: Path, root: Path, scratch: Path) -> None:
        self._tree, self._root, self._scratch = tree, str(root), str(scratch)

    def portable(self, text: str) -> str:
        return text.replace(self._root, ".").replace(self._scratch, "")[:_MAX_TEXT]

    def find(self, *hints: str) -> str | None:
        """The one file that a hint is the path of, or the dotted name of a class in."""
        for hint in filter(None, hints):
            path = os.path.normpath(self.portable(hint))
            parts = hint.partition("$")[0].split(".")[:20]
            classes = ("/".join(parts[:length]) for length in range(len(parts), max(len(parts) - 3, 0), -1))
            for end in (path, *(name + suffix for name in classes for suffix in _CLASS_SUFFIXES)):
                named = self._by_name.get(os.path.basename(end), [])
                found = [end] if end in named else [each for each in named if each.endswith(f"/{end}")]
                if len(found) == 1 and (end != path or "." in os.path.basename(end)):
                    return found[0]
        return None

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        pending = [""]
        while pending:
            folder = pending.pop()
            for entry in entries(self._tree / folder):
                if entry.is_file(follow_symlinks=False):
                    found.setdefault(entry.name, []).append(folder + entry.name)
                elif (
                    entry.is_dir(follow_symlinks=False)
                    and entry.name[0] != "."
                    and entry.name != "node_modules"
                ):
                    pending.append(f"{folder}{entry.name}/")
        return found


def parse_junit(data: bytes, sources: Sources) -> Report:
    """A file that breaks off gives the tests before the break. Other XML gives an empty report."""
    reader = _Reader()
    whole = reader.read(data)
    if reader.root is None:
        return Report() if reader.foreign else Report({}, ("junit",), False, reader.refused)
    cases = _cases(reader.root, (), set(reader.unfinished), sources)
    return Report(numbered(cases), ("junit",), whole, reader.refused)


class _RefusedError(Exception):
    pass


class _Reader:
    """Builds a tree of bounded size, with no entities and only the text that we use."""

    def __init__(self) -> None:
        self.root: Element | None = None
        self.foreign = False
        self.refused = ""
        self.unfinished: list[Element] = []
        self._builder = TreeBuilder()
        self._count = self._text = 0

    def read(self, data: bytes) -> bool:
        if not data.startswith((b"\xff\xfe", b"\xfe\xff")):
            data = _CONTROLS.sub(b"", data).lstrip()
            if not re.match(rb"<\?xml[^>]*encoding=.(?!(?i:utf-?(8|16)))", data):
                data = data.decode("utf-8-sig", "replace").encode()
                data = re.sub(rb"\A<\?xml[^>]*>", b"", data)
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._data
        parser.EntityDeclHandler = parser.AttlistDeclHandler = self._declared
        with suppress(expat.ExpatError, _RefusedError, LookupError, ValueError):
            parser.Parse(data, True)
            return True
        return False

    def _declared(self, *_: object) -> None:
        self._refuse("declares XML entities or defaults")

    def _refuse(self, reason: str) -> None:
        self.refused = reason
        raise _RefusedError

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        self._count, self._text = self._count + 1, 0
        self.foreign = self.root is None and tag not in _SUITES
        if self.foreign:
            raise _RefusedError
        if self._count > limits.XML_ELEMENTS:
            self._refuse(f"has more than {limits.XML_ELEMENTS:,} elements")
        if len(self.unfinished) >= limits.XML_DEPTH:
            self._refuse(f"is nested deeper than {limits.XML_DEPTH} levels")
        self.unfinished.append(self._builder.start(tag, attributes))
        self.root = self.unfinished[0]

    def _end(self, tag: str) -> None:
        self._builder.end(self.unfinished.pop().tag)

    def _data(self, text: str) -> None:
        if self._text < _MAX_TEXT and self.unfinished[-1].tag in (*_PROBLEMS, "skipped"):
            self._builder.data(text[:_MAX_TEXT])
            self._text += len(text)


def _cases(
    suite: Element, above: tuple[Element, ...], unfinished: set[Element], sources: Sources
) -> list[Case]:
    suites = (*above, suite) if suite.tag == "testsuite" else above
    found: list[Case] = []
    failed: dict[str, int] = {}
    for child in suite:
        if child.tag in _SUITES:
            found += _cases(child, suites, unfinished, sources)
        elif child.tag == "testcase" and child not in unfinished:
            case = _case(child, suites, sources)
            # Gradle lists each attempt at a test. Others do that for different tests of one name.
            retried = "hostname" in suite.attrib and suite.get("name") == child.get("classname")
            retried &= "file" not in child.attrib  # Node's files look like Gradle's but for this.
            if retried and case.id in failed and case.outcome != "skipped" and not case.title.startswith("["):
                found[at := failed.pop(case.id)] = case
            else:
                at = len(found)
                found.append(case)
            failed |= {case.id: at} if case.outcome == "failed" else {}
    message = "" if suite in unfinished else _trouble(suite)
    if message and not any(case.outcome == "failed" for case in found):
        name = sources.portable(suite.get("name") or "junit")
        file = sources.find(suite.get("file", ""), name)
        found.append(Case(name, "junit", "failed", file, message=sources.portable(message), kind="load"))
    return found


def _trouble(suite: Element) -> str:
    """What went wrong outside a suite's tests."""
    if own := [child for child in suite if child.tag in _PROBLEMS]:
        return _message(own[0]) or "The suite failed."
    counted = any(_number(suite.get(name)) for name in ("failures", "errors"))
    shown = (re.search("failure|error|skipped", each.tag, re.IGNORECASE) for each in suite.iter())
    return "The suite counts failures that it does not list." if counted and not any(shown) else ""


def _case(element: Element, suites: tuple[Element, ...], sources: Sources) -> Case:
    title, owner = (
        _VOLATILE.sub("*", sources.portable(element.get(key, "").strip())) for key in ("name", "classname")
    )
    outcome, telling = _outcome(element)
    names = [sources.portable(suite.get("name", "")) for suite in suites]
    files = [each.get(key, "") for each in (element, *reversed(suites)) for key in ("file", "filepath")]
    message = sources.portable(_message(telling)) if telling is not None else ""
    broken = telling is not None and telling.get("message") in ("collection failure", "collection skipped")
    line = int(_number(element.get("line")))
    return Case(
        id="::".join(_distinct([*(name for name in names if not _NAMELESS.fullmatch(name)), owner, title]))
        or "junit",
        runner="junit",
        outcome=outcome,
        file=sources.find(*files, owner or title, *names[:1]),
        title=title,
        name=match[1] if (match := re.fullmatch(r"(\w+)([(\[{].*)?", title)) else title,
        line=line or None,
        seconds=_number(element.get("time")),
        message=message,
        kind="load" if broken else "test",
    )


def _distinct(names: list[str]) -> Iterator[str]:
    """Without those that the next one repeats."""
    names = list(filter(None, names))
    for name, following in zip_longest(names, names[1:], fillvalue=""):
        if not re.match(r"\W|$", following.removeprefix(name)) or not following.startswith(name):
            yield name


def _outcome(element: Element) -> tuple[Outcome, Element | None]:
    """`flakyFailure` and `rerunFailure` tell of other attempts than the one that counts."""
    status = {element.get(key, "").lower() for key in ("status", "result")}
    skip = element.find("skipped")
    problem = next((child for child in element if child.tag in _PROBLEMS), None)
    # Node's runner lists the failure of a test that is marked as still to do.
    if problem is not None and not (skip is not None and skip.get("type") == "todo"):
        return "failed", problem
    if skip is not None or status & _NOT_RUN:
        return "skipped", skip
    return "failed" if status & {"fail", "failed", "failure", "error"} else "passed", None


def _message(element: Element) -> str:
    return (element.get("message") or element.text or "").strip()


def _number(text: str | None) -> float:
    """Surefire writes 1,234.5, and some locales 0,5."""
    with suppress(ValueError):
        number = float((text or "").replace(",", "" if "." in (text or "") else "."))
        return number if math.isfinite(number) and 0 <= number < 1e9 else 0
    return 0
