"""A run for somebody else never gets the user's subscription, to spend or to read."""

import os
from collections.abc import Mapping, Sequence

from verilane.contracts.matrix import Runtime
from verilane.contracts.sandbox import SandboxChoice
from verilane.policy.settings import passed_variables
from verilane.runtimes.installed import configured_payer
from verilane.runtimes.state import state_folders
from verilane.runtimes.survey import survey

_EMPTY_BYTES = len("{}\r\n")


async def why_not_for_guests(
    runtime: Runtime, sandbox: SandboxChoice, pass_env: Sequence[str], environ: Mapping[str, str]
) -> str | None:
    """None only if the CLI is known to pay by an API key, and to hold no other login.

    A key that outranks a login is not enough: the agent can read its CLI's state folder.
    """
    given = passed_variables(pass_env, runtime.name, environ)
    passed = {payer for name, payer in runtime.billing_variables.items() if given.get(name)}
    (status,) = await survey([runtime], environ, sandbox=sandbox)
    payers = {*passed, status.login.payer, configured_payer(runtime, environ)}
    if "subscription" in payers:
        return f"{runtime.name} is logged in to a personal subscription."
    if status.login.payer == "api_key":
        return None
    files = [folder / name for folder in state_folders(runtime, environ) for name in runtime.login.files]
    stored = any(os.path.isfile(file) and os.path.getsize(file) > _EMPTY_BYTES for file in files)
    if stored or not files or status.login.state == "stored":
        return f"{runtime.name} may hold a login, and who pays for that is unknown."
    if not passed:
        keys = (name for name, payer in runtime.billing_variables.items() if payer == "api_key")
        advice = "".join(f" Give it a key, as with --pass-env {name}." for name in list(keys)[:1])
        return f"Who would pay for {runtime.name} is unknown.{advice}"
    return None
