"""Tools that start processes, and the one that ends the work."""

import shutil

from pydantic import Field

from verilane.contracts.config import Step
from verilane.contracts.verification import Execution
from verilane.host import process
from verilane.native.tools.base import Result, Tool, clip
from verilane.native.tools.errors import ToolError
from verilane.native.tools.kit import Kit
from verilane.policy.permissions import Decision, strictest


def _ending(done: Execution | process.Completed) -> str:
    if done.overrun:
        return f"{done.overrun.what}, and was stopped"
    return "ran out of time" if done.exit_code is None else f"exit code {done.exit_code}"


class RunCheck(Tool):
    """Run the checks that must pass, on the files as they are now."""

    name = "run_check"
    command: str = Field("", description="One of the declared checks. Default: all of them.")

    def summary(self) -> str:
        return self.command or "all checks"

    def judge(self, kit: Kit) -> Decision:
        if not (steps := self._steps(kit)):
            declared = ", ".join(f"`{step.command}`" for step in kit.desk.settings.checks) or "none"
            return Decision(False, f"only declared checks can be run ({declared}); no argument runs them all")
        return strictest(kit.permissions.check(step.command) for step in steps)

    async def run(self, kit: Kit) -> Result:
        steps, reports, passed = self._steps(kit), [], True
        for step in steps:
            execution = await kit.desk.run_check(step)
            passed &= execution.passed
            verdict = "passed" if execution.passed else f"failed ({_ending(execution)})"
            room = min(kit.limit // len(steps) - 200, 600 if execution.passed else kit.limit)
            tail = clip(kit.desk.secrets.redact(execution.tail), max(room, 200))
            reports.append(f"`{step.command}` {verdict}.\n{tail}".strip())
        return Result("\n\n".join(reports), ok=passed)

    def _steps(self, kit: Kit) -> list[Step]:
        return [
            step for step in kit.desk.settings.checks if self.command.strip() in ("", step.command.strip())
        ]


class RunCommand(Tool):
    """Run a shell line in the repository's root, without network or input. Nothing stays running after it."""

    name = "run_command"
    instead = "Use the file tools, and run_check for the declared checks."
    lacks = ("cwd", "workdir", "directory", "dir_path")
    command: str
    timeout: float = Field(300, gt=0, description="In seconds.")

    def summary(self) -> str:
        return self.command

    def judge(self, kit: Kit) -> Decision:
        if not self.command.strip():
            raise ToolError(f"`command` is empty. {self.usage()}")
        return kit.permissions.command(self.command, kit.locate)

    async def run(self, kit: Kit) -> Result:
        shell = shutil.which("bash", path="/usr/bin:/bin") or "/bin/sh"
        command = kit.desk.sandbox.command([shell, "-c", "--", self.command])
        limits = kit.desk.sandbox.limits(kit.desk.settings)
        done = await process.run(command, timeout=self.timeout, merge_stderr=True, limits=limits)
        output = (done.stdout + done.stderr).decode("utf-8", "replace").rstrip()
        return Result(f"{output}\n[{_ending(done)}]".lstrip("\n"), ok=done.exit_code == 0)


class GiveUp(Tool):
    """Stop, because the task cannot be done honestly within the rules."""

    name, effect = "give_up", None
    reason: str = Field("", description="What stands in the way.")

    def summary(self) -> str:
        return self.reason

    async def run(self, kit: Kit) -> Result:
        return Result("Stopped.", gave_up=self.reason.strip() or "no reason given")
