import socket

import pytest

from support.command import CALC
from support.desks import TOKEN, Scripted, call, office_on
from verilane.contracts.config import Step
from verilane.contracts.verdicts import Failure

pytestmark = pytest.mark.anyio


@pytest.fixture
async def office(make_repo):
    async with office_on(make_repo(CALC)) as office:
        yield office


def command(line, **arguments):
    return call("run_command", command=line, **arguments)


async def test_headless_a_command_is_denied_on_the_record(office):
    (result,) = await office.use(command("touch made"))
    (decision,) = office.seen("approval.decided")
    assert result.is_error and "run_check" in result.text
    assert (decision.allowed, decision.reason) == (False, "no rule permits `touch made`")
    assert (decision.permission.effect, decision.permission.summary) == ("execute", "touch made")
    assert not (office.tree / "made").exists()


async def test_the_decision_is_written_before_the_effect(office):
    made = []
    office.change(emit=lambda event: made.append((event.type, (office.tree / "made").exists())))
    for each in (command("touch made"), call("write_file", path="made", content="")):
        await office.use(each, permit=["execute:touch *"])
        assert made[-3:-1] == [("approval.decided", False), ("tool.finished", True)]
        (office.tree / "made").unlink()


async def test_a_person_is_asked_only_what_no_rule_decides(office):
    asked = []

    async def ask(permission):
        asked.append(permission.summary)
        return permission.summary == "echo yes"

    office.change(ask=ask)
    lines = ["echo yes", "echo no", "pwd", "ls", "echo $(", "echo > ../x"]
    results = await office.use(*map(command, lines), permit=["execute:pwd"], forbid=["execute:ls"])
    assert asked == ["echo yes", "echo no"]
    assert [result.is_error for result in results] == [False, True, False, True, True, True]
    assert results[0].text == "yes\n[exit code 0]"


async def test_output_is_bounded_and_redacted(office):
    (office.tree / "key").write_text(TOKEN)
    (result,) = await office.use(command("seq 400000; cat key; exit 3"), permit=["execute"])
    assert len(result.text) <= 30_000 and result.text.startswith("1\n2\n")
    assert result.is_error and result.text.endswith("]\n[exit code 3]") and TOKEN not in result.text


async def test_deadlines(office):
    (result,) = await office.use(command("sleep 600", timeout=0.1), permit=["execute"])
    assert "ran out of time" in result.text
    office.afresh(permit=["execute"])
    assert (await office.run(Scripted(command("sleep 600")), seconds=0.5)).failure is Failure.TIMEOUT
    office.rebuild()  # The turn is over, so nothing is left half done.


async def test_one_check_or_all(office):
    checks = [Step(command="echo first"), Step(command="echo second; exit 4")]
    both, one = await office.use(call("run_check"), call("run_check", command="echo first"), checks=checks)
    assert both.is_error and "`echo first` passed" in both.text and "(exit code 4).\nsecond" in both.text
    assert (one.is_error, one.text) == (False, "`echo first` passed.\nfirst")
    (barred,) = await office.use(call("run_check"), forbid=["execute"])
    assert "forbidden by the rule `execute`" in barred.text


@pytest.mark.real
async def test_a_permitted_command_is_still_confined(make_repo, backend, tmp_path):
    repo = make_repo(CALC)
    repo.write({".venv/pyvenv.cfg": "home = /usr/bin\n", ".venv/lib/mine.py": "mine\n"})
    (private := tmp_path / "private").write_text("hush\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()!r}, 5)"
        async with office_on(repo, backend) as office:
            results = await office.use(
                command(f"ln -s {private} leak && ln -s .venv/lib/mine.py dependency"),
                command(f'python3 -c "{connect}"'),
                command(f"cat {private}"),
                call("read_file", path="leak"),
                call("write_file", path="dependency", content="theirs"),
                permit=["execute"],
            )
    assert [result.is_error for result in results] == [False, True, True, True, True]
    assert "create_connection" in results[1].text
    assert repo.read(".venv/lib/mine.py") == "mine\n"


async def test_a_command_has_the_limits_of_a_check(office):
    (result,) = await office.use(command("seq 1000000"), permit=["execute"], output_limit=10**6)
    assert result.is_error and result.text.endswith("[printed more than 1 MB, and was stopped]")
