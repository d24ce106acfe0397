"""Ask the hooks about a call. They can refuse it, and do nothing else."""

import codecs
import json
import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import anyio

from verilane.contracts.addons import HookAnswer, HookRequest
from verilane.contracts.approvals import Effect, Permission
from verilane.contracts.config import Settings
from verilane.contracts.errors import VerilaneError
from verilane.host import process
from verilane.host.files import remove_tree
from verilane.host.sandbox import Access, Project, Sandbox, open_sandbox
from verilane.policy.addons.addon import Addon
from verilane.policy.addons.content import Content
from verilane.policy.cli_rules import CliRules
from verilane.policy.secrets import Secrets

MAX_OUTPUT = 65_536
_MAX_REASON = 300
_DENIES = 2


class Hooks:
    """They run in a sandbox of their own, which shows nothing that the agent can write."""

    def __init__(
        self,
        hooks: Sequence[Addon],
        runtime: str,
        agents: Sandbox,
        settings: Settings,
        secrets: Secrets,
        agents_folders: Sequence[Path] = (),
    ) -> None:
        """`agents` is the agent's sandbox, and `agents_folders` is where else the agent can write."""
        self._hooks, self._runtime, self._agents = hooks, runtime, agents
        self._settings, self._secrets, self._closed = settings, secrets, agents_folders
        self._folder = agents.scratch / "hooks"
        self._sandbox: Sandbox | None = None
        self._opening = anyio.Lock()
        self._readings: dict[tuple[Path, str], str | None] = {}

    @property
    def guard_reading(self) -> bool:
        return any(_concerns(hook, "read") for hook in self._hooks)

    async def reading_refusal(self, path: str, copy: Sandbox) -> str | None:
        """About a file that another call would show, in the form of the call that reads it. Asked once."""
        if (key := (copy.tree, path)) not in self._readings:
            reading = Permission(tool="read_file", effect="read", summary=path, paths=[path])
            self._readings[key] = await self.refusal(reading, {"path": path, "offset": 1, "limit": 0}, copy)
        return self._readings[key]

    async def refusal(
        self,
        permission: Permission,
        arguments: Mapping[str, object] | None = None,
        copy: Sandbox | None = None,
        unmasked: Collection[str] = (),
    ) -> str | None:
        """`copy` is where the call would run, if not in the agent's own.

        `unmasked` are lines of secrets in `arguments`, which a hook's reason must not give away.
        """
        copy = copy or self._agents
        plain = CliRules((), tree=copy.tree, root=copy.root).plainly(permission)
        request = HookRequest(
            runtime=self._runtime,
            arguments=None if arguments is None else dict(arguments),
            **plain.model_dump(include={"tool", "effect", "summary", "paths"}),
        )
        for hook in self._hooks:
            if _concerns(hook, permission.effect) and (objection := await self._ask(hook, request)):
                for line in unmasked:
                    objection = objection.replace(line, "[redacted]")
                said = " ".join(self._secrets.redact(objection).split())[:_MAX_REASON].rstrip(".")
                return f"the hook `{hook.name}` {said}"
        return None

    async def _ask(self, hook: Addon, request: HookRequest) -> str | None:
        if hook.state != "active" or not (hook.hook and hook.content):
            return f"cannot run: {hook.fault}"
        try:
            sandbox = await self._open()
            # Written for each call, so that even without a sandbox no earlier call has changed it.
            folder = Path(tempfile.mkdtemp(dir=self._folder))
            try:
                _runnable(hook.content).write(folder)
                argv = [
                    "/bin/sh",
                    "-c",
                    'cd "$1" && exec /bin/sh -c "$2"',
                    "sh",
                    str(folder),
                    hook.hook.command,
                ]
                done = await process.run(
                    sandbox.command(argv, access=Access(read=[folder])),
                    stdin=json.dumps(request.model_dump()).encode() + b"\n",
                    timeout=hook.hook.timeout,
                    limit=MAX_OUTPUT,
                    limits=sandbox.limits(self._settings.model_copy(update={"output_limit": MAX_OUTPUT})),
                )
            finally:
                remove_tree(folder)
        except (OSError, VerilaneError) as error:
            return f"could not be started: {error}"
        return _objection(done, hook.hook.timeout)

    async def _open(self) -> Sandbox:
        async with self._opening:
            self._sandbox = self._sandbox or await anyio.to_thread.run_sync(self._new_sandbox)
            return self._sandbox

    def _new_sandbox(self) -> Sandbox:
        agents, project = self._agents, self._agents.project
        closed = [Path(os.path.realpath(each)) for each in (project.source, *self._closed)]
        path = [
            entry
            for entry in agents.environ.get("PATH", os.defpath).split(os.pathsep)
            if not any(Path(os.path.realpath(entry)).is_relative_to(folder) for folder in closed)
        ]
        remove_tree(self._folder)
        (self._folder / "empty").mkdir(parents=True)
        return open_sandbox(
            agents.backend,
            Project(project.source, hide=[*project.hide, *self._closed]),
            tree=self._folder / "empty",
            scratch=self._folder / "s",
            environ={**agents.environ, "PATH": os.pathsep.join(path)},
        )


def _runnable(content: Content) -> Content:
    """To a shell, a CR is part of the line's last word: a pattern there would never match."""
    files = dict(content.files)
    for name, file in files.items():
        data = file.data.removeprefix(codecs.BOM_UTF8)
        if (name.endswith((".sh", ".bash")) or data.startswith(b"#!")) and b"\0" not in data:
            files[name] = file._replace(data=data.replace(b"\r\n", b"\n"))
    return Content(files)


def _concerns(hook: Addon, effect: Effect) -> bool:
    return not (hook.state == "active" and hook.hook) or effect in hook.hook.effects


def _objection(done: process.Completed, timeout: float) -> str | None:
    out, err = (stream.decode("utf-8-sig", "replace").strip() for stream in (done.stdout, done.stderr))
    if done.overrun and done.overrun.resource != "output":
        return f"failed: it {done.overrun.what}"
    if done.overrun or done.truncated:
        return "failed: it printed too much"
    if done.exit_code is None:
        return f"did not answer within {timeout:g} s"
    if done.exit_code == _DENIES:
        return f"refused it: {err or out or 'no reason given'}"
    if done.exit_code:
        last = (err or out).rpartition("\n")[2]
        return f"failed with exit code {done.exit_code}" + (f": {last}" if last else "")
    try:
        answer = HookAnswer.model_validate_json(out or "{}")
    except ValueError:
        return f"printed something that is not an answer: {out}"
    return f"refused it: {answer.reason or 'no reason given'}" if answer.decision == "deny" else None
