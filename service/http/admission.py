"""Check an order before it is queued, so that a bad one is refused to its sender's face."""

import base64
from dataclasses import dataclass
from pathlib import Path

import anyio

from verilane.contracts.config import Options, Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.request import Request
from verilane.contracts.service import NewComparison, NewGate, NewRun, NewTurn, Order
from verilane.policy.settings import load_project_config, load_user_config, without_withdrawn_permits
from verilane.runs.compare.lineup import MAX_CANDIDATES
from verilane.runs.gate import catch_up, split_span
from verilane.runs.history import load_record
from verilane.runs.plan import Site, open_site, settle
from verilane.service.http.offer import Offer, Repository
from verilane.service.leniency import laxer
from verilane.service.web import Refusal
from verilane.verify.detect import detect_checks
from verilane.workspace import refs
from verilane.workspace.intake import take_patch
from verilane.workspace.ranges import fork_point
from verilane.workspace.source import Source
from verilane.workspace.store import Base

_TRUNKS = ("HEAD", "@{upstream}", "refs/remotes/origin/HEAD")


@dataclass(frozen=True)
class Terms:
    repository: Repository
    options: Options
    runtimes: list[str]
    own_checks: bool = False
    """Whether all of its checks are the request's."""
    own_timeout: bool = False
    """Whether its timeout takes the place of the repository's."""


def terms_for(order: Order, offer: Offer) -> Terms:
    """Asked again when its turn comes, since the server may have been started anew with less on offer."""
    repository, runtimes = offer.repository(order.repository), []
    if isinstance(order, NewTurn) and offer.fleet:
        raise Refusal(403, "setting_refused", "This server's runs go to a fleet, which cannot converse.")
    if isinstance(order, NewRun):
        runtimes = [offer.runtime(order.runtime)]
        if order.approvals and offer.fleet:
            raise Refusal(403, "setting_refused", "Runs on a fleet cannot ask, so leave out `approvals`.")
    elif isinstance(order, NewComparison):
        runtimes = [offer.runtime(name) for name in order.runtimes]
    own_checks = bool(order.settings.checks and not offer.options.checks)
    own_timeout = bool(order.settings.timeout and not offer.options.timeout)
    return Terms(repository, offer.options_for(order.settings), runtimes, own_checks, own_timeout)


async def admit(order: Order, offer: Offer, threads: anyio.CapacityLimiter) -> Order:
    """The order as it will run: with its runtime named, and its refs as commit ids."""
    terms = terms_for(order, offer)
    if isinstance(order, NewGate):
        return await anyio.to_thread.run_sync(_pinned, order, terms, limiter=threads)
    if not order.task.strip():
        raise UsageError("empty_task", "The task is empty. Say what the agent should do.")
    if isinstance(order, NewComparison):
        if not 2 <= len(order.runtimes) * order.samples <= MAX_CANDIDATES:
            message = f"`runtimes` times `samples` must make 2 to {MAX_CANDIDATES} candidates."
            raise UsageError("bad_usage", message)
    else:
        order = order.model_copy(update={"runtime": terms.runtimes[0]})
    await anyio.to_thread.run_sync(_of_checkout, terms, limiter=threads)
    return order


def patch_of(order: NewGate) -> bytes | None:
    if order.patch_base64 is None:
        return None if order.patch is None else order.patch.encode()
    try:
        return base64.b64decode("".join(order.patch_base64.split()), validate=True)
    except ValueError:
        raise UsageError("unreadable_patch", "`patch_base64` is not base64.") from None


def require_same_terms(bundle: Path, terms: Terms) -> None:
    """An agent goes on with the settings that it began with, which the operator may since have tightened."""
    stored = without_withdrawn_permits(load_record(bundle / "request.json", Request).settings)
    if changed := laxer(_of_checkout(terms), stored, agent=True):
        message = f"It began with other settings ({', '.join(changed)}) than a run gets here today."
        raise UsageError("settings_changed", message)


def _of_checkout(terms: Terms) -> Settings:
    with open_site(terms.repository.directory) as site:
        return _settle(site, site.store.snapshot(), terms)


def _settle(site: Site, base: Base, terms: Terms) -> Settings:
    """A request's wishes become flags, which outrank the files."""
    project = load_project_config(site.store, base)
    if terms.own_checks and (
        project.checks or load_user_config().checks or detect_checks(site.store, base, site.source.prefix)
    ):
        message = "`checks` would replace this repository's own. Leave it out, or give the server a --check."
        raise Refusal(403, "setting_refused", message)
    settings = settle(site, base, terms.options)[0]
    if terms.own_timeout and project.timeout and settings.timeout > project.timeout:
        raise Refusal(403, "setting_refused", f"`timeout` may be {project.timeout:,.10g} at most here.")
    return settings


def _pinned(order: NewGate, terms: Terms) -> NewGate:
    if [order.patch, order.patch_base64, order.commits].count(None) != 2:
        raise UsageError("bad_usage", "Name one thing to judge: `patch`, `patch_base64` or `commits`.")
    patch, ends = patch_of(order), split_span(order.commits or "")
    if patch is None and (not ends or order.base):
        raise UsageError("bad_usage", "`commits` is BASE..HEAD, such as main..fix, and goes without `base`.")
    with open_site(terms.repository.directory) as site:
        base, trunk = _vouched(site.source, ends[0] if ends else order.base or "HEAD")
        if ends:
            head = refs.resolve(site.source, ends[1])
            start = site.store.at(fork_point(site.store, base, head))
            options, pins = catch_up(site, start, base, terms.options)[0], {"commits": f"{base}..{head}"}
        else:
            start, options, pins = site.store.at(base), terms.options, {"base": base}
            take_patch(site.store, start, patch or b"")
        standard = _settle(site, site.store.at(trunk), terms)
        if start.commit != trunk and (
            changed := laxer(standard, settle(site, start, options)[0], agent=False)
        ):
            message = (
                f"The base {start.commit[:12]} has other settings ({', '.join(changed)}) than its branch has "
                f"today. Rebase the change on {trunk[:12]}, or merge that in."
            )
            raise Refusal(403, "base_refused", message)
        return order.model_copy(update=pins)


def _vouched(source: Source, ref: str) -> tuple[str, str]:
    """The commit, and the tip of the operator's branch that holds it. Anyone's branch can be fetched."""
    if ref == "HEAD":
        return (head := source.head()), head
    commit = refs.resolve(source, ref)
    for trunk in _TRUNKS:
        if source.git.attempt("merge-base", "--is-ancestor", commit, trunk).exit_code == 0:
            return commit, refs.resolve(source, trunk)
    message = f"The base {ref!r} is not in the history of the checkout's HEAD, its upstream or origin/HEAD."
    raise Refusal(403, "base_refused", message)
