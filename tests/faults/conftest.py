import os
from collections import Counter

import pytest

from support.faults import LONG, SEED, new_world


@pytest.fixture
def world():
    with new_world() as made:
        yield made


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        node = os.path.relpath(item.path, item.config.rootpath) + "::" + item.name
        command = f"scripts/soak --seed {SEED}" if LONG else "scripts/test --real"
        report.sections.append(("to repeat this alone", f"{command} '{node}'"))
    return report


def pytest_terminal_summary(terminalreporter):
    """How the kills spread."""
    reports = [each for outcome in ("passed", "failed") for each in terminalreporter.getreports(outcome)]
    kills = [facts for each in reports if "phase" in (facts := dict(each.user_properties))]
    if not (kills and LONG):
        return
    places = len({kill["operation"] for kill in kills})
    terminalreporter.section(f"seed {SEED}: {len(kills)} kills, at {places} kinds of operation")
    for scenario in dict.fromkeys(kill["scenario"] for kill in kills):
        phases = Counter(kill["phase"] for kill in kills if kill["scenario"] == scenario)
        terminalreporter.line(f"{scenario}: " + ", ".join(f"{name} {n}" for name, n in phases.most_common()))
    for fact in ("reach", "resumed"):
        counts = Counter(kill[fact] for kill in kills if fact in kill)
        terminalreporter.line(f"{fact}: " + ", ".join(f"{name} {n}" for name, n in counts.most_common()))
