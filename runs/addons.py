"""The skills and hooks that a run would find in a folder, and the user's trust in them."""

from contextlib import closing
from pathlib import Path

from verilane.contracts.addons import TrustReport
from verilane.contracts.errors import UsageError
from verilane.host.claims import claimed_folder
from verilane.policy.addons import trust
from verilane.policy.addons.addon import Addon
from verilane.policy.addons.gathering import gather
from verilane.runs.shelves import repository_around
from verilane.workspace.source import open_source
from verilane.workspace.store import Store


def survey(directory: Path) -> list[Addon]:
    """From the same snapshot as a run's base, so that the digests are the same."""
    if directory.is_dir() and repository_around(directory) is None:
        return gather(None)
    source = open_source(directory)
    with claimed_folder() as work, closing(Store(source, work / "git")) as store:
        return gather((store, store.snapshot()))


def review(directory: Path) -> TrustReport:
    found = [each for each in survey(directory) if each.needs_trust]
    items = [each.info(files=each.awaits_trust) for each in found]
    return TrustReport(items=items, digest=trust.joint_digest(found))


def grant_trust(directory: Path, digest: str) -> TrustReport:
    chosen = trust.chosen([each for each in survey(directory) if each.needs_trust], digest)
    for addon in chosen:
        trust.grant(addon)
    return TrustReport(items=[each.info().model_copy(update={"state": "active"}) for each in chosen])


def revoke_trust(directory: Path, name: str | None) -> TrustReport:
    found = [each for each in survey(directory) if each.needs_trust]
    named = [each for each in found if name in (each.name, each.place) or (not name and each.in_repository)]
    if name and not named:
        known = ", ".join(each.name for each in found) or "none"
        raise UsageError("unknown_addon", f"Nothing that needs trust is named `{name}`. There are: {known}.")
    revoked = [each for each in named if trust.revoke(each)]
    if not name and repository_around(directory):
        trust.revoke_scope(str(open_source(directory).root))
    return TrustReport(items=[each.info().model_copy(update={"state": "untrusted"}) for each in revoked])
