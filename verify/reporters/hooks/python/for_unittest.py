"""Report unittest's results, whichever runner drives the suite."""

from __future__ import annotations

import functools
import os
import sys
import time
from typing import Any, Iterator  # noqa: UP035

_now = time.perf_counter


def attach(unittest: Any, journal_class: Any) -> None:
    if not hasattr(unittest, "TestSuite"):
        return
    run, load = unittest.TestSuite.run, unittest.TestProgram.parseArgs

    @functools.wraps(load)
    def plant_and_load(self: Any, *args: Any, **kwargs: Any) -> Any:
        journal_class("unittest").plant()
        return load(self, *args, **kwargs)

    @functools.wraps(run)
    def run_and_report(self: Any, result: Any, *args: Any, **kwargs: Any) -> Any:
        if "VERILANE_IN_RUNNER" in os.environ or getattr(result, "_testRunEntered", False):
            return run(self, result, *args, **kwargs)
        journal = journal_class("unittest")
        journal.start()
        if any(_key(test) in journal.only for test in _flat(self)):
            self._tests = [test for test in _flat(self) if _key(test) in journal.only]
        if journal.plan["census"]:
            self._tests = list(_enter_unrun(self, result, journal))
        if journal.plan["keep_going"]:
            result.failfast = False
        listener = _Listener(result, journal)
        returned = run(self, result, *args, **kwargs)
        listener.close()
        journal.end(not result.shouldStop)
        if journal.plan["lenient"] and not result.shouldStop:
            result.wasSuccessful = lambda: True
        return returned

    unittest.TestProgram.parseArgs = plant_and_load
    unittest.TestSuite.run = run_and_report
    # Another runner, such as Django's, loads its tests without TestProgram.
    discover = unittest.TestLoader.discover

    @functools.wraps(discover)
    def plant_and_discover(self: Any, *args: Any, **kwargs: Any) -> Any:
        journal_class("unittest").plant()
        return discover(self, *args, **kwargs)

    unittest.TestLoader.discover = plant_and_discover


def _flat(suite: Any) -> Iterator[Any]:
    for test in suite:
        if hasattr(test, "_tests"):
            yield from _flat(test)
        elif test is not None:
            yield test


def _enter_unrun(suite: Any, result: Any, journal: Any) -> Iterator[Any]:
    """Report each test without running it. What stands for a module that did not load is left to run."""
    flags = ("__unittest_skip__", "__unittest_expecting_failure__")
    for test in _flat(suite):
        facts = _describe(test)
        if facts.get("kind") == "load":
            yield test
            continue
        owners = (test, getattr(test, test._testMethodName, None))
        marked = any(getattr(owner, flag, False) for owner in owners for flag in flags)
        journal.test("skipped" if marked else "passed", **facts)
        result.testsRun += 1  # Python 3.12 fails a run of no tests.


def _key(test: Any) -> tuple[str, str]:
    facts = _describe(test)
    return facts.get("file", ""), facts.get("name", "")


def _describe(test: Any) -> dict[str, Any]:
    if hasattr(test, "_dt_test"):
        example = test._dt_test
        file = os.path.abspath(example.filename or "")
        return {"file": file, "title": example.name, "name": example.name, "kind": "doctest"}
    kind, name = type(test), getattr(test, "_testMethodName", "")
    if kind.__module__ == "unittest.loader":
        # It stands for a module that failed to import, or that skipped itself.
        return {"file": _module_file(name), "title": "", "id": name, "kind": "load"}
    if not name:
        # So does this, for a class or a module whose set-up failed.
        owner = str(test).partition("(")[2].rstrip(")")
        module = owner if owner in sys.modules else owner.rpartition(".")[0]
        return {"file": _module_file(module), "title": str(test), "kind": "load"}
    code = getattr(getattr(kind, name, None), "__code__", None)
    file = _module_file(kind.__module__)
    line = code.co_firstlineno if code and os.path.abspath(code.co_filename) == file else None
    return {"file": file, "title": f"{kind.__name__}::{name}", "name": name, "line": line}


def _module_file(name: str) -> str:
    loaded = getattr(sys.modules.get(name), "__file__", None)
    guesses = (os.path.join(folder, *name.split(".")) + ".py" for folder in sys.path)
    return os.path.abspath(loaded or next(filter(os.path.isfile, guesses), "/"))


class _Listener:
    """Stands between a suite and its result."""

    _OUTCOMES = {
        "addSuccess": "passed",
        "addFailure": "failed",
        "addError": "failed",
        "addUnexpectedSuccess": "failed",
        "addSkip": "skipped",
        "addExpectedFailure": "skipped",
    }

    def __init__(self, result: Any, journal: Any) -> None:
        self._result, self._journal = result, journal
        self._current: Any = None
        self._heard: dict[str, str] = {}
        self._started = 0.0
        self._own = dict(vars(result))
        self._names = [*self._OUTCOMES, "addSubTest", "startTest", "stopTest"]
        for name in self._names:
            if hasattr(result, name):
                setattr(result, name, functools.partial(self._hear, name, getattr(result, name)))

    def close(self) -> None:
        for name in self._names:
            vars(self._result).pop(name, None)
            if name in self._own:
                setattr(self._result, name, self._own[name])

    def _hear(self, name: str, method: Any, test: Any, *args: Any, **kwargs: Any) -> Any:
        if name == "startTest":
            self._current, self._heard, self._started = test, {}, _now()
        elif name == "stopTest":
            self._write(test, self._heard)
            self._current = None
        elif name != "addSubTest" or (args and args[-1]):
            heard = self._heard if self._current is not None else {}
            heard.setdefault(self._OUTCOMES.get(name, "failed"), _message(args[-1]) if args else "")
            if self._current is None:
                self._write(test, heard)
        return method(test, *args, **kwargs)

    def _write(self, test: Any, heard: dict[str, str]) -> None:
        outcome = next((each for each in ("failed", "passed") if each in heard), "skipped")
        seconds = _now() - self._started if self._current is not None else 0
        self._journal.test(outcome, message=heard.get(outcome, ""), seconds=seconds, **_describe(test))


def _message(detail: Any) -> str:
    if not isinstance(detail, tuple):
        return str(detail)
    try:
        return f"{detail[0].__name__}: {detail[1]}"[:2000]
    except Exception:
        return str(detail[0])
