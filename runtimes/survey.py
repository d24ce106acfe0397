"""Which runtimes are installed, at what version and with what login, asked as a run would start them."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import anyio
from pydantic import ValidationError

from verilane.contracts.base import Record, Text
from verilane.contracts.errors import SandboxUnavailableError, VerilaneError
from verilane.contracts.health import LoginStatus, RuntimeStatus
from verilane.contracts.matrix import Payer, Runtime
from verilane.contracts.sandbox import SandboxChoice
from verilane.host.backends import select_backend
from verilane.host.claims import claimed_folder
from verilane.host.process import Completed, run
from verilane.host.sandbox import Project, Sandbox, open_sandbox
from verilane.runtimes._cache import recall, remember
from verilane.runtimes.installed import cli_variables, locate, users_variables, version_in
from verilane.runtimes.registry import find_adapter, load_matrix, with_events
from verilane.runtimes.state import agent_access, sets_any

_PATIENCE_SECONDS = 45
_DOUBT_SECONDS = 900


class _Answers(Record):
    """What a binary said, as it is cached. Its own words about a login can hold part of a key."""

    version: Text | None = None
    problem: Text | None = None
    login: Literal["stored", "missing", "unknown"] = "unknown"
    payer: Payer | None = None
    expires: float | None = None
    """Set for an answer that can go stale with no file to show it."""


async def survey(
    runtimes: Sequence[Runtime],
    environ: Mapping[str, str],
    *,
    sandbox: SandboxChoice = "auto",
    pass_env: Sequence[str] = (),
    fresh: bool = False,
) -> list[RuntimeStatus]:
    """All binaries are asked at once, and each only when it or its login has changed, or for `fresh`."""
    paths = {runtime.name: locate(runtime, environ) for runtime in runtimes}
    keys = {each.name: _key(each, path, environ) for each in runtimes if (path := paths[each.name])}
    answers = {key: found for key in keys.values() if not fresh and (found := _recalled(key))}
    unasked = {key: each for each in runtimes if (key := keys.get(each.name)) and key not in answers}

    async def ask(key: bytes, runtime: Runtime, path: Path, room: Sandbox) -> None:
        answers[key] = found = await _interview(runtime, path, room, environ)
        # What keeps a program from starting is usually mended elsewhere, so that is never cached.
        remember(_key(runtime, path, environ), "" if found.problem else found.model_dump_json())

    if unasked:
        with claimed_folder() as folder:
            room = await _empty_room(folder, sandbox, environ)
            async with anyio.create_task_group() as group:
                for key, runtime in unasked.items():
                    if path := paths[runtime.name]:
                        group.start_soon(ask, key, runtime, path, room)
    return [
        _status(each, paths[each.name], answers.get(keys.get(each.name, b"")), environ, pass_env)
        for each in runtimes
    ]


def forget(runtime: Runtime, environ: Mapping[str, str]) -> None:
    """For a change that no file shows, such as a login in the system's keychain."""
    if path := locate(runtime, environ):
        remember(_key(runtime, path, environ), "")


def variant_of(runtime: Runtime) -> str | None:
    """The matrix's first runtime with the same executable, unless that is this one."""
    listed = load_matrix().runtimes
    if runtime not in listed:  # Two of the user's own may share `npx` and nothing else.
        return None
    first = next(other for other in listed if other.executable == runtime.executable)
    return None if first.name == runtime.name else first.name


def is_tested(runtime: Runtime, version: str | None) -> bool | None:
    return version in runtime.tested_versions if runtime.tested_versions else None


def _key(runtime: Runtime, path: Path, environ: Mapping[str, str]) -> bytes:
    """Everything that the answers depend on. Variants that ask the same questions share it."""
    login = runtime.login.model_dump(exclude={"advice", "args"})
    files, folders = [path], list[Path]()
    with contextlib.suppress(VerilaneError):
        folders += agent_access(runtime, path, environ).write
        files += [folder / name for folder in folders for name in runtime.login.files]
    stamps = [_stamp(file) for file in files]
    return repr((stamps, folders, runtime.version_args, login, users_variables(runtime, environ))).encode()


def _stamp(path: Path) -> tuple[object, ...]:
    try:
        info = path.stat()
    except OSError:
        return (path,)
    return os.path.realpath(path), info.st_ino, info.st_size, info.st_ctime_ns


def _recalled(key: bytes) -> _Answers | None:
    with contextlib.suppress(ValidationError):
        answers = _Answers.model_validate_json(recall(key) or "")
        if answers.expires is None or time.time() < answers.expires:
            return answers
    return None


async def _empty_room(folder: Path, choice: SandboxChoice, environ: Mapping[str, str]) -> Sandbox:
    """No repository is in sight, since some CLIs run a folder's settings even to report their login."""
    try:
        backend = await select_backend(choice)
    except SandboxUnavailableError:
        backend = await select_backend("none")  # No model speaks here, and the CLI itself is trusted.
    for name in ("project", "tree"):
        (folder / name).mkdir()
    project = Project(folder / "project")
    return open_sandbox(backend, project, tree=folder / "tree", scratch=folder / "scratch", environ=environ)


async def _interview(runtime: Runtime, path: Path, room: Sandbox, environ: Mapping[str, str]) -> _Answers:
    try:
        access = replace(agent_access(runtime, path, environ), network=False)
    except VerilaneError as error:
        return _Answers(problem=error.message)
    env = cli_variables(runtime, room, environ)

    async def question(args: Sequence[str]) -> Completed:
        command = room.command([str(path), *args], access=access, env=env)
        return await run(command, timeout=_PATIENCE_SECONDS, limit=10_000)

    version, soon = None, time.time() + _DOUBT_SECONDS
    # One after the other: on its first start, a CLI may set up its state folder.
    if runtime.version_args:
        done = await question(runtime.version_args)
        if done.timed_out:
            return _Answers(expires=soon)
        if done.exit_code:
            said = " ".join((done.stderr or done.stdout).decode(errors="replace").split())
            words = f": {said[:400].rstrip('.')}" if said else ""
            asked = " ".join([runtime.executable, *runtime.version_args])
            return _Answers(problem=f"`{asked}` exits with code {done.exit_code}{words}.")
        version = version_in(done)
    login = runtime.login
    if not login.status_args:
        return _Answers(version=version)
    done = await question(login.status_args)
    said = (done.stdout + done.stderr).decode(errors="replace")
    if any(text in said for text in login.status_denies):
        return _Answers(version=version, login="missing", expires=soon)
    if done.exit_code != 0:
        return _Answers(version=version, expires=soon)
    payer = next((payer for payer, text in login.status_says.items() if text in said), None)
    return _Answers(version=version, login="stored", payer=payer)


def _status(
    runtime: Runtime,
    path: Path | None,
    answers: _Answers | None,
    environ: Mapping[str, str],
    pass_env: Sequence[str],
) -> RuntimeStatus:
    problem = (answers.problem or _lacking_adapter(runtime)) if answers else None
    return RuntimeStatus(
        name=runtime.name,
        title=runtime.title,
        protocol=runtime.protocol,
        executable=runtime.executable,
        variant_of=variant_of(runtime),
        installed=path is not None,
        path=str(path) if path else None,
        usable=path is not None and problem is None,
        problem=problem,
        install=runtime.install,
        version=answers.version if answers else None,
        tested=is_tested(runtime, answers.version) if answers else None,
        tested_versions=runtime.tested_versions,
        login=_login(runtime, answers, environ, pass_env) if answers and not problem else LoginStatus(),
        capabilities=dict(runtime.capabilities),
    )


def _lacking_adapter(runtime: Runtime) -> str | None:
    """Only a runtime of the user's own can lack one, and loading the others would slow a warm call."""
    if runtime not in load_matrix().runtimes:
        try:
            with_events(runtime, find_adapter(runtime.protocol))
        except VerilaneError as error:
            return error.message
    return None


def _login(
    runtime: Runtime, answers: _Answers, environ: Mapping[str, str], pass_env: Sequence[str]
) -> LoginStatus:
    keys = [name for name in runtime.billing_variables if environ.get(name)]
    for name in keys:
        if name in pass_env or f"{runtime.name}:{name}" in pass_env:
            advice = f"`pass_env` gives it {name}, which outranks a stored login."
            return LoginStatus(state="passed", payer=runtime.billing_variables[name], advice=advice)
    if sets_any(runtime, runtime.login.unused_with, environ):
        return LoginStatus(advice="Its settings may choose another provider, which it does not report on.")
    if answers.login == "stored":
        return LoginStatus(state="stored", payer=answers.payer)
    advice = runtime.login.advice
    if runtime.login.args is not None:
        advice = f"To log in, run `verilane login {runtime.name}`."
    if keys:
        advice += f" To pay with {keys[0]} instead, add `--pass-env {keys[0]}`."
    return LoginStatus(state=answers.login, advice=advice)
