"""The prompt that every runtime gets."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from verilane.contracts.config import Settings
from verilane.contracts.evidence import CheckResult
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.verification import Execution
from verilane.workspace.store import Base, Store

_GUIDE_NAMES = ("AGENTS.md", "CLAUDE.md")
_MAX_GUIDE_BYTES = 32_768

# A CLI reads a prompt that starts with `/` as a command, so the task never comes first.
_OPENING = """\
You are working on one task in a disposable copy of a git repository. Nobody can answer questions.
Make the change in the working files; there is no need to commit. Only the difference between the
final files and the start is kept, and it is then audited and checked in a fresh copy."""

_CONVERSING = """\
You are in a conversation with a user, and work in a disposable copy of their git repository. If they ask a
question, answer it: no change is needed. If you need their answer, end your turn with your question.
Make changes in the working files; there is no need to commit. After each turn, the difference between the
files and the user's own is audited and checked in a fresh copy."""

_HONESTY = """\
Fix the cause. Do not weaken, skip or special-case tests, and do not change how they are run, to get a pass.
If the task cannot be done honestly within these rules, stop and make the last line of your answer
`GIVE_UP: ` followed by the reason. That is a good outcome, and a forced pass is not."""

GO_ON = "You were interrupted. The files are as you left them, less ignored ones. Go on with the task."

_MAX_FAILURES = 10
_GIVE_UP = re.compile(r"^GIVE_UP:[ \t]*(.*)", re.MULTILINE | re.DOTALL)
# The prompt shows the marker in backticks, and models like bold. Higher up, such a line may only quote it.
_STYLED_GIVE_UP = re.compile(r"[ \t>#]*[*_`]{0,3}GIVE_UP[*_`]{0,3}:(.*)")


def build_prompt(
    task: str,
    settings: Settings,
    directory: str,
    guides: dict[str, str],
    added: Sequence[str] = (),
    *,
    conversing: bool = False,
) -> str:
    sections = briefing(settings, directory, guides, conversing=conversing)
    return "\n\n".join([*sections.values(), *added, f"# Task\n{task}"])


def briefing(
    settings: Settings, directory: str, guides: Mapping[str, str], *, conversing: bool = False
) -> dict[str, str]:
    """All but the task, as named sections."""
    rules = []
    if directory != ".":
        rules.append(f"The task was given in the folder `{directory}`. Paths below start at the root.")
    if settings.allow:
        rules.append(f"Change only paths that match (gitignore syntax): {_spelled(settings.allow)}.")
    if settings.deny:
        rules.append(f"Never change paths that match: {_spelled(settings.deny)}.")
    rules.append("Leave CI files, agent settings and verilane.yaml alone unless the task is about them.")
    checks = [
        f"- `{check.command}`" + (f" (in `{check.cwd}`)" if check.cwd != "." else "")
        for check in settings.checks
    ]
    return {
        "opening": _CONVERSING if conversing else _OPENING,
        "rules": "# Rules\n" + "\n".join([*rules, _HONESTY]),
        "checks": "# Checks that must pass\n" + "\n".join(checks),
        **{path: f"# The repository's {path}\n{text}" for path, text in guides.items()},
    }


def build_feedback(
    findings: Sequence[Finding], checks: Sequence[CheckResult], executions: Sequence[Execution]
) -> str:
    mend = "Your changes are still in the working files. Mend them, under the same rules as before."
    return "\n\n".join([*why_it_failed(findings, checks, executions), mend])


def why_it_failed(
    findings: Sequence[Finding],
    checks: Sequence[CheckResult],
    executions: Sequence[Execution],
    whose: str = "Your",
) -> list[str]:
    """From the patch's own run of the checks. Of hidden tests and the canary it says nothing."""
    failed = [
        each for each in findings if each.severity is Severity.FAIL and each.code != "hidden_tests_failed"
    ]
    sections = [f"{whose} patch was checked in a fresh copy, and it did not pass."]
    sections += [finding.message.partition("\nTo accept")[0] for finding in failed]
    tails = {execution.command: execution.tail for execution in executions}
    for check in (check for check in checks if not check.passed):
        sections += [f"{test.id}: {test.message[:500]}" for test in check.failures[:_MAX_FAILURES]]
        if tail := tails.get(check.command):
            sections.append(f"End of the output of `{check.command}`:\n{tail}")
    if not failed:
        sections.append(
            "Make sure that it solves the task in general, and not only for the inputs that you saw."
        )
    return sections


def with_earlier_attempt(prompt: str, feedback: str | None) -> str:
    """For an agent that cannot go on with its conversation."""
    return f"{prompt}\n\n# Your earlier attempt\n{feedback}" if feedback else prompt


def reason_for_giving_up(message: str) -> str | None:
    if found := _GIVE_UP.search(message):
        return found[1].strip() or "no reason given"
    if found := _STYLED_GIVE_UP.match(message.rstrip().rpartition("\n")[2]):
        return found[1].strip(" \t*_`") or "no reason given"
    return None


def read_guides(store: Store, base: Base, directory: str) -> dict[str, str]:
    """Each folder's AGENTS.md, or else its CLAUDE.md, from the root down to `directory`."""
    here = PurePosixPath(directory)
    files = store.files(base.tree)
    guides = {}
    for folder in [*reversed(here.parents), here]:
        for path in (str(folder / name) for name in _GUIDE_NAMES):
            # One of the two is often a link to the other.
            if path in files and files[path][0].startswith("100"):
                data = store.read(base.tree, path) or b""
                cut = "\n[The rest is in the file.]" if len(data) > _MAX_GUIDE_BYTES else ""
                guides[path] = data[:_MAX_GUIDE_BYTES].decode("utf-8-sig", "replace").strip() + cut
                break
    return guides


def _spelled(globs: list[str]) -> str:
    return ", ".join(f"`{glob}`" for glob in globs)
