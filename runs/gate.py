"""Send a patch from anywhere through the judge."""

import hashlib
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from verilane.contracts.config import Options, Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.result import Approval, RunResult
from verilane.policy.settings import PROJECT_FILE, load_project_config
from verilane.runs.approval import Grant, clean_digests, new_approval, other_patch
from verilane.runs.plan import Caller, Settled, Site, Venue, new_request, open_site, settle
from verilane.runs.run import Run
from verilane.verify.job import Job
from verilane.workspace.intake import take_patch
from verilane.workspace.ranges import fork_point, take_tree
from verilane.workspace.staged import staged_tree
from verilane.workspace.store import Base, Candidate


async def gate_patch(
    patch: bytes,
    options: Options,
    caller: Caller,
    *,
    base: str = "HEAD",
    accept: Sequence[str] = (),
    venue: Venue | None = None,
) -> RunResult:
    digests = clean_digests(accept, commits=False)
    with open_site(caller.directory) as site:
        start = site.store.at(base)
        candidate = take_patch(site.store, start, patch)
        alias = hashlib.sha256(patch).hexdigest()
        return await _gate(site, start, candidate, options, caller, digests, alias=alias, venue=venue)


def split_span(span: str) -> tuple[str, str] | None:
    """The two refs of BASE..HEAD, if it has that form."""
    ends = re.fullmatch(r"([^.].*?)\.\.\.?(.*)", span.strip())
    return (ends[1], ends[2] or "HEAD") if ends else None


def span_ends(span: str) -> tuple[str, str]:
    ends = split_span(span)
    if not ends:
        raise UsageError("bad_usage", f"--range takes BASE..HEAD, such as origin/main..HEAD, not `{span}`.")
    return ends


async def gate_range(
    span: str, options: Options, caller: Caller, *, accept: Sequence[str] = (), venue: Venue | None = None
) -> RunResult:
    """Judge what HEAD has added since it left BASE, as a pull request shows it."""
    digests = clean_digests(accept, commits=True)
    target, tip = span_ends(span)
    with open_site(caller.directory) as site:
        head = site.store.at(tip)
        start = site.store.at(fork_point(site.store, target, head.commit))
        options, notes = catch_up(site, start, target, options)
        candidate = _leading_to(site, start, head)
        return await _gate(
            site,
            start,
            candidate,
            options,
            caller,
            digests,
            notes,
            alias=head.commit,
            in_place=True,
            venue=venue,
        )


async def gate_uncommitted(
    options: Options,
    caller: Caller,
    *,
    staged: bool,
    base: str = "HEAD",
    accept: Sequence[str] = (),
    venue: Venue | None = None,
) -> RunResult:
    """Judge the index, or the files with the untracked ones, against the commit that they grew from."""
    digests = clean_digests(accept, commits=False)
    with open_site(caller.directory) as site:
        store = site.store
        if staged:
            head = site.source.head()
            present = store.base_on(head, staged_tree(store, head, caller.environ.get("GIT_INDEX_FILE", "")))
        else:
            present = store.snapshot()
        start = store.at(present.head if base == "HEAD" else fork_point(store, base, present.head))
        options, notes = catch_up(site, start, base, options)
        return await _gate(
            site,
            start,
            _leading_to(site, start, present),
            options,
            caller,
            digests,
            notes,
            in_place=True,
            venue=venue,
        )


def _leading_to(site: Site, start: Base, end: Base) -> Candidate:
    """The patch, with notes on what only its side lacks, such as an LFS object."""
    candidate = take_tree(site.store, start, end.tree)
    gaps = [gap for gap in end.findings if gap not in start.findings]
    return replace(candidate, findings=[*candidate.findings, *gaps])


def catch_up(site: Site, start: Base, target: str, options: Options) -> tuple[Options, list[Finding]]:
    """An author chooses the merge base, and must not escape a newer `deny` by choosing an old one."""
    store = site.store
    tip = store.at(target)
    if store.files(tip.tree).get(PROJECT_FILE) == store.files(start.tree).get(PROJECT_FILE):
        return options, []
    deny = [*(load_project_config(store, tip).deny or ()), *(options.deny or ())]
    message = (
        f"This file has changed on {target} since the merge base. Its `deny` applies, and its other "
        f"settings will once {target} is merged in."
    )
    behind = Finding(code="config_behind", severity=Severity.NOTE, path=PROJECT_FILE, message=message)
    return options.model_copy(update={"deny": deny}), [behind]


async def _gate(
    site: Site,
    base: Base,
    candidate: Candidate,
    options: Options,
    caller: Caller,
    accept: Collection[str],
    remarks: Sequence[Finding] = (),
    *,
    alias: str = "",
    in_place: bool = False,
    venue: Venue | None = None,
) -> RunResult:
    """`alias` is another digest that names exactly this patch."""
    settings, notes = settle(site, base, options)
    notes += remarks
    digest = hashlib.sha256(candidate.patch).hexdigest()
    approval = new_approval(digest, "accept", caller.environ) if digest in accept or alias in accept else None
    if accept and not approval:
        notes.append(other_patch(accept, digest))
    if venue:
        request = new_request(site, base, settings).model_copy(update={"in_place": in_place})
        return await venue(Settled(site, base, request, notes, candidate, approval), caller)
    return await gate_candidate(
        site, base, candidate, settings, caller, notes, approval=approval, in_place=in_place
    )


async def gate_candidate(
    site: Site,
    base: Base,
    candidate: Candidate,
    settings: Settings,
    caller: Caller,
    notes: Sequence[Finding] = (),
    parent: RunResult | None = None,
    approval: Approval | None = None,
    in_place: bool = False,
) -> RunResult:
    request = new_request(site, base, settings, parent=parent.run_id if parent else None)
    request = request.model_copy(
        update={"in_place": in_place, "needs_evidence": bool(parent and parent.runtime)}
    )
    grant = Grant(approval, parent.findings if parent else None) if approval else None
    run = Run(site, base, request, caller, grant=grant)

    async def work(job: Job) -> None:
        from verilane.runs.judge import judge

        run.take(candidate)
        await judge(run, job)

    return await run.conduct(work, notes)
