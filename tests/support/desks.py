"""The native loop on a real copy in a real sandbox, with a scripted model."""

import json
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from itertools import count

import anyio

from support.command import CHECK, environment
from verilane.contracts.agent import Usage
from verilane.contracts.config import Settings, Step
from verilane.contracts.messages import Message, ModelTurn, ToolCall
from verilane.host.backends import select_backend
from verilane.host.sandbox import Project
from verilane.native.desk import Allowance, Desk
from verilane.native.runner import recover, run_native
from verilane.policy.secrets import Secrets
from verilane.runs.plan import open_site
from verilane.runs.staffing import restore, staff
from verilane.verify.bench import new_bench
from verilane.verify.job import Job
from verilane.workspace.capture import capture
from verilane.workspace.intake import take_patch

TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3
_ids = count(1)
_backends = []


def call(tool, raw=None, **arguments):
    return ToolCall(id=f"c{next(_ids)}", name=tool, arguments=json.dumps(arguments) if raw is None else raw)


def says(*calls, text="", stop="end", thought="", model="test/m", **usage):
    message = Message(role="assistant", text=text, tool_calls=list(calls))
    return ModelTurn(message=message, model=model, stop_reason=stop, thought=thought, usage=Usage(**usage))


class Scripted:
    """Each step is an answer, a call, a text, an error to raise, or a function that gives one of those."""

    name = "test/m"

    def __init__(self, *steps, context_tokens=None):
        self.steps, self.context_tokens, self.requests = list(steps), context_tokens, []

    async def complete(self, system, messages, tools):
        await anyio.lowlevel.checkpoint()
        self.requests.append((system, messages, tools))
        asked = [each.id for message in messages for each in message.tool_calls]
        assert asked == [message.call_id for message in messages if message.role == "tool"]
        assert messages[0].role == "user" and messages[-1].role != "assistant"
        step = self.steps.pop(0)
        step = await step() if callable(step) else step
        if isinstance(step, BaseException):
            raise step
        if isinstance(step, str):
            return says(text=step)
        return says(step) if isinstance(step, ToolCall) else step

    @property
    def messages(self):
        return self.requests[-1][1]


class Office:
    def __init__(self, job, journal):
        self.job, self.journal, self.events, self._talks = job, journal, [], count()
        self.helpers, self.hired = None, []
        """The model that subagents get, and the names that it was asked for by."""
        self.furnish(job.base.tree)

    def furnish(self, tree):
        job = self.job
        bench = new_bench(job, "agent", tree)
        self.tree = bench.sandbox.tree

        async def run_check(step):
            return (await bench.check(step)).execution

        self.desk = Desk(
            sandbox=bench.sandbox,
            settings=job.settings,
            directory=".",
            guides={},
            secrets=job.secrets,
            emit=self.events.append,
            run_check=run_check,
            patch=lambda: capture(job.store, job.base, self.tree, exclude=job.project.environments).patch,
            journal=self.journal,
            restore=lambda patch: restore(bench, patch),
            staff=replace(staff(job, {}), model=self._hire),
        )

    @asynccontextmanager
    async def _hire(self, name, emit):
        self.hired.append(name)
        yield self.helpers

    def rebuild(self):
        """As `resume` does: a new copy, from the journal alone."""
        patch = recover(self.journal, self.job.settings)
        self.furnish(take_patch(self.job.store, self.job.base, patch or b"").tree)

    def change(self, **fields):
        self.desk = replace(self.desk, **fields)

    def afresh(self, **settings):
        """Another conversation in the same copy."""
        self.journal = self.journal.with_name(f"journal-{next(self._talks)}")
        self.change(journal=self.journal, settings=self.job.settings.model_copy(update=settings))
        self.events.clear()

    async def run(self, model, prompt="Fix add.", turn=0, seconds=300, cost=None):
        return await run_native(model, prompt, turn, self.desk, Allowance(seconds, cost))

    async def use(self, *calls, **settings):
        """The results of these calls, made in one answer of a new conversation."""
        self.afresh(**settings)
        model = Scripted(says(*calls), "Done.")
        assert (await self.run(model)).failure is None
        return [message for message in model.messages if message.role == "tool"]

    def seen(self, kind):
        return [event for event in self.events if event.type == kind]

    def read(self, path):
        return (self.tree / path).read_bytes()


@contextmanager
def office_with(repo, backend, env=None, **settings):
    with open_site(repo.root) as site:
        source = site.source
        (site.work_dir / "logs").mkdir()
        job = Job(
            store=site.store,
            base=site.store.snapshot(),
            settings=Settings(**{"checks": [Step(command=CHECK)], **settings}),
            backend=backend,
            project=Project(source.root, source.environments(), source.private_paths()),
            environ=environment(env),
            check_env={},
            secrets=Secrets(),
            work_dir=site.work_dir,
            log_dir=site.work_dir / "logs",
            emit=lambda event: None,
        )
        yield Office(job, site.work_dir / "journal")


@asynccontextmanager
async def office_on(repo, backend=None, env=None, **settings):
    if not (backend or _backends):
        _backends.append(await select_backend("auto"))
    with office_with(repo, backend or _backends[0], env, **settings) as office:
        yield office
