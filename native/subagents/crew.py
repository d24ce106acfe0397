"""Run the subagents of one call: each is the ordinary loop, at a desk of its own that can only read."""

from collections.abc import Sequence
from dataclasses import replace

import anyio

from verilane.contracts.agent import Outcome
from verilane.contracts.approvals import Permission
from verilane.contracts.config import Step
from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import Emit, Event, ToolFinished, ToolStarted
from verilane.contracts.roles import Role
from verilane.contracts.verification import Execution
from verilane.host.sandbox import Sandbox
from verilane.native.conversation import Reported
from verilane.native.desk import Desk, Post, Staff
from verilane.native.extensions.addons import Addons
from verilane.native.extensions.base import Extension, Scene
from verilane.native.extensions.compounds import Compounds
from verilane.native.journal import Journal
from verilane.native.masking import mask
from verilane.native.runner import take_turn
from verilane.native.subagents.plan import Assignment
from verilane.native.subagents.purse import Metered, Purse
from verilane.native.tools.base import Tool, clip
from verilane.native.tools.errors import ToolError
from verilane.native.tools.kit import Kit
from verilane.native.tools.reading import FOOTER

_HEADING = 120


class Crew:
    def __init__(self, scene: Scene, staff: Staff, roles: dict[str, Role], kit: Kit) -> None:
        self._scene, self._staff, self._roles, self._kit = scene, staff, roles, kit
        self._purse, self._call_id = Purse(scene), kit.clerk.call_id
        self._reports = scene.journal.conversation.reports

    async def work(self, waves: Sequence[Sequence[Assignment]]) -> list[Reported]:
        """What the journal has a report of is not done again."""
        tasks = [task for wave in waves for task in wave]
        patch = await anyio.to_thread.run_sync(self._scene.desk.patch)
        room = max((self._kit.limit - FOOTER) // len(tasks) - _HEADING, _HEADING)
        for wave in waves:
            async with anyio.create_task_group() as group:
                for task in (task for task in wave if task.name not in self._reports):
                    group.start_soon(self._carry_out, task, patch, room)
        return [self._reports[task.name] for task in tasks]

    async def _carry_out(self, task: Assignment, patch: bytes, room: int) -> None:
        desk, clerk = self._scene.desk, self._kit.clerk
        call_id, summary = f"{self._call_id}.{task.name}", f"{task.name} ({task.role}): {task.task}"
        desk.emit(
            ToolStarted(call_id=call_id, tool="subagent", summary=clerk.shown(summary), part_of=self._call_id)
        )
        try:
            report = await self._report(task, call_id, patch, room)
        except anyio.get_cancelled_exc_class():
            clerk.report(call_id, False, "Stopped.")
            raise
        text = clip(mask(report.text, desk.secrets)[0], self._kit.limit)
        self._scene.journal.add(report.model_copy(update={"text": text}))
        clerk.report(call_id, report.state == "done", text)

    async def _report(self, task: Assignment, call_id: str, patch: bytes, room: int) -> Reported:
        if lacking := [name for name in task.after if self._reports[name].state != "done"]:
            return Reported(task=task.name, state="skipped", text=f"It needed {', '.join(lacking)}.")
        if ending := self._purse.empty():
            return Reported(task=task.name, state="failed", text=f"{ending.failure}: {ending.message}")
        try:
            outcome = await self._converse(task, call_id, patch, room)
        except (ToolError, OSError, VerilaneError) as error:
            return Reported(task=task.name, state="failed", text=str(error))
        if outcome.failure or not outcome.message:
            text = f"{outcome.failure}: {outcome.message}" if outcome.failure else "It gave no report."
            return Reported(task=task.name, state="failed", text=text)
        return Reported(task=task.name, state="done", text=outcome.message)

    async def _converse(self, task: Assignment, call_id: str, patch: bytes, room: int) -> Outcome:
        scene, role = self._scene, self._roles[task.role]
        emit = _in_the_name_of(task.name, call_id, scene.desk.emit)
        post = Post(role.instructions or role.description, [*map(self._kit.tree.resolve, task.paths)], room)
        async with (
            self._staff.model(role.model or scene.model.name, emit) as model,
            self._staff.copy(patch) as sandbox,
        ):
            desk = _desk(scene.desk, sandbox, patch, emit, post, role)
            journal = Journal(desk.journal, desk.secrets)
            own = replace(
                scene,
                desk=desk,
                model=Metered(model, self._purse),
                journal=journal,
            )
            # Hooks are asked from its own desk, so that they get paths as they lead in its own copy.
            others = [each for each in self._kit.clerk.extensions if not isinstance(each, Addons)]
            extensions = [Addons(desk), _Vetoes(others), Compounds(own)]
            return await take_turn(own, extensions, self._prompt(task, model.context_tokens), 0)

    def _prompt(self, task: Assignment, context_tokens: int | None) -> str:
        names = list(dict.fromkeys(task.after))
        # In characters, so about a third of the context.
        share = (context_tokens or 100_000) // max(len(names), 1)
        given = [f"# Report of `{name}`\n{clip(self._reports[name].text, share)}" for name in names]
        return "\n\n".join([task.task, *given])


class _Vetoes(Extension):
    """All that a subagent gets of the parent's extensions."""

    def __init__(self, extensions: Sequence[Extension]) -> None:
        self._extensions = extensions

    async def refusal(self, tool: Tool, permission: Permission) -> str | None:
        for extension in self._extensions:
            if reason := await extension.refusal(tool, permission):
                return reason
        return None


def _desk(parent: Desk, sandbox: Sandbox, patch: bytes, emit: Emit, post: Post, role: Role) -> Desk:
    """Built afresh, so that nothing else that the parent is lent reaches a subagent."""

    async def no_check(step: Step) -> Execution:
        raise ToolError("A subagent runs nothing.")

    return Desk(
        sandbox=sandbox,
        settings=parent.settings.model_copy(update={"max_steps": role.max_steps}),
        directory=parent.directory,
        guides=parent.guides,
        secrets=parent.secrets,
        emit=emit,
        run_check=no_check,
        patch=lambda: patch,
        journal=sandbox.scratch / "journal",
        hooks=parent.hooks,
        post=post,
    )


def _in_the_name_of(name: str, call_id: str, emit: Emit) -> Emit:
    """Models number their calls alike, so ids are made unique. Streamed text is the parent's alone."""

    def signed(event: Event) -> None:
        if "subagent" not in type(event).model_fields:
            return
        changes = {"subagent": name}
        if isinstance(event, ToolStarted | ToolFinished):
            changes["call_id"] = f"{call_id}.{event.call_id}"
        if isinstance(event, ToolStarted):
            changes["part_of"] = f"{call_id}.{event.part_of}" if event.part_of else call_id
        emit(event.model_copy(update=changes))

    return signed
