import json
import os
from pathlib import Path

import anyio
import pytest

from support.command import CALC, CHECK, verilane
from support.desks import Scripted, call, office_on, says
from support.manual import examples
from verilane.contracts.verdicts import Failure
from verilane.native.desk import Allowance
from verilane.native.extensions.base import Extension
from verilane.native.runner import run_native

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


class Crash(BaseException):
    pass


class Helpers:
    """One scripted model for each task, found by the task's text."""

    name, context_tokens = "test/m", None

    def __init__(self, **scripts):
        self.models = {name: Scripted(*steps) for name, steps in scripts.items()}

    async def complete(self, system, messages, tools):
        return await self.models[messages[0].text.split()[0]].complete(system, messages, tools)


@pytest.fixture
async def office(make_repo):
    async with office_on(make_repo(CALC | {"lib/x.py": "add = 1\n", "lib/y.pem": "add\n"})) as office:
        yield office


def task(name, *after, **more):
    return {"name": name, "role": "explorer", "task": name, "after": after, **more}


def start(*tasks):
    return call("subagents", tasks=tasks)


async def test_a_bad_plan_starts_nobody(office):
    bad = {
        "wait for each other": [task("b", "c"), task("c", "b")],
        "no task of this call": [task("b", "z")],
        "no role `boss`": [task("b", role="boss")],
        "Two tasks": [task("a")],
        "outside the workspace": [task("b", paths=["../x"])],
        "forbidden": [task("b", paths=["lib/y.pem"])],
        "does not exist": [task("b", paths=["*.py"])],
    }
    results = await office.use(*(start(task("a"), *each) for each in bad.values()), forbid=["read:*.pem"])
    assert all(words in result.text for words, result in zip(bad, results, strict=True)) and not office.hired


async def test_waves_of_four_pass_reports_on_and_a_failure_skips_only_dependents(office):
    waiting, four = [], anyio.Event()

    async def meet():
        waiting.append(None)
        if len(waiting) == 4:
            assert len(office.hired) == 4
            four.set()
        await four.wait()
        return "Found it."

    office.helpers = Helpers(**{name: [meet] for name in "abcd"}, e=[call("give_up")], f=["Good."])
    tasks = [task("f", "a"), *map(task, "abcde"), task("g", "e"), task("h", "g", "a")]
    [result] = await office.use(start(*tasks))
    states = dict(line[3:].split(": ") for line in result.text.splitlines() if line.startswith("## "))
    assert states == dict.fromkeys("abcdf", "done") | {"e": "failed", "g": "skipped", "h": "skipped"}
    assert "# Report of `a`\nFound it." in office.helpers.models["f"].messages[0].text
    assert {event.subagent for event in office.seen("agent.message")} == {*"abcdf", None}
    assert len(list(office.job.work_dir.glob("*/t"))) == 1


async def test_a_subagent_reads_the_present_files_within_its_paths_and_nothing_more(office):
    class Hook(Extension):
        async def refusal(self, tool, permission):
            return "hooked" if tool.name == "git_diff" else None

    calls = [
        *(call("search_text", pattern="add"), call("list_files"), call("read_file", path="calc.py")),
        *(call("git_diff"), call("delete_file", path="lib/x.py"), call("run_check"), start(task("z"))),
    ]
    office.afresh(forbid=["read:*.pem"])
    office.helpers = Helpers(a=[says(*calls), "Seen."])
    edit = call("write_file", path="lib/x.py", content="add = 2\n")
    parent = Scripted(edit, start(task("a", paths=["lib"])), "Done.")
    await run_native(parent, "Go.", 0, office.desk, Allowance(300), [Hook()])
    found, listed, outside, hooked, *rest = (m.text for m in office.helpers.models["a"].messages[2:])
    assert (found, listed) == ("lib/x.py:1:add = 2", "lib/x.py\nlib/y.pem")
    assert "outside this task's paths" in outside and "hooked" in hooked
    assert [text[:16] for text in rest] == ["There is no tool"] * 3
    assert office.read("lib/x.py") == b"add = 2\n"


@pytest.mark.parametrize(
    ("settings", "cost", "failure", "answers"),
    [
        ({"max_steps": 7}, None, None, 5),
        ({}, 4.5, Failure.COST_LIMIT, 5),
        ({"max_tokens": 9000}, None, Failure.TOKEN_LIMIT, 5),
    ],
)
async def test_four_share_one_budget(office, settings, cost, failure, answers):
    def looks():
        paid = {"input_tokens": 1500, "output_tokens": 500, "cost_usd": 1}
        return [says(call("read_file", path="calc.py", limit=n), **paid) for n in range(9)]

    office.afresh(**settings)
    office.helpers = Helpers(**{name: looks() for name in "abcd"})
    free = {"input_tokens": 1, "output_tokens": 1, "cost_usd": 0}
    parent = Scripted(says(start(*map(task, "abcd")), **free), says(text="Done.", **free))
    outcome = await office.run(parent, cost=cost)
    made = sum(len(model.requests) for model in office.helpers.models.values())
    assert (outcome.failure, made, outcome.usage.cost_usd) == (failure, answers, made)


async def test_resuming_pays_for_no_report_twice(office):
    paid = {"output_tokens": 1, "cost_usd": 1}
    office.helpers = Helpers(a=[says(text="First.", **paid)], b=[says(call("list_files"), **paid), Crash()])
    with pytest.raises(BaseExceptionGroup):
        await office.run(Scripted(says(start(task("a"), task("b", "a")), **paid)))
    office.rebuild()
    office.helpers = Helpers(b=[says(text="Second.", **paid)])
    outcome = await office.run(parent := Scripted(says(text="Done.", **paid)))
    assert "First." in parent.messages[-1].text and "Second." in parent.messages[-1].text
    assert outcome.usage.cost_usd == 5


async def test_cancelling_the_parent_ends_its_subagents(office):
    with anyio.CancelScope() as scope:

        async def hang():
            scope.cancel()
            await anyio.sleep_forever()

        office.helpers = Helpers(a=[hang])
        await office.run(Scripted(start(task("a"))))
    assert [(each.ok, each.output) for each in office.seen("tool.finished")] == [(False, "Stopped.")]
    assert len(list(office.job.work_dir.glob("*/t"))) == 1


@pytest.mark.real
def test_the_manuals_examples_from_the_command_line(make_repo, tmp_path):
    def script(name, *steps):
        usage = {"usage": {"input_tokens": 10, "output_tokens": 1}}
        (tmp_path / name).write_text(json.dumps({"steps": [step | usage for step in steps]}))
        return f"scripted/{tmp_path / name}"

    helper = script(
        "helper.json", {"tool": "read_file", "args": {"path": "calc.py"}}, {"say": "It subtracts."}
    )
    config = Path(os.environ["XDG_CONFIG_HOME"], "verilane/config.yaml")
    config.parent.mkdir(parents=True, exist_ok=True)
    roles = examples("subagents", "yaml")[0].replace("anthropic/MODEL", helper)
    config.write_text(f"{roles}  explorer: {{description: looks, model: {helper}}}\n")
    calls = zip(
        ("subagents", "tool_program", "tool_transaction"),
        (*examples("subagents", "json"), *examples("native", "json")),
        strict=True,
    )
    model = script("model.json", *({"tool": tool, "args": args} for tool, args in calls), {"say": "Fixed."})
    root = make_repo(CALC).root
    done = verilane("run", "Fix add.", "-r", f"native:{model}", "--check", CHECK, "--json", cwd=root)

    assert done.ending == (0, "verified", "verified"), done.err
    assert done.json["usage"]["output_tokens"] == 8 and "[audit] It subtracts." in done.err
    [attempt] = verilane("replay", done.json["run_id"], "--json", cwd=root).json["attempts"]
    assert attempt["message"] == "Fixed." and all(tool["ok"] for tool in attempt["tools"])
    assert [tool["subagent"] for tool in attempt["tools"] if "subagent" in tool] == ["find", "audit"]
