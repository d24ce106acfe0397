"""The keys of those who have worked on a patch, which may still lie in it when another goes on."""

from collections.abc import Mapping, Sequence

from verilane.contracts.events import Event, ModelAnswered
from verilane.contracts.request import NATIVE, KeyHolders, Request


def key_holders(request: Request, events: Sequence[Event]) -> KeyHolders:
    """From the run's own record, so that nothing in today's config.yaml can hide one."""
    assert request.task, "the run had an agent"
    turn, settings = request.turn, request.settings
    before = turn.key_holders if turn else KeyHolders()
    agents = {(rung.runtime, rung.model) for rung in request.task.rungs}
    agents |= {
        (name, model) for name, _, model in (e.agent.partition(":") for e in (turn.before if turn else ()))
    }
    models = {model for runtime, model in agents if runtime == NATIVE}
    if models:
        models |= {
            settings.fallback_model,
            *(each.model for each in events if isinstance(each, ModelAnswered)),
        }
    targets = {"", *(runtime for runtime, _ in agents)}
    passed = (name for target, _, name in (e.rpartition(":") for e in settings.pass_env) if target in targets)
    return KeyHolders(
        models=sorted(filter(None, {*before.models, *models, settings.reviewer})),
        variables=sorted({*before.variables, *passed}),
    )


def earlier_keys(holders: KeyHolders, environ: Mapping[str, str]) -> dict[str, str]:
    """As far as this shell has them. One that it lacks costs none of the others."""
    keys = {name: environ[name] for name in holders.variables if name in environ}
    if holders.models:
        from verilane.native.providers import model_secrets

        keys |= model_secrets(holders.models, environ)
    return keys
