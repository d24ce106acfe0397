"""One turn of an external CLI, inside the sandbox."""

import os
import socket
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import anyio

from verilane.contracts.agent import Outcome
from verilane.contracts.errors import first_error
from verilane.contracts.events import AgentNotice, AgentStarted, ApprovalDecided, Emit, Event
from verilane.contracts.matrix import Payer, Runtime
from verilane.contracts.verdicts import Failure
from verilane.host.process import Command, run, spawn
from verilane.host.sandbox import Sandbox
from verilane.runtimes.adapter import FILES, PORT, Adapter, Context, Json, Launch, Turn
from verilane.runtimes.conversation import hold_conversation
from verilane.runtimes.failures import explain
from verilane.runtimes.hiding import folders_with, hidden_settings
from verilane.runtimes.installed import ask_payer, cli_variables, configured_payer, detect_version, locate
from verilane.runtimes.registry import find_adapter, require, with_events
from verilane.runtimes.retry_log import RetryWatch
from verilane.runtimes.state import agent_access, watch_settings
from verilane.runtimes.transport import LiveTransport, Tape
from verilane.workspace.names import some

__all__ = ["Turn", "locate", "run_turn", "watch_settings"]


async def run_turn(
    runtime: Runtime,
    turn: Turn,
    sandbox: Sandbox,
    *,
    emit: Emit,
    log_dir: Path,
    environ: Mapping[str, str] | None = None,
    tape: Tape | None = None,
) -> Outcome:
    """Failures are values; asking for a capability that the runtime lacks is a UsageError.

    On return, and when a cancellation passes through, every process is dead and the repository's hidden
    settings are back. Raw output is appended to `stdout.log` and `stderr.log` in `log_dir`.
    """
    environ = os.environ if environ is None else environ
    if turn.model:
        require(runtime, "model_choice")
    if turn.resume:
        require(runtime, "follow_up")
    if turn.approve:
        require(runtime, "approvals")
        runtime = runtime.asking()
    executable = locate(runtime, environ)
    if executable is None:
        message = explain(runtime, Failure.NOT_INSTALLED, f"`{runtime.executable}` is not on PATH")
        return Outcome(failure=Failure.NOT_INSTALLED, message=message)
    adapter = find_adapter(runtime.protocol)
    log_dir.mkdir(parents=True, exist_ok=True)
    cli = _Cli(with_events(runtime, adapter), executable, turn, sandbox, environ)
    tree, names = sandbox.tree, [*runtime.repository_settings, *turn.hide]
    folders = await anyio.to_thread.run_sync(folders_with, tree, names, sandbox.project.environments)
    shown = set(turn.show) - set(runtime.repository_settings)
    with (
        watch_settings(runtime, environ) as changed,
        hidden_settings(tree, names, turn.cwd, sandbox.scratch, elsewhere=folders, but=shown) as hidden,
        ExitStack() as starting,
    ):
        if hidden:
            emit(AgentNotice(text=f"Hidden from {runtime.name}, which would execute it: {some(hidden, 10)}"))
            await _keep_out_of_status(sandbox, hidden)
        starting.enter_context(
            hidden_settings(sandbox.tree, runtime.startup_settings, turn.cwd, sandbox.scratch)
        )

        def observe(event: Event) -> None:
            if isinstance(event, AgentStarted):
                starting.close()
            elif isinstance(event, ApprovalDecided) and tape and turn.approve:
                tape({"allowed": event.allowed})
            emit(event)

        outcome = await cli.take_turn(adapter, observe, log_dir, tape)
    return Outcome.model_validate({**dict(outcome), "settings_changed": changed})


async def _keep_out_of_status(sandbox: Sandbox, hidden: Sequence[str]) -> None:
    """An agent that sees files deleted may restore them. The copy's git is hostile, so it is confined."""
    script = 'git --literal-pathspecs ls-files -z -- "$@" | git update-index --skip-worktree -z --stdin'
    await run(sandbox.command(["/bin/sh", "-c", script, "sh", *hidden]), timeout=30)


def _free_port() -> str:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])


class _Cli:
    def __init__(
        self, runtime: Runtime, executable: Path, turn: Turn, sandbox: Sandbox, environ: Mapping[str, str]
    ) -> None:
        self.runtime, self.executable, self.turn = runtime, executable, turn
        self.sandbox, self.environ = sandbox, environ
        self.access = agent_access(runtime, executable, environ)
        self.passed = {name: environ[name] for name in turn.pass_env if name in environ}
        self.confined = sandbox.backend.report.backend != "none"
        self.env = cli_variables(runtime, sandbox, environ)

    def question(self, args: Sequence[str]) -> Command:
        """A command that only reports something. It gets no key and no network."""
        access = replace(self.access, network=False)
        return self.sandbox.command([str(self.executable), *args], access=access, env=self.env)

    async def take_turn(self, adapter: Adapter, emit: Emit, log_dir: Path, tape: Tape | None) -> Outcome:
        runtime = self.runtime
        version = await detect_version(runtime, self.executable, self.question)
        if runtime.tested_versions and version not in runtime.tested_versions:
            which, tested = version or "(version unknown)", ", ".join(runtime.tested_versions)
            emit(
                AgentNotice(
                    text=f"{runtime.name} {which} is untested (tested: {tested}). The same checks apply."
                )
            )
        context = Context(
            runtime, self.turn, str(self.sandbox.root / self.turn.cwd), self.confined, version, self.passed
        )
        outcome = await self._converse(adapter, context, emit, log_dir, tape)
        if (payer := await self._payer(outcome)) is None:
            return outcome
        paid = {"billing": payer}
        usages = {
            name: getattr(outcome, name).model_copy(update=paid) for name in ("usage", "conversation_usage")
        }
        return outcome.model_copy(update=usages)

    async def _payer(self, outcome: Outcome) -> Payer | None:
        """Who paid, where more is known than the stream said."""
        runtime = self.runtime
        keys = (payer for name, payer in runtime.billing_variables.items() if self.passed.get(name))
        passed = configured_payer(runtime, self.environ) or next(keys, None)
        # A CLI with a login for each provider prefers that login to a key.
        if passed and not runtime.login.payer_args:
            return passed
        if outcome.usage.billing == "unknown" and outcome.usage.output_tokens and outcome.version:
            return await ask_payer(runtime, self.question, self.environ, outcome.model) or passed
        return passed

    def _command(self, launch: Launch) -> Command:
        access, folder = self.access, ""
        if launch.files:
            folder = tempfile.mkdtemp(prefix="adapter-", dir=self.sandbox.scratch)
            access = replace(access, read=[*access.read, Path(folder)])
            for name, text in launch.files.items():
                Path(folder, name).write_text(text, "utf-8")
        args = [word.replace(FILES, folder) for word in launch.args]
        args = [word.replace(PORT, _free_port()) if PORT in word else word for word in args]
        own = {name: value.replace(FILES, folder) for name, value in launch.env.items()}
        argv = [str(self.executable), *self.runtime.args, *args]
        return self.sandbox.command(
            argv, cwd=self.turn.cwd, access=access, env={**self.env, **self.passed, **own}
        )

    async def _converse(
        self, adapter: Adapter, context: Context, emit: Emit, log_dir: Path, tape: Tape | None
    ) -> Outcome:
        launch = adapter.launch(context)
        if tape:
            asked: Json = {"prompt": self.turn.prompt, "model": self.turn.model, "asks": context.asks}
            asked["passed"] = list(self.passed)
            tape({"turn": {**asked, "directory": context.directory, "version": context.version}})
            tape({"args": list(launch.args)})
        command = self._command(launch)
        withheld = [
            name
            for name in self.runtime.billing_variables
            if self.environ.get(name) and name not in self.passed
        ]
        try:
            async with spawn(command) as process, anyio.create_task_group() as tasks:
                transport = LiveTransport(process, tasks, log_dir, self.passed, tape)

                def observe(event: Event) -> None:
                    if isinstance(event, AgentStarted) and (log := self.runtime.retry_log):
                        folder, name = self.access.write[0], event.conversation_id or ""
                        transport.retries = RetryWatch(log, folder, name, lambda: process.stderr)
                    emit(event)

                try:
                    outcome = await hold_conversation(
                        adapter, context, transport, observe, withheld, exits=launch.exits
                    )
                finally:
                    await transport.close()
                    tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            # Callers handle what `emit` raises, such as a full disk, by its own type.
            raise first_error(group) from None
        return outcome
