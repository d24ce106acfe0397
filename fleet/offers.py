"""What a worker offers, checked against what its machine has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from verilane.contracts.errors import UsageError
from verilane.contracts.request import NATIVE
from verilane.fleet.house import HouseRules
from verilane.policy.settings import passed_variables

_MOST_QUEUES = 128


@dataclass(frozen=True)
class Offer:
    name: str
    """A CLI's, or `native:PROVIDER`."""
    cap: int
    detail: str


async def offers(
    entries: Sequence[str], jobs: int, shared: Collection[str], house: HouseRules, environ: Mapping[str, str]
) -> list[Offer]:
    """`entries` are NAME[=CAP]. `shared` names the CLIs whose login may pay for other people's jobs."""
    found: dict[str, Offer] = {}
    for entry in (part.strip() for each in entries for part in each.split(",")):
        name, equals, cap = entry.partition("=")
        if equals and not (cap.isascii() and cap.isdigit() and len(cap) < 7 and int(cap)):
            raise UsageError("bad_usage", f"Bad --offer {entry}: a cap is a number of jobs, from 1.")
        if name.partition(":")[0] == NATIVE:
            name, detail = _provider(name.partition(":")[2], environ)
        else:
            detail = await _cli(name, environ, name in shared, house)
        found[name] = Offer(name, min(int(cap or jobs), jobs), detail)
    if stray := [name for name in shared if name not in found]:
        raise UsageError("bad_usage", f"--share-login names {stray[0]}, which no --offer does.")
    return list(found.values())


def needs_met(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Each set of runtimes that a job may need, from a gate's empty one. Every set costs a long poll."""
    sets: list[tuple[str, ...]] = []
    for size in range(len(names) + 1):
        more = list(combinations(names, size))
        if size > 1 and len(sets) + len(more) > _MOST_QUEUES:
            break
        sets += more
    return sets


def _provider(provider: str, environ: Mapping[str, str]) -> tuple[str, str]:
    from verilane.native.providers import why_unusable
    from verilane.native.providers.names import split_name
    from verilane.native.providers.vendors import SCRIPTED

    if not provider or "/" in provider:
        raise UsageError("bad_usage", "A native offer names a provider and no model: --offer native:openai.")
    if provider == SCRIPTED:
        return f"{NATIVE}:{SCRIPTED}", "no model is called"
    vendor, _ = split_name(f"{provider}/any")
    if problem := why_unusable(f"{vendor.name}/any", environ):
        raise UsageError("no_runtime", f"This worker cannot offer native:{provider}. {problem}")
    return f"{NATIVE}:{vendor.name}", "on this machine's key" if vendor.needs_key else "needs no key"


async def _cli(name: str, environ: Mapping[str, str], shared: bool, house: HouseRules) -> str:
    from verilane.runtimes.registry import find_runtime
    from verilane.runtimes.survey import survey

    runtime = find_runtime(name)
    # Afresh, since who pays must not come from a cache. With no key, since a job need not ask for one.
    [status] = await survey([runtime], environ, sandbox=house.sandbox, fresh=True)
    if not status.usable:
        problem = status.problem or f"`{status.executable}` is not on PATH."
        raise UsageError("no_runtime", f"This worker cannot offer {name}: {problem}")
    passed = passed_variables(house.pass_env, name, environ)
    payers: dict[str, str | None] = {
        key: who for key, who in runtime.billing_variables.items() if key in passed
    }
    if status.login.state != "missing":
        payers["its login"] = status.login.payer
    if not (payers or passed):
        raise UsageError(
            "no_runtime", f"This worker cannot offer {name}, which has no login. {status.login.advice}"
        )
    for what, payer in payers.items():
        if payer != "api_key" and not shared:
            how = "is" if payer else "may be"
            raise UsageError(
                "personal_login",
                f"{name} would run on {what}, which {how} a personal subscription, for anyone who can "
                f"send a job. If every job is your own, or it is no subscription, add --share-login {name}.",
            )
    return ", ".join(filter(None, [status.version, f"on {' or '.join(payers or passed)}"]))
