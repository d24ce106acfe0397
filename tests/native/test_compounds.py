"""Programs and transactions."""

import json
import os
import stat

import anyio
import pytest

from support.command import CALC, FIXED
from support.desks import Scripted, call, office_on, says
from support.manual import examples
from verilane.native.desk import Allowance
from verilane.native.extensions.base import Extension
from verilane.native.runner import run_native
from verilane.native.tools import program

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
FIX = {"tool": "replace_text", "path": "calc.py", "old": "a - b", "new": "a + b"}
READ = {"tool": "read_file", "path": "notes.txt"}


class Crash(BaseException):
    pass


@pytest.fixture
async def office(make_repo):
    async with office_on(
        make_repo(CALC | {".gitignore": "*.log\n__pycache__/\n", "a/b/c.txt": "c\n"})
    ) as office:
        yield office


def state(office):
    found = {}
    for path in office.tree.rglob("*"):
        if not {".git", "__pycache__"} & set(path.relative_to(office.tree).parts):
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else path.is_file() and path.read_bytes()
            found[str(path.relative_to(office.tree))] = (mode, content)
    return found


def steps(office):
    return [(event.tool, event.summary) for event in office.seen("tool.started") if event.part_of]


async def test_the_manuals_examples(office):
    looking, fixing = map(json.loads, examples("native", "json"))
    looked, fixed = await office.use(call("tool_program", **looking), call("tool_transaction", **fixing))
    assert [tool for tool, _ in steps(office)] == [
        *("search_text", "read_file", "search_text", "replace_text", "write_file", "run_check")
    ]
    assert "Skipped" in looked.text and not looked.is_error and not fixed.is_error
    assert office.read("calc.py").decode() == FIXED and office.read("docs/add.md") == b"It adds.\n"


async def test_a_bad_program_runs_no_step(office):
    bad = {
        "must be one of": [FIX, {"tool": "run_check"}, {"tool": "tool_program"}, {"tool": "subagents"}],
        "at most 40": [{"repeat": 7, "steps": [READ | {"repeat": 6}]}, READ | {"repeat": 10**12}],
        "another group": [{"steps": [{"steps": [READ]}]}],
        "`path`: field required": [{"tool": "read_file", "if_contains": "never"}],
    }
    for words, cases in bad.items():
        for result in await office.use(*(call("tool_program", steps=[READ, each]) for each in cases)):
            assert result.is_error and "Step 2" in result.text and words in result.text
        assert not steps(office)


async def test_a_program_ends_at_its_bounds(office, monkeypatch):
    (office.tree / "notes.txt").write_text("a line\n" * 3000)
    [result] = await office.use(call("tool_program", steps=[READ | {"repeat": 9}]))
    assert len(steps(office)) == 2 and "output is full" in result.text and "left out" not in result.text
    monkeypatch.setattr(program, "SECONDS", 0)
    [result] = await office.use(call("tool_program", steps=[READ, READ]))
    assert result.is_error and "has run for 0 s" in result.text
    assert len(office.seen("tool.started")) == len(office.seen("tool.finished")) == 2


async def test_rules_and_hooks_judge_each_step_and_part(office):
    class Hook(Extension):
        async def refusal(self, tool, permission):
            return "not the notes" if not tool.compound and "notes.txt" in permission.paths else None

    office.afresh(forbid=["read:check.py", "modify:a/**"])
    before = state(office)
    model = Scripted(
        says(
            call(
                "tool_program",
                steps=[READ | {"path": "{item}", "repeat": ["notes.txt", "check.py", "calc.py"]}],
            ),
            call("tool_transaction", edits=[FIX, {"tool": "delete_file", "path": "notes.txt"}]),
            call("tool_transaction", edits=[FIX, {"tool": "delete_file", "path": "a/b/c.txt"}]),
            call("tool_transaction", edits=[FIX], check="true"),
        ),
        "Done.",
    )
    await run_native(model, "Go.", 0, office.desk, Allowance(300), [Hook()])
    read, hooked, ruled, unpermitted = (each.text for each in model.messages if each.role == "tool")
    assert "not the notes" in read and "read:check.py" in read and "a - b" in read and "three" not in read
    assert "not the notes" in hooked and "modify:a/**" in ruled and "no rule permits" in unpermitted
    assert state(office) == before and len(steps(office)) == 3


async def test_one_approval_shows_all_and_a_failure_undoes_all(office):
    asked = []

    async def ask(permission):
        asked.append(permission)
        return True

    office.change(ask=ask)
    (office.tree / "empty").mkdir()
    (office.tree / "a/b").chmod(0o750)
    (office.tree / "old.log").write_bytes(b"x\r\n")
    (office.tree / "old.log").chmod(0o600)
    (office.tree / "link").symlink_to("notes.txt")
    before = state(office)
    edits = [
        *(FIX, FIX | {"old": "a + b", "new": "b + a"}),
        *({"tool": "delete_file", "path": path} for path in ("a/b/c.txt", "old.log", "link")),
        *({"tool": "write_file", "path": path, "content": "z" * 900} for path in ("a", "n/e/w", "empty/f")),
    ]
    check = "echo x > notes.txt; echo x > made; echo x > n/e/x.log; rm check.py; false"
    read, again = (
        call("read_file", path="calc.py"),
        call("replace_text", path="calc.py", old="a - b", new="0"),
    )
    model = Scripted(read, call("tool_transaction", edits=edits, check=check), "Done.")
    await office.run(model)
    assert model.messages[-1].text.startswith("The check failed, and everything was undone")
    assert state(office) == before
    [permission] = asked
    assert check in permission.summary and "z" * 900 in permission.summary and "n/e/w" in permission.paths
    await office.run(model := Scripted(again, "Done."), turn=1)
    assert not model.messages[-1].is_error


async def test_a_failed_edit_undoes_the_earlier_and_runs_no_check(office):
    before = state(office)
    [result] = await office.use(call("tool_transaction", edits=[FIX, FIX]))
    assert result.text.startswith("Edit 2 failed") and state(office) == before and len(steps(office)) == 2
    assert office.seen("agent.notice")[-1].text == "A transaction was undone."


async def test_a_cancelled_transaction_is_undone(office):
    before = state(office)
    with anyio.CancelScope() as scope:

        async def check(step):
            assert state(office) != before
            scope.cancel()
            await anyio.sleep_forever()

        office.change(run_check=check)
        await office.run(Scripted(call("tool_transaction", edits=[FIX])))
    assert scope.cancelled_caught and state(office) == before


async def test_a_kill_resumes_from_the_files_before(office):
    journal = {}

    async def check(step):
        journal.update({path: path.read_bytes() for path in office.journal.iterdir() if path.is_file()})
        raise Crash

    office.change(run_check=check)
    with pytest.raises(Crash):
        await office.run(Scripted(call("tool_transaction", edits=[FIX])))
    assert journal == {path: path.read_bytes() for path in office.journal.iterdir() if path.is_file()}
    office.rebuild()
    assert b"a - b" in office.read("calc.py")
    assert (await office.run(Scripted("Done."))).failure is None
    assert office.read("calc.py").decode() == FIXED


async def test_schemas_are_plain_and_spare_a_small_context(office):
    def plain(schema):
        assert schema.keys() <= {"type", "description", "enum", "properties", "required", "items"}
        assert isinstance(schema["type"], str)
        if schema["type"] == "object":
            assert schema["properties"] and set(schema.get("required", ())) <= schema["properties"].keys()
        for each in [schema["items"]] if schema["type"] == "array" else schema.get("properties", {}).values():
            plain(each)

    offered = []
    for context in (8000, 32_768):
        office.afresh()
        await office.run(model := Scripted("Done.", context_tokens=context))
        offered.append({spec.name: spec for spec in model.requests[0][2]})
    added = [spec for name, spec in offered[1].items() if name not in offered[0]]
    assert [spec.name for spec in added] == ["tool_program", "tool_transaction", "subagents"]
    for spec in added:
        plain(spec.parameters)
    assert sum(len(spec.model_dump_json()) for spec in added) < 3000
