"""Read `-r a,b:MODEL,native:PROVIDER/MODEL`, and refuse a ladder that cannot be climbed."""

from collections.abc import Mapping

from verilane.contracts.config import Options, Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.request import NATIVE, Rung, Task
from verilane.host.places import config_dir
from verilane.policy.settings import load_user_config, passed_variables
from verilane.runs.choice import only_usable
from verilane.runtimes.registry import find_adapter, find_runtime, require


async def choose_rungs(flags: Options, model: str | None, environ: Mapping[str, str]) -> list[Rung]:
    """The flag's ladder, else the configured one, else the only usable runtime."""
    user = load_user_config()
    ladder = flags.runtime or user.runtime or await only_usable(flags, user, environ)
    parts = [[word.strip() for word in each.partition(":")] for each in ladder.split(",")]
    rungs = [Rung(runtime=name, model=own or None) for name, _, own in parts]
    if model:
        # `-r NAME:MODEL` is more exact than -m, but any flag beats the user's file.
        rungs = _given(model, rungs, overrides=not flags.runtime)
    try:
        return [_checked(rung, environ) for rung in rungs]
    except UsageError as error:
        if flags.runtime or model:
            raise
        raise UsageError(error.code, f"{config_dir() / 'config.yaml'}: {error.message}") from None


def _given(model: str, rungs: list[Rung], *, overrides: bool) -> list[Rung]:
    open_ones = [rung for rung in rungs if rung.model is None or (overrides and len(rungs) == 1)]
    if len(open_ones) > 1 and ("/" in model or model.startswith("@")):
        open_ones = [rung for rung in open_ones if rung.runtime == NATIVE] or open_ones
    if len(open_ones) > 1:
        raise UsageError("bad_usage", f"-m could be for any of these runtimes. Write it as -r NAME:{model},…")
    return [rung.model_copy(update={"model": model}) if rung in open_ones else rung for rung in rungs]


def _checked(rung: Rung, environ: Mapping[str, str]) -> Rung:
    if not rung.runtime:
        raise UsageError("bad_usage", "-r has an empty name. A ladder is written as -r codex,claude.")
    if rung.runtime == NATIVE:
        from verilane.native.providers import resolve_model

        return Rung(runtime=NATIVE, model=resolve_model(rung.model, environ))
    runtime = find_runtime(rung.runtime)
    find_adapter(runtime.protocol)
    if rung.model:
        require(runtime, "model_choice")
    return Rung(runtime=runtime.name, model=rung.model)


def with_models_resolved(settings: Settings, environ: Mapping[str, str]) -> Settings:
    """An alias is looked up once, so that a resumed run goes on with the same model."""
    named = {key: name for key in ("fallback_model", "reviewer") if (name := getattr(settings, key))}
    if not named:
        return settings
    from verilane.native.providers import resolve_model

    return settings.model_copy(update={key: resolve_model(name, environ) for key, name in named.items()})


def credentials(
    task: Task, settings: Settings, environ: Mapping[str, str], *, roles: bool = True
) -> dict[str, str]:
    """Every key that the run will use, so that none of them gets into a log or a patch.

    `roles`: whether it has the user's roles. If so, a broken one is refused here.
    """
    found: dict[str, str] = {}
    for rung in task.rungs:
        found |= passed_variables(settings.pass_env, rung.runtime, environ)
    own = [rung.model for rung in task.rungs if rung.runtime == NATIVE]
    if own and roles and not settings.guest:
        from verilane.runs.staffing import user_roles

        own += [role.model for role in user_roles(environ).values()]
    if models := [name for name in (*own, own and settings.fallback_model, settings.reviewer) if name]:
        from verilane.native.providers import model_secrets

        found |= model_secrets(models, environ)
    return found
