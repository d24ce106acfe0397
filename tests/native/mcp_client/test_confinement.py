"""What a stdio server can reach, and what may start at all."""

import fcntl
import os
import socket
import sys

import pytest

from support.command import CALC, FIXED
from support.desks import Scripted, call
from support.servers import notices, office_of, stdio
from verilane.host.backends import select_backend
from verilane.native.providers import keys

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


def shell(server, line):
    return call(f"mcp__{server}__shell", line=line)


async def test_a_server_gets_only_what_it_is_granted(make_repo, backend, tmp_path):
    repo = make_repo(CALC)
    for name in ("data", "out", "private"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    keys.key_file().parent.mkdir(parents=True)
    keys.key_file().write_text("{}")
    granted = stdio(
        read=[str(tmp_path / "data")],
        write=[str(tmp_path / "out")],
        workspace=True,
        network=True,
        env={"COPY": "{workspace}"},
        pass_env=["MY_TOKEN"],
    )
    env = {"MY_TOKEN": "mine-1234567890", "OTHER_TOKEN": "other-1234567890"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"{sys.executable} -c 'import socket; socket.create_connection({listener.getsockname()})'"
        connect = connect.replace("'127.0.0.1'", '"127.0.0.1"') + " && echo reached"
        cases = [
            ("bare", f"cat {repo.root}/calc.py", "failed"),
            ("bare", f"cat {tmp_path}/data/file", "failed"),
            ("bare", connect, "failed"),
            ("bare", 'echo "[$MY_TOKEN$OTHER_TOKEN]"; ls -A', "[]\n"),
            ("wide", connect, "reached\n"),
            ("wide", 'echo "${#MY_TOKEN}$OTHER_TOKEN"', "15\n"),
            ("wide", "cat $COPY/calc.py", FIXED),
            ("wide", f"cat {repo.root}/calc.py", "failed"),  # Where an editable install would look.
            ("wide", "echo x > $COPY/planted", "failed"),
            ("wide", f"echo x > {repo.root}/calc.py", "failed"),
            ("wide", f"cat {tmp_path}/data/file", "data"),
            ("wide", f"echo x > {tmp_path}/data/file", "failed"),
            ("wide", f"cat {tmp_path}/private/file", "failed"),
            ("wide", f"cat {keys.key_file()}", "failed"),
            ("wide", f"echo x > {tmp_path}/out/file && echo written", "written\n"),
        ]
        async with office_of(repo, backend, env, bare=stdio(), wide=granted) as office:
            _, *answers, token = await office.use(
                call("write_file", path="calc.py", content=FIXED),
                *(shell(server, line) for server, line, _ in cases),
                shell("wide", "echo $MY_TOKEN"),
            )
            assert b"planted" not in office.desk.patch()
    assert [(*case[:2], answer.text) for case, answer in zip(cases, answers, strict=True)] == cases
    assert token.text.startswith("[redacted:")
    assert (repo.root / "calc.py").read_text() == CALC["calc.py"]


async def test_what_a_server_started_dies_with_the_turn(make_repo, tmp_path):
    (folder := tmp_path / "out").mkdir()
    lock = folder / "lock"

    def held():
        with lock.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    async def look():
        assert held()
        return "Done."

    async with office_of(make_repo(CALC), s=stdio(sandbox=False)) as office:
        line = f"exec 9>{lock}; flock 9; setsid sleep 999 >/dev/null 2>&1 &"
        assert (await office.run(Scripted(shell("s", line), look))).failure is None
    assert not held()


async def test_the_repository_supplies_no_program_and_logins_are_not_granted(make_repo, tmp_path):
    repo = make_repo(CALC | {"bin/own-server": "#!/bin/sh\n"})
    (own := repo.root / "bin/own-server").chmod(0o755)
    home = tmp_path / "home"
    for folder in (".ssh", ".claude/plugins", "bin"):
        (home / folder).mkdir(parents=True)
    (home / "bin/link").symlink_to(own)
    (home / "bin/script").write_text(f"#!{own}\n")
    (home / "bin/script").chmod(0o755)
    inside, login = "lies in the repository", "holds logins or keys"
    cases = {
        "on-path": ({"command": ["own-server"]}, "is not on PATH, outside the repository"),
        "by-path": ({"command": [str(own)], "sandbox": False}, inside),
        "by-link": ({"command": ["~/bin/link"]}, inside),
        "by-shebang": ({"command": ["~/bin/script"]}, inside),
        "by-argument": ({"command": ["sh", str(own)]}, inside),
        "source": (stdio(write=[str(repo.root / "bin")]), "would open the repository"),
        "above": (stdio(write=[str(tmp_path)]), "would open the repository"),
        "home": (stdio(read=["~/"]), login),
        "ssh": (stdio(read=["~/.ssh"]), login),
        "cli": (stdio(read=["~/.claude/plugins"]), login),
        "typo": (stdio(read=["~/nothing"]), "does not exist"),
    }
    env = {"HOME": str(home), "PATH": f"{own.parent}:bin:{os.environ['PATH']}"}
    async with office_of(repo, env=env, **{name: case[0] for name, case in cases.items()}) as office:
        await office.run(Scripted("Done."))
    said = {text.split("`")[1]: text for text in notices(office)}
    for name, (_, words) in cases.items():
        assert words in said[name]


async def test_no_server_runs_bare_by_accident(make_repo):
    async with office_of(make_repo(CALC), await select_backend("none"), s=stdio()) as office:
        await office.run(Scripted("Done."))
    assert "was not started, since there is no sandbox" in notices(office)[0]


@pytest.mark.parametrize("sandbox", [True, False])
async def test_a_server_has_the_limits_of_a_check(make_repo, sandbox):
    lines = {
        "memory": (
            f"{sys.executable} -c 'x = b\"x\" * 300_000_000; import time; time.sleep(99)'",
            "200 MB of memory",
        ),
        "process": ("for n in $(seq 40); do sleep 99 & done; wait", "20 processes at once"),
        "disk": ("head -c 200000000 /dev/zero > big; sleep 99", "5 MB of files"),
    }
    servers = {name: {"command": ["sh", "-c", line], "sandbox": sandbox} for name, (line, _) in lines.items()}
    async with office_of(make_repo(CALC), **servers) as office:
        office.afresh(memory_limit=200_000_000, process_limit=20, disk_limit=5_000_000)
        await office.run(Scripted("Done."))
    said = {text.split("`")[1]: text for text in notices(office)}
    for name, (_, words) in lines.items():
        assert f"{words}, and was stopped. If it needs that much, raise --{name}-limit." in said[name]
