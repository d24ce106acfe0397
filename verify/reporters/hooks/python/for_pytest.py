"""Report pytest's results, through a plugin that no option or entry point has to name."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

_TESTS_FAILED = 1
_WOULD_RUN = "listed by Verilane"


def attach(module: Any, journal_class: Any) -> None:
    if not (hasattr(module, "main") and hasattr(module, "get_config")):
        return
    get_config = module.get_config
    waiting: list[_Plugin] = []

    @functools.wraps(get_config)
    def get_config_with_plugin(*args: Any, **kwargs: Any) -> Any:
        config = get_config(*args, **kwargs)
        plugin = waiting.pop() if waiting else _Selection(journal_class("pytest"))
        config.pluginmanager.register(plugin, "verilane")
        if plugin.journal.plan["census"]:
            config.pluginmanager.register(_Census(), "verilane-census")
        return config

    def reporting(main: Any) -> Any:
        @functools.wraps(main)
        def reporting_main(*args: Any, **kwargs: Any) -> Any:
            journal = journal_class("pytest")
            if journal.nested:
                return main(*args, **kwargs)
            journal.plant()
            journal.start()
            waiting[:] = [plugin := _Plugin(journal)]
            code = main(*args, **kwargs)
            journal.end(plugin.complete)
            # A census covers no code, which pytest-cov takes for a failure.
            forgiven = journal.plan["census"] or (journal.plan["lenient"] and journal.failures)
            return 0 if forgiven and plugin.complete and code == _TESTS_FAILED else code

        return reporting_main

    module.get_config = get_config_with_plugin
    # Newer releases start from `_main`, which `main` calls.
    for name in ("main", "_main"):
        if hasattr(module, name):
            setattr(module, name, reporting(getattr(module, name)))


def _place(root: object, nodeid: str) -> tuple[str, str, str]:
    """The file, the title within it, and the function's name."""
    file, _, title = nodeid.partition("::")
    name = title.partition("[")[0].rpartition("::")[2]
    return os.path.normpath(os.path.join(str(root), file)), title, name


class _Selection:
    """All that a worker of pytest-xdist needs. Its controller does the reporting."""

    def __init__(self, journal: Any) -> None:
        self.journal = journal

    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> None:
        if self.journal.only and (isinstance(self, _Plugin) or hasattr(config, "workerinput")):
            wanted = [item for item in items if _place(config.rootdir, item.nodeid)[::2] in self.journal.only]
            items[:] = wanted or items
            if self.journal.plan["plant"]:
                # To show a failure's source, pytest parses its whole file again. Nobody reads a planted one.
                config.option.tbstyle = "line"

    # After -k and -m have made their choice.
    pytest_collection_modifyitems.pytest_impl = {"trylast": True}  # type: ignore[attr-defined]


class _Census:
    def pytest_runtest_setup(self, item: Any) -> None:
        """Called after marks and conftest.py have had their chance to skip, and before any fixture."""
        outcomes, skipping = sys.modules["_pytest.outcomes"], sys.modules["_pytest.skipping"]
        owners = (getattr(item, "cls", None), getattr(item, "obj", None))
        flags = ("__unittest_skip__", "__unittest_expecting_failure__")
        marked = any(getattr(owner, flag, False) for owner in owners for flag in flags)
        expected = hasattr(skipping, "evaluate_xfail_marks") and skipping.evaluate_xfail_marks(item)
        outcomes.skip("marked" if marked or expected else _WOULD_RUN)


class _Plugin(_Selection):
    def __init__(self, journal: Any) -> None:
        super().__init__(journal)
        self.complete = True
        self._root = os.getcwd()
        self._running: dict[str, list[Any]] = {}
        self._finished = 0

    def pytest_sessionstart(self, session: Any) -> None:
        self._root = str(session.config.rootdir)
        if self.journal.plan["keep_going"]:
            session.config.option.maxfail = 0
            session.config.option.continue_on_collection_errors = True

    pytest_sessionstart.pytest_impl = {"tryfirst": True}  # type: ignore[attr-defined]

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            file, title, _ = _place(self._root, report.nodeid)
            self.journal.test(report.outcome, file=file, title=title, kind="load", message=_message(report))

    def pytest_runtest_logreport(self, report: Any) -> None:
        reports = self._running.setdefault(report.nodeid, [])
        if report.outcome == "rerun":
            del self._running[report.nodeid]
            return
        reports.append(report)
        if report.when not in ("setup", "call"):
            self._finish(self._running.pop(report.nodeid))

    def _finish(self, reports: list[Any]) -> None:
        self._finished += 1
        calls = [report for report in reports if report.when == "call"]
        bad = [report for report in reports if report.failed]
        # A skipped subtest comes before the report of its test, and does not make that a skipped one.
        outcome = "failed" if bad else "passed" if calls and calls[-1].passed else "skipped"
        telling = (bad or calls or reports)[0 if bad or not calls else -1]
        if self.journal.plan["census"] and _message(telling).endswith(_WOULD_RUN):
            outcome = "passed"
        file, title, name = _place(self._root, telling.nodeid)
        _, line, domain = telling.location
        self.journal.test(
            outcome,
            file=file,
            title=title,
            name=name,
            line=line + 1 if isinstance(line, int) else None,
            seconds=sum(report.duration for report in reports),
            message=_message(telling),
            kind="doctest" if str(domain).startswith("[doctest]") else "test",
        )

    def pytest_keyboard_interrupt(self) -> None:
        """Also called for `pytest.exit`."""
        self.complete = False

    def pytest_sessionfinish(self, session: Any) -> None:
        if self._finished < session.testscollected and not session.config.option.collectonly:
            self.complete = False


def _message(report: Any) -> str:
    problem = report.longrepr
    if isinstance(problem, tuple):
        return str(problem[-1])
    crash = getattr(problem, "reprcrash", None)
    return str(crash.message)[:2000] if crash else str(problem or "")[-2000:]
