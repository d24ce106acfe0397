"""The tool that starts subagents."""

from typing import ClassVar

from pydantic import Field

from verilane.contracts.roles import Role
from verilane.native.desk import Staff
from verilane.native.extensions.base import Scene
from verilane.native.subagents.plan import MAX_TASKS, refused, waves
from verilane.native.subagents.roles import built_in
from verilane.native.tools.base import Result, Tool, clip
from verilane.native.tools.compound import TEXT, Compound, Entries, list_of
from verilane.native.tools.kit import Kit
from verilane.native.tools.reading import FOOTER
from verilane.policy.permissions import Decision, strictest

_TEXTS = {"type": "array", "items": TEXT}
_PREFACE = "Subagents may be wrong, and have changed nothing. Make any edit that you agree with yourself."


class _Subagents(Compound):
    name, effect = "subagents", "read"
    scene: ClassVar[Scene]
    staff: ClassVar[Staff]
    roles: ClassVar[dict[str, Role]]
    tasks: Entries = Field(min_length=1, max_length=MAX_TASKS)

    def summary(self) -> str:
        return ", ".join(str(task.get("name") or task.get("id") or "?") for task in self.tasks)

    def in_full(self) -> str:
        tasks = (task for wave in waves(self.tasks, self.roles) for task in wave)
        return "\n".join(f"{task.name} ({task.role}): {task.task}" for task in tasks)

    def paths(self) -> list[str]:
        return [path for wave in waves(self.tasks, self.roles) for task in wave for path in task.paths]

    def judge(self, kit: Kit) -> Decision:
        reads = [kit.judge("read", path) for path in self.paths()]
        decision = strictest([Decision(True, "subagents only read"), *reads])
        for path in self.paths() if decision.allowed else ():
            if not kit.tree.status(kit.tree.resolve(path)):
                raise refused(f"{path} does not exist. `paths` takes files and folders, and no globs.")
        return decision

    async def run(self, kit: Kit) -> Result:
        from verilane.native.subagents.crew import Crew  # It needs the loop, which needs this.

        reports = await Crew(self.scene, self.staff, self.roles, kit).work(waves(self.tasks, self.roles))
        # What a short report leaves of its share goes to the longer ones.
        room, shown = kit.limit - FOOTER, dict[str, str]()
        for report in sorted(reports, key=lambda each: len(each.text)):
            heading = f"## {report.task}: {report.state}\n"
            share = room // (len(reports) - len(shown)) - len(heading) - 2
            shown[report.task] = heading + clip(report.text, share)
            room -= len(shown[report.task]) + 2
        text = "\n\n".join([_PREFACE, *(shown[report.task] for report in reports)])
        return Result(text, ok=all(report.state == "done" for report in reports))


def subagents_tool(scene: Scene, staff: Staff) -> type[Tool]:
    roles = built_in() | dict(staff.roles)
    # Not in the tool's description, of which some providers take only 1,024 characters.
    about = "; ".join(
        f"{name}: {scene.desk.secrets.redact(role.description)}" for name, role in roles.items()
    )
    task = {
        "name": TEXT | {"description": "One short word."},
        "role": TEXT | {"enum": list(roles), "description": about},
        "task": TEXT | {"description": "All that it needs to know: it cannot see this conversation."},
        "after": _TEXTS | {"description": "Names of the tasks whose reports it needs."},
        "paths": _TEXTS | {"description": "Only these files and folders. Default: all."},
    }

    class Subagents(_Subagents):
        """Hand questions that take much reading to read-only helpers, and get their reports. Four work at
        once, and their steps count as yours."""

        arguments = {"tasks": list_of(task, "name", "role", "task")}

    Subagents.scene, Subagents.staff, Subagents.roles = scene, staff, roles
    return Subagents
