"""Put one runtime through the scenario of each capability that it claims."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

from verilane.contracts.errors import VerilaneError
from verilane.contracts.health import Proof, RuntimeProbe
from verilane.contracts.matrix import Capability, Runtime
from verilane.contracts.verdicts import Failure
from verilane.host.backends import Backend
from verilane.host.claims import claimed_folder
from verilane.runtimes.installed import locate
from verilane.runtimes.probe.rig import Rig
from verilane.runtimes.probe.scenarios import BrokenError, Scenarios, UntriedError
from verilane.runtimes.probe.seal import backend_for
from verilane.runtimes.survey import is_tested

_Claim = Capability | Literal["edit"]


async def probe(
    runtime: Runtime, backend: Backend, environ: Mapping[str, str], harmless_events: Sequence[str] = ()
) -> RuntimeProbe:
    """`backend` must be a real sandbox: it is what keeps the CLI from the user's login."""
    if backend.report.backend == "none":
        raise ValueError("a probe needs a sandbox")
    claims: list[_Claim] = ["edit"]
    claims += [name for name in get_args(Capability) if getattr(runtime.capabilities, name) == "yes"]
    if locate(runtime, environ) is None:
        remedy = f"Install it with `{runtime.install}`." if runtime.install else "Install it."
        return _not_driven(runtime, f"`{runtime.executable}` is not on PATH.", remedy)
    if runtime.scripted is None:
        cause = "Verilane does not know how to point it at the scripted model."
        return _not_driven(runtime, cause, f"Try it on a small task: `verilane run TASK -r {runtime.name}`.")
    started = time.monotonic()
    # CLIs treat /tmp apart: they keep no helpers in a home there, and their sandboxes leave it open.
    parent = "/var/tmp" if os.access("/var/tmp", os.W_OK | os.X_OK) else None
    with claimed_folder("verilane-probe-", parent) as folder:
        backend, offline = await backend_for(runtime, backend, folder)
        rig = Rig(runtime, backend, folder, environ, offline=offline, harmless_events=harmless_events)
        scenarios = Scenarios(rig)
        proofs = [await _prove(scenarios, "edit")]
        for claim in claims[1:]:
            skipped = Proof(capability=claim, status="untried", detail="It needs `edit`.")
            proofs.append(await _prove(scenarios, claim) if proofs[0].status == "proven" else skipped)
    version = scenarios.first.outcome.version
    broken = any(proof.status == "broken" for proof in proofs)
    return RuntimeProbe(
        runtime=runtime.name,
        version=version,
        tested=is_tested(runtime, version),
        sandbox=backend.report.backend,
        offline=offline,
        proofs=proofs,
        remedy=_remedy(runtime, version, scenarios.first.outcome.failure) if broken else None,
        seconds=round(time.monotonic() - started, 3),
    )


async def _prove(scenarios: Scenarios, claim: _Claim) -> Proof:
    if not hasattr(scenarios, claim):
        return Proof(capability=claim, status="untried", detail="There is no scenario for it.")
    try:
        return Proof(capability=claim, status="proven", detail=await getattr(scenarios, claim)())
    except (BrokenError, VerilaneError) as error:
        return Proof(capability=claim, status="broken", detail=" ".join(str(error).split()))
    except UntriedError as error:
        return Proof(capability=claim, status="untried", detail=str(error))


def _not_driven(runtime: Runtime, cause: str, remedy: str) -> RuntimeProbe:
    proof = Proof(capability="edit", status="untried", detail=cause)
    return RuntimeProbe(runtime=runtime.name, proofs=[proof], remedy=remedy)


def _remedy(runtime: Runtime, version: str | None, failure: Failure | None) -> str:
    if failure is Failure.NOT_INSTALLED:
        return f"See that `{runtime.executable}` starts by itself, and that what it needs is on PATH."
    if is_tested(runtime, version) is False:
        return f"Use a tested version ({', '.join(runtime.tested_versions)}), or update Verilane."
    return "Reinstall it, and try another --sandbox. If it stays broken, report this output."
