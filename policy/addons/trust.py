"""Which content the user has trusted: one digest for each folder, kept where no sandbox can see it."""

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from verilane.contracts.addons import Origin
from verilane.contracts.errors import UsageError
from verilane.host.files import entries, read_head
from verilane.host.places import config_dir
from verilane.policy.addons.addon import Addon


def with_trust(addon: Addon) -> Addon:
    """The same, held back unless it needs no trust or has it."""
    if not addon.needs_trust or addon.state == "unused":
        return addon
    trusted = _read(_record(addon)).get("digest")
    if addon.state == "broken":
        # Only a hook that the user once chose may hold up their work.
        return addon if trusted or addon.kind == "skill" else replace(addon, state="unused")
    if trusted == _digest(addon):
        return addon
    return replace(addon, state="changed" if trusted else "untrusted")


def missing_hooks(found: Sequence[Addon], origin: Origin, scope: str) -> list[Addon]:
    """Those that were trusted in `scope`, and are not among `found`."""
    records = (_read(Path(each.path)) for each in entries(_folder(scope)) if not each.name.startswith("."))
    paths = {str(each.get("path")) for each in records if each.get("kind") == "hook"}
    gone = paths - {each.path for each in found if each.kind == "hook"}
    names = {path: path.rpartition("/")[2] for path in sorted(gone)}
    problem = (
        "you trusted it, and it is missing. Start from files that have it, or run `verilane trust revoke {}`"
    )
    return [
        Addon("hook", name, origin, scope, path, "broken", problem.format(name))
        for path, name in names.items()
    ]


def joint_digest(addons: Sequence[Addon]) -> str | None:
    """For all that await trust, so that one word grants what was read and nothing that came later."""
    rows = sorted((each.scope, each.path, _digest(each)) for each in addons if each.awaits_trust)
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest() if rows else None


def chosen(addons: Sequence[Addon], digest: str) -> list[Addon]:
    digest = digest.strip().lower()
    if digest == joint_digest(addons):
        return [each for each in addons if each.awaits_trust]
    if found := [each for each in addons if (each.skill or each.hook) and _digest(each) == digest]:
        return found
    raise UsageError(
        "unknown_digest",
        f"Nothing here has the digest `{digest}`, so nothing was trusted. The content may have changed. "
        "`verilane trust` shows it, with the whole digest.",
    )


def grant(addon: Addon) -> None:
    record = _record(addon)
    record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=record.parent, prefix=".", delete=False) as file:
        json.dump(
            {"kind": addon.kind, "scope": addon.scope, "path": addon.path, "digest": _digest(addon)}, file
        )
    os.replace(file.name, record)


def revoke(addon: Addon) -> bool:
    with suppress(FileNotFoundError):
        _record(addon).unlink()
        return True
    return False


def revoke_scope(scope: str) -> None:
    """Also for folders that are gone, and could come back."""
    for entry in entries(_folder(scope)):
        Path(entry.path).unlink(missing_ok=True)


def _digest(addon: Addon) -> str:
    assert addon.content, "only what was read can be trusted"
    return addon.content.digest


def _read(record: Path) -> dict[str, object]:
    try:
        return dict(json.loads(read_head(record)))
    except (ValueError, TypeError):
        return {}


def _folder(scope: str) -> Path:
    return config_dir() / "trust" / _key(scope)


def _record(addon: Addon) -> Path:
    return _folder(addon.scope) / f"{_key(f'{addon.kind}:{addon.path}')}.json"


def _key(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
