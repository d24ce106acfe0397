"""Hooks, servers, diagnostics, programs, transactions and subagents, each with the others."""

import json
import sys
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import anyio
import pytest

from support import chats, servers
from support.addons import FIX as WRITE_FIX
from support.addons import hook, own, run_native, skill
from support.command import CALC, CHECK, FIXED, gate, verilane
from support.desks import Scripted, call, office_on, says
from support.layers import ALWAYS, IS_OVERLAY, overlay_backend
from support.repos import write
from verilane.contracts.config import Step
from verilane.contracts.verdicts import Failure
from verilane.host.overlays import overlay_at
from verilane.policy.addons.gathering import gather
from verilane.policy.addons.hooks import Hooks
from verilane.runs.bundle import runs_dir

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
FIX = {"tool": "replace_text", "path": "calc.py", "old": "a - b", "new": "a + b"}
LOOK = {"name": "a", "role": "explorer", "task": "Look."}
GUARD = hook("hooks/guard", r"""! grep -q '"paths": \[[^]]*"notes.txt"' || exit 2""")
REFUSED = "the hook `guard` refused"


def guard(office):
    own(GUARD)
    desk = office.desk
    office.change(hooks=Hooks(gather(None), "native", desk.sandbox, desk.settings, desk.secrets))


def results(model):
    return [message.text for message in model.messages if message.role == "tool"]


def finished(run_dir):
    events = map(json.loads, Path(run_dir, "events.jsonl").read_text().splitlines())
    return [event for event in events if event["type"] == "tool.finished"]


def test_a_hook_denies_a_step_a_part_and_a_subagents_read(make_repo, tmp_path):
    reads = [{"tool": "read_file", "path": path} for path in ("notes.txt", "calc.py")]
    program = {"tool": "tool_program", "args": {"steps": reads}}
    read = {"tool": "read_file", "args": {"path": "notes.txt"}}
    helper = chats.scripted(tmp_path, read, program, chats.DONE, name="helper.json").partition(":")[2]
    servers.configure({"roles": {"explorer": {"description": "looks", "model": helper}}})
    # It lets the transaction itself pass, so that only the question about the part can deny it.
    script = GUARD["hooks/guard/run.sh"].replace("! grep", "! grep -v tool_transaction | grep")
    own(hook("hooks/guard", script))
    edits = [FIX, {"tool": "delete_file", "path": "notes.txt"}]
    steps = [
        program,
        {"tool": "tool_transaction", "args": {"edits": edits}},
        {"tool": "subagents", "args": {"tasks": [LOOK]}},
        {"tool": "tool_transaction", "args": {"edits": [FIX]}},
    ]
    done = run_native(make_repo(CALC), steps, env=ALWAYS)
    assert done.ending == (0, "verified", "verified") and done.json["changed_files"] == ["calc.py"]
    events = finished(done.json["run_dir"])
    denied = [each.get("subagent") for each in events if each["output"].startswith(f"Denied: {REFUSED}")]
    assert denied == [None, None, "a", "a"]
    assert not any("three" in each["output"] for each in events)
    assert sum(each["output"] == CALC["calc.py"] for each in events) == 2


async def test_a_hook_gets_a_subagents_paths_from_the_root_of_its_own_copy(make_repo, backend):
    async with office_on(make_repo(CALC), backend) as office:
        staff, roots = office.desk.staff, []

        @asynccontextmanager
        async def copy(patch):
            async with staff.copy(patch) as sandbox:
                roots.append(sandbox.root)
                yield sandbox

        async def read():
            return says(*(call("read_file", path=f"{roots[0]}/{name}") for name in ("notes.txt", "calc.py")))

        guard(office)
        office.change(staff=replace(staff, copy=copy))
        office.helpers = Scripted(read, "Seen.")
        await office.use(call("subagents", tasks=[LOOK]))
    denied, allowed = results(office.helpers)
    assert REFUSED in denied and allowed == CALC["calc.py"]


async def test_a_hook_is_asked_again_when_an_earlier_edit_makes_a_path_lead_elsewhere(make_repo):
    async with office_on(make_repo(CALC | {"a/b/c.txt": "c\n"})) as office:
        guard(office)
        (office.tree / "step").symlink_to("a/b")
        (office.tree / "link").symlink_to("step/../notes.txt")
        edits = [FIX, {"tool": "delete_file", "path": "step"}, {"tool": "write_file", "path": "link"}]
        edits[-1]["content"] = "x"
        [result] = await office.use(call("tool_transaction", edits=edits))
        assert result.text.startswith("Edit 3 failed, and everything was undone") and REFUSED in result.text
        assert office.read("notes.txt").decode() == CALC["notes.txt"] and (office.tree / "step").is_symlink()


async def test_a_subagent_has_none_of_the_parents_other_tools(make_repo):
    own({"skills/a/SKILL.md": skill("a")})
    server = servers.stdio(trust_read_only=True)
    async with servers.office_of(make_repo(CALC), permit=["execute"], s=server) as office:
        office.change(skills={Path("/skills/a"): gather(None)[0]})
        wider = [
            {"tool": "mcp__s__add", "a": 1, "b": 2},
            {"tool": "read_skill", "skill": "a"},
            {"tool": "run_command", "command": "true"},
            {"tool": "tool_transaction", "edits": [FIX]},
            {"tool": "subagents", "tasks": [LOOK]},
            FIX,
        ]
        programs = [call("tool_program", steps=[each]) for each in wider]
        office.helpers = Scripted(says(*(call(**each) for each in wider), *programs), "Seen.")
        await office.run(parent := Scripted(call("subagents", tasks=[LOOK]), "Done."))
        assert office.desk.patch() == b""
    assert {each["tool"] for each in wider} <= {spec.name for spec in parent.requests[0][2]}
    system, _, specs = office.helpers.requests[0]
    reads = {"list_files", "read_file", "search_text", "git_diff", "tool_program", "give_up"}
    assert {spec.name for spec in specs} == reads and "Add with add" not in system
    said = [text[:16] for text in results(office.helpers)]
    assert said == ["There is no tool"] * 6 + ["Nothing was done"] * 6


async def test_only_a_transaction_that_is_kept_gives_diagnostics(make_repo):
    script = Path(__file__).parents[1] / "support/language_server.py"
    toy = {"command": [sys.executable, "-S", str(script), "pull"], "files": ["*.py"]}
    servers.configure({"language_servers": {"toy": toy | {"env": {"LICENCE_KEY": "k-0123456789ab"}}}})
    bad = {"tool": "write_file", "path": "new.py", "content": "BAD k-0123456789ab\n"}
    undone, kept = (call("tool_transaction", edits=edits) for edits in ([bad], [bad, FIX]))
    again = call("tool_transaction", edits=[bad | {"content": "\nBAD again\n"}], check="false")
    async with office_on(make_repo(CALC), permit=["execute"]) as office:
        await office.run(model := Scripted(undone, kept, again, "Done."))
    first, second, third = (messages[-1] for _, messages, _ in model.requests[1:])
    assert all(each.role == "tool" and "everything was undone" in each.text for each in (first, third))
    assert "1:1 error: BAD [redacted]" in second.text
    undone = "A transaction was undone."
    assert servers.notices(office) == [undone, "toy: 1 finding in new.py.", undone]


async def test_transactions_and_subagents_on_an_overlay(make_repo, monkeypatch):
    monkeypatch.setenv(*next(iter(ALWAYS.items())))
    repo = make_repo(CALC | {"a/b/c.txt": "c\n", "d/e.txt": "e\n"})
    async with office_on(repo, await anyio.to_thread.run_sync(overlay_backend), permit=["execute"]) as office:
        assert overlay_at(office.tree)
        edits = [
            *(FIX, {"tool": "delete_file", "path": "a/b/c.txt"}),
            *({"tool": "write_file", "path": path, "content": "z"} for path in ("a", "n/e/w")),
        ]
        check = f"{IS_OVERLAY} && rm -r d check.py && echo x > notes.txt && echo spoiled; false"
        [undone] = await office.use(call("tool_transaction", edits=edits, check=check))
        assert "everything was undone" in undone.text and "spoiled" in undone.text
        assert office.desk.patch() == b""
        looks = [
            call("list_files"),
            call("read_file", path="calc.py"),
            call("search_text", pattern="^[cez]$"),
        ]
        office.helpers = Scripted(says(*looks), "Seen.")
        seen, kept, report = await office.use(
            call("run_command", command="cat a/b/c.txt d/e.txt notes.txt"),
            call("tool_transaction", edits=edits),
            call("subagents", tasks=[LOOK]),
        )
        assert seen.text.startswith("c\ne\none") and not kept.is_error and not report.is_error
        listed, read, found = results(office.helpers)
        assert listed.split() == [".gitignore", "a", "calc.py", "check.py", "d/e.txt", "n/e/w", "notes.txt"]
        assert (read, found.split()) == (FIXED, ["a:1:z", "d/e.txt:1:e", "n/e/w:1:z"])
        assert office.read("calc.py").decode() == FIXED


async def test_a_check_that_runs_out_of_time_undoes_its_transaction(make_repo):
    checks = [Step(command="echo x > made; sleep 600")]
    async with office_on(make_repo(CALC), checks=checks, timeout=0.5) as office:
        [result] = await office.use(call("tool_transaction", edits=[FIX]))
        assert "everything was undone" in result.text and "ran out of time" in result.text
        assert office.desk.patch() == b""


async def test_the_turns_deadline_undoes_a_transaction(make_repo, monkeypatch):
    clocks, move_on_after = {}, anyio.move_on_after
    monkeypatch.setattr(
        anyio,
        "move_on_after",
        lambda delay, **how: (
            clocks.setdefault(delay, move_on_after(delay, **how))
            if delay == 12345
            else move_on_after(delay, **how)
        ),
    )
    async with office_on(make_repo(CALC), permit=["execute"]) as office:

        async def expire():
            while not (office.tree / "made").exists():
                await anyio.sleep(0.02)
            clocks[12345].deadline = anyio.current_time()

        model = Scripted(call("tool_transaction", edits=[FIX], check="echo x > made; sleep 600"))
        async with anyio.create_task_group() as group:
            group.start_soon(expire)
            outcome = await office.run(model, seconds=12345)
            group.cancel_scope.cancel()
        assert outcome.failure is Failure.TIMEOUT and office.desk.patch() == b""
        office.rebuild()
        assert office.desk.patch() == b""


@pytest.mark.parametrize(
    ("fault", "said"),
    [({"model": "@nothing"}, "The role `odd`"), ({"max_steps": 0}, "`roles.odd.max_steps`")],
)
def test_a_broken_role_stops_only_a_run_that_could_use_it(make_repo, tmp_path, fault, said):
    servers.configure({"roles": {"odd": {"description": "looks", **fault}}})
    one, other = (chats.scripted(tmp_path, WRITE_FIX, chats.DONE, name=name) for name in ("a.json", "b.json"))
    root = (repo := make_repo(CALC)).root
    alone = verilane("run", "Fix.", "-r", one, "--check", CHECK, cwd=root)
    assert alone.code == 2 and said in alone.err and not list(runs_dir().glob("*/"))
    assert gate(repo, {"calc.py": FIXED}).code == 0
    compared = verilane("compare", "Fix.", "-r", one, "-r", other, "--check", CHECK, cwd=root)
    assert compared.code == 0, compared.err
    task = {"id": "add", "prompt": "Fix add.", "files": CALC, "checks": [CHECK]}
    write(tmp_path, {"suite.yaml": json.dumps({"tasks": [task]})})
    before = set(runs_dir().glob("*/"))
    measured = verilane("eval", "suite.yaml", "-r", one, cwd=tmp_path)
    assert measured.code == 0, measured.err
    assert [each["ok"] for path in set(runs_dir().glob("*/")) - before for each in finished(path)] == [True]
