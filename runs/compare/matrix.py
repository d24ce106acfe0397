"""Cross-examination: every candidate's tests against every other's code."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import anyio

from verilane.contracts.comparison import CrossCell
from verilane.contracts.errors import VerilaneError
from verilane.contracts.findings import Severity
from verilane.runs.compare.ring import Minutes, Progress
from verilane.runs.compare.sharing import Commons
from verilane.runs.plan import Site
from verilane.runs.source_check import check_source
from verilane.verify.cross import Answers, examine, test_ids, unanswered
from verilane.verify.cross_tests import Party
from verilane.workspace.invariant import fingerprint
from verilane.workspace.layered import damage
from verilane.workspace.names import some

UNHEARD = "The ranking is without cross-examination."

_UNSTEADY = "It does not pass on its author's own code when it is run this way."


async def cross_examine(
    site: Site,
    parties: Mapping[str, Party],
    commons: Commons,
    logs: Path,
    jobs: int,
    progress: Progress,
    minutes: Minutes,
) -> None:
    site = replace(site, before=fingerprint(site.source))
    try:
        minutes.matrix = await Hearing(parties, commons, site.work_dir, logs, jobs).hold(progress)
    finally:
        if damaged := damage(site.store):
            minutes.matrix = []
            minutes.notes.append(f"{UNHEARD} {damaged.message}")
        found = check_source(site, next(iter(parties.values())).job.backend)
        if paths := [each.path or "." for each in found if each.severity is Severity.REJECT]:
            minutes.spoilt = True
            minutes.notes.append(f"Look at these before you run anything: {some(paths)}.")


class Hearing:
    """`parties` are by run id. Those with the same patch are examined as one."""

    def __init__(
        self, parties: Mapping[str, Party], commons: Commons, work_dir: Path, log_dir: Path, jobs: int
    ) -> None:
        self._parties, self._commons, self._work_dir, self._log_dir = parties, commons, work_dir, log_dir
        self._limit = anyio.CapacityLimiter(min(jobs, os.cpu_count() or 1))
        by_tree: dict[str, str] = {}
        self._speaker = {run: by_tree.setdefault(each.candidate.tree, run) for run, each in parties.items()}
        self._pairs = [pair for pair in permutations(by_tree.values(), 2) if parties[pair[0]].tests]
        self._answers: dict[tuple[str, str], Answers] = {}

    async def hold(self, progress: Progress) -> list[CrossCell]:
        await self._ask_all(self._pairs, progress)
        # Tests that passed in their author's whole suite may still need its order, or be flaky.
        accusers = dict.fromkeys(author for (author, _), answers in self._answers.items() if answers.failed)
        await self._ask_all([(author, author) for author in accusers], lambda done, total: None)
        for author, other in self._pairs:
            if author in accusers:
                control, answers = self._answers[author, author], self._answers[author, other]
                unsteady = [each.id for each in (*control.failed, *control.not_applicable)]
                answers.excuse(unsteady, _UNSTEADY)
        return [self._cell(a, b) for a, b in permutations(self._parties, 2) if self._parties[a].tests]

    async def _ask_all(self, pairs: Sequence[tuple[str, str]], progress: Progress) -> None:
        async def ask(author: str, other: str) -> None:
            self._answers[author, other] = await self._ask(author, other)
            progress(len(self._answers), len(pairs))

        if pairs:
            progress(0, len(pairs))
        async with anyio.create_task_group() as group:
            for pair in pairs:
                group.start_soon(ask, *pair)

    async def _ask(self, author: str, other: str) -> Answers:
        asking, logs = self._parties[author], self._log_dir / f"{author}-on-{other}"
        job = replace(asking.job, work_dir=self._work_dir, log_dir=logs, emit=lambda _: None, executions=[])
        try:
            async with self._limit, self._commons.turn_to_check(job):
                logs.mkdir(mode=0o700, parents=True)
                return await examine(job, asking, self._parties[other])
        except VerilaneError as error:
            return unanswered(asking, f"It could not be run. {error.message}")
        except Exception as error:  # One cell's trouble must not cost the others their results.
            return unanswered(asking, f"It could not be run: {error!r}")

    def _cell(self, author: str, other: str) -> CrossCell:
        pair = self._speaker[author], self._speaker[other]
        same = pair[0] == pair[1]
        answers = Answers(passed=test_ids(self._parties[author])) if same else self._answers[pair]
        status = "failed" if answers.failed else "passed" if answers.passed else "not_applicable"
        return CrossCell.model_validate(
            {"tests_of": author, "code_of": other, "status": status, **vars(answers)}
        )
