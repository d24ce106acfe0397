"""The API's arguments, results, bundles and approvals."""

import asyncio
import os
import threading
from pathlib import Path

import anyio
import pytest

import verilane
from support.calls import ask_here, program
from support.chats import DONE, FIX, command, of_type, scripted
from support.command import CHECK, FIXED, WRONG
from support.command import verilane as cli
from support.model_calls import configure
from support.real_cli import RealCli
from verilane import aio
from verilane.contracts.config import Options
from verilane.runtimes.scripted import Say, Shell

slow = pytest.mark.slow


async def _async_callback(_):
    return True


class _AsyncObject:
    async def __call__(self, _):
        return True


class _Recorder(list):
    """A callback that is false until it has been called."""

    def __call__(self, given):
        self.append(given)
        return True


def test_the_import_loads_nothing_and_every_name_is_there(tmp_path):
    source = "import sys; known = set(sys.modules); import verilane; print(*set(sys.modules) - known)"
    assert program(source, cwd=tmp_path) == "verilane\n"
    assert all(getattr(verilane, name) for name in verilane.__all__)
    assert {name for names in verilane._HOMES.values() for name in names.split()} == {*verilane.__all__} - {
        "aio"
    }


def test_every_setting_is_a_keyword():
    assert {*verilane.RunSettings.__annotations__, "runtime", "version"} == {*Options.model_fields}


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("gate", {}, "Name one thing to judge: `patch`, `commits`"),
        ("gate", {"commits": "a..b", "base": "a"}, "Leave out `base`"),
        ("gate", {"commits": "HEAD"}, "`commits` takes BASE..HEAD"),
        ("gate", {"commits": "--check"}, "not `--check`"),
        ("gate", {"patch": "fix.patch"}, "pass a `pathlib.Path`"),
        ("gate", {"patch": Path("/no/such.patch")}, "Cannot read the patch /no/such.patch"),
        ("gate", {"patch": 3}, "Bad `patch`: it takes bytes, a string or a path, not int"),
        ("gate", {"worktree": True}, 'Pass `checks=["COMMAND"]`'),
        ("gate", {"worktree": True, "cheks": ["x"]}, "Did you mean `checks`?"),
        ("gate", {"worktree": True, "checks": [" "]}, "Bad `checks`: it is empty"),
        ("gate", {"worktree": True, "reviewer": "x"}, "a gate has none"),
        ("gate", {"worktree": True, "memory_limit": 5}, "Bad `memory_limit`: give a size"),
        ("gate", {"worktree": True, "environ": {"A": 1}}, "Bad `environ`"),
        ("gate", {"worktree": True, "cancel": threading.Event()}, "Bad `cancel`"),
        ("gate", {"worktree": True, "on_event": _async_callback}, "`verilane.aio`"),
        ("gate", {"worktree": True, "environ": {"A": "\0"}}, "Bad `environ`"),
        ("gate", {"worktree": True, "directory": "a\0"}, "Bad `directory`"),
        ("gate", {"patch": Path("a\0")}, "Bad `patch`"),
        ("gate", {"patch": Path("\ud800")}, "Bad `patch`: it is not valid Unicode"),
        ("gate", {"worktree": True, "base": "\ud800"}, "Bad `base`: it is not valid Unicode"),
        ("gate", {"commits": "\ud800..HEAD"}, "Bad `commits`: it is not valid Unicode"),
        ("gate", {"worktree": True, "environ": {"A": "\ud800"}}, "Bad `environ`: it is not valid Unicode"),
        ("gate", {"worktree": True, "checks": ["a\0"]}, "Bad `checks`: it holds a NUL"),
        ("apply", {"run": "last", "branch": "a\0"}, "Bad `branch`: it holds a NUL"),
        ("apply", {"run": "\ud800"}, "Bad `run`: it is not valid Unicode"),
        ("gate", {"staged": "false"}, "Bad `staged`: it takes True or False, not str"),
        ("compare", {"task": "x", "runtimes": ["a", "b"], "first": "no"}, "Bad `first`"),
        ("gate", {"worktree": True, "on_event": _AsyncObject()}, "`on_event` is async"),
        ("run", {"task": "x", "approve": _AsyncObject()}, "`approve` is async"),
        ("run", {"task": " "}, "The task is empty"),
        ("run", {"task": None}, "Bad `task`"),
        ("run", {"task": "x", "approve": True}, "Bad `approve`"),
        ("compare", {"task": "x", "runtimes": ["codex"]}, "or `samples=2`"),
        ("compare", {"task": "x", "runtimes": ["codex"], "samples": 0}, "Bad `samples`"),
        ("resume", {"run": 7}, "Bad `run`"),
        ("apply", {"run": Path("/no/such")}, "There is no folder /no/such"),
    ],
)
def test_bad_input_is_refused_in_the_terms_of_the_api(call, arguments, message, here):
    with pytest.raises(verilane.UsageError) as refused:
        getattr(verilane, call)(**here | arguments)
    assert message in refused.value.message and refused.type is verilane.UsageError
    assert not list(Path(os.environ["XDG_STATE_HOME"]).glob("verilane/runs/*"))


@slow
def test_an_empty_list_withdraws_a_grant_and_lifts_no_limit(repo, here):
    configure(check_env=["SECRET=for-trusted-work"], services=["127.0.0.1:9"], allow=["docs/"])
    repo.write({"calc.py": FIXED})
    checks = [CHECK, 'test -z "$SECRET"']
    result = verilane.gate(worktree=True, checks=checks, check_env=[], services=(), allow=["calc.py"], **here)
    assert result.verdict == "verified" and not verilane.open_bundle(result).request.settings.services
    for nothing in ([], filter(None, [""])):
        result = verilane.gate(worktree=True, checks=CHECK, services=[], allow=nothing, **here)
        assert result.verdict == "rejected"


@slow
def test_the_command_line_keeps_its_own_terms(repo):
    assert 'Pass --check "COMMAND"' in cli("gate", "--worktree", cwd=repo.root).err


@slow
def test_each_source_of_a_patch_gives_the_same_result(repo, here, tmp_path):
    patch = repo.patch({"calc.py": FIXED})
    (tmp_path / "p").write_bytes(patch)
    results = [verilane.gate(each, checks=CHECK, **here) for each in (patch, patch.decode(), tmp_path / "p")]
    repo.write({"calc.py": FIXED})
    results.append(verilane.gate(worktree=True, checks=(CHECK,), **here))
    assert verilane.gate(staged=True, checks=CHECK, **here).verdict == "no_changes"
    repo.commit()
    results.append(verilane.gate(commits="HEAD~..HEAD", checks=CHECK, **here))
    assert {(each.verdict, each.patch_sha256) for each in results} == {("verified", results[0].patch_sha256)}


@slow
def test_a_bundle_opens_by_every_name_and_holds_what_was_heard(repo, here, tmp_path):
    heard = []
    result = verilane.gate(repo.patch({"calc.py": WRONG}), checks=CHECK, on_event=heard.append, **here)
    names = (result, result.run_id, result.run_id[-7:], result.run_dir, Path(result.run_dir), "last")
    assert [verilane.open_bundle(name).result for name in names] == [result] * 6
    bundle = verilane.open_bundle(result)
    assert (list(bundle.events()), heard[0].run_id) == (heard, result.run_id)
    assert (bundle.request.kind, result.exit_code) == ("gate", 1)
    (tmp_path / "mine").write_text("private")
    (bundle.path / "logs/link.log").symlink_to(tmp_path / "mine")
    assert set(bundle.logs) == {each.log for each in bundle.verification.executions}
    with pytest.raises(verilane.UsageError, match="ended failed"):
        verilane.apply(bundle)
    (bundle.path / "changes.patch").write_bytes(repo.patch({"calc.py": FIXED}))
    with pytest.raises(verilane.UsageError, match="changed after its verdict"):
        _ = bundle.patch


@slow
def test_a_comparisons_events_name_their_candidates(here, tmp_path):
    runtimes = [scripted(tmp_path, FIX, DONE), scripted(tmp_path, DONE, name="idle.json")]
    with verilane.stream(verilane.compare, "Fix add", runtimes=runtimes, checks=CHECK, **here) as stream:
        events = list(stream)
    comparison = stream.result()
    assert (events[0].comparison_id, events[0].labels) == (comparison.comparison_id, runtimes)
    assert [each.verdict for each in comparison.candidates] == ["verified", "no_changes"]
    for candidate in comparison.candidates:
        own = [each.event for each in of_type(events, "candidate.event") if each.label == candidate.label]
        assert own == list(verilane.open_bundle(candidate).events())


@slow
@pytest.mark.parametrize("form", ["blocking", "awaited"])
def test_only_a_plain_yes_allows_a_command(form, here, tmp_path):
    answers = {"a": True, "b": "once", "c": "run", "d": False, "e": "deny", "f": "yes", "g": 1, "h": None}
    steps = [command(f"touch {name}") for name in [*answers, "raises", "b", "c", "forbidden"]]
    asked, events = [], []

    def approve(permission):
        assert events[-1].type == "approval.requested"
        asked.append((permission.summary.split()[1], threading.current_thread()))
        return answers[asked[-1][0]]

    async def later(permission):
        await anyio.sleep(0)
        return approve(permission)

    how = {**here, "checks": CHECK, "forbid": ["execute:touch forbidden"], "on_event": events.append}
    how["runtime"] = scripted(tmp_path, *steps, FIX, DONE)
    if form == "blocking":
        result = verilane.run("Fix add", approve=approve, **how)
    else:
        result = anyio.run(lambda: aio.run("Fix add", approve=later, **how))
    assert (result.verdict, result.changed_files) == ("verified", ["a", "b", "c", "calc.py"])
    assert asked == [(name, threading.current_thread()) for name in [*answers, "raises", "b"]]
    notices = [each.text for each in of_type(events, "agent.notice") if "callback failed" in each.text]
    assert len(notices) == 4 and "KeyError: 'raises'" in notices[-1]


@slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["on_event", "approve"])
def test_a_coroutine_that_nobody_would_await_stops_the_run(name, here, tmp_path):
    runtime = scripted(tmp_path, command("touch a"), command("sleep 600"), DONE)
    how = {**here, "checks": CHECK, "permit": "execute:sleep*", name: lambda given: _async_callback(given)}
    with pytest.raises(verilane.UsageError, match=f"`{name}` is async"):
        verilane.run("Fix add", runtime=runtime, **how)
    result = verilane.open_bundle(directory=here["directory"]).result
    assert (result.verdict, result.changed_files) == ("cancelled", [])


@slow
@pytest.mark.anyio
async def test_a_blocking_callback_may_start_a_task(here):
    tasks = []

    def hear(event):
        tasks.append(asyncio.ensure_future(_async_callback(event)))
        return tasks[-1]

    assert verilane.gate(worktree=True, checks=CHECK, on_event=hear, **here).verdict == "no_changes"
    assert all(await asyncio.gather(*tasks))


@slow
@pytest.mark.parametrize("call", [verilane.run, lambda task, **how: asyncio.run(aio.run(task, **how))])
def test_a_callback_that_is_false_is_still_called(call, here, tmp_path):
    how = {"runtime": scripted(tmp_path, command("touch a"), FIX, DONE), "checks": CHECK, **here}
    call("Fix add", on_event=(events := _Recorder()), approve=(asked := _Recorder()), **how)
    assert (events[-1].verdict, [each.summary for each in asked]) == ("verified", ["touch a"])


@slow
def test_a_run_with_someone_to_ask_still_falls_back_after_an_idle_agent(here, tmp_path):
    ladder = [scripted(tmp_path, DONE, name="idle.json"), scripted(tmp_path, FIX, DONE)]
    result = verilane.run("Fix add", runtime=ladder, checks=CHECK, approve=lambda _: True, **here)
    assert [each.verdict for each in result.attempts] == ["no_changes", "verified"]


@slow
@pytest.mark.anyio
async def test_a_run_cancelled_at_a_question_goes_on_asking_when_resumed(here, tmp_path):
    cancel, withdrawn, events = verilane.Cancel(), [], []

    async def never(permission):
        cancel.cancel()
        try:
            await anyio.sleep_forever()
        finally:
            withdrawn.append(permission.summary)

    runtime = scripted(tmp_path, FIX, command("touch a"), command("touch b"), DONE)
    first = await aio.run("Fix add", runtime=runtime, checks=CHECK, approve=never, cancel=cancel, **here)
    assert (first.verdict, first.changed_files, withdrawn) == ("cancelled", ["calc.py"], ["touch a"])
    second = await aio.resume(first, approve=lambda _: True, on_event=events.append, **here)
    assert (second.verdict, "b" in second.changed_files) == ("verified", True)
    assert (events[0].type, events[0].run_id) == ("run.resumed", first.run_id)


@pytest.mark.real
@pytest.mark.parametrize("name", ["codex", "claude"])
def test_a_real_cli_asks_in_a_plain_run(name, repo, tmp_path):
    script = [Shell("sed -i 's/a - b/a + b/' calc.py"), Shell("touch no.txt"), Say("Done.")]
    result, asked = RealCli(name, tmp_path / "cli")._offline(ask_here, script, repo.root)
    assert (result.verdict, result.changed_files, len(asked)) == ("verified", ["calc.py"], 2)
