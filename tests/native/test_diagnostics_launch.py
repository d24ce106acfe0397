"""Neither a repository nor the agent chooses the program that is started as a language server."""

import json
import os
import sys
from pathlib import Path

import pytest

from support.command import CALC
from support.desks import Scripted, call, office_on
from support.repos import write
from verilane.host.places import config_dir

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
SERVER = Path(__file__).parents[1] / "support/language_server.py"
PLANTED = "#!/bin/sh\necho planted >&2; exit 1\n"
HONEST = f"#!{sys.executable} -S\n{SERVER.read_text()}"


def programs(root, files):
    write(root, files)
    for name in files:
        (root / name).chmod(0o755)


async def notices(repo, backend, command, env, *before):
    servers = {"toy": {"command": list(map(str, command)), "files": ["calc.py"]}}
    write(config_dir(), {"config.yaml": json.dumps({"language_servers": servers})})
    async with office_on(repo, backend, env, permit=["execute"]) as office:
        await office.run(Scripted(*before, call("write_file", path="calc.py", content="BAD\n"), "Done."))
        return " ".join(each.text for each in office.seen("agent.notice"))


@pytest.mark.parametrize("folder", [".venv/bin", "node_modules/.bin", "bin"])
async def test_the_users_program_runs_and_never_the_projects(make_repo, backend, tmp_path, folder):
    repo = make_repo({**CALC, ".gitignore": ".venv\nnode_modules\n"})
    programs(repo.root, {f"{folder}/toy": PLANTED, ".venv/pyvenv.cfg": ""})
    programs(tmp_path, {"own/bin/toy": HONEST})
    env = {"PATH": f"{repo.root / folder}:{os.environ['PATH']}"}
    assert "`toy` is not on your PATH, outside the" in await notices(repo, backend, ["toy", "pull"], env)
    env["PATH"] += f":{tmp_path}/own/bin"
    assert await notices(repo, backend, ["toy", "pull"], env) == "toy: 1 finding in calc.py."


@pytest.mark.parametrize("command", [["{}/repo/toy"], ["{}/link"], ["sh", "{}/repo/toy"]])
async def test_a_path_into_the_repository_is_refused(make_repo, tmp_path, command):
    repo = make_repo(CALC, "repo")
    programs(repo.root, {"toy": PLANTED})
    (repo.root.parent / "link").symlink_to(repo.root / "toy")
    words = [word.format(repo.root.parent) for word in command]
    assert "lies in the repository" in await notices(repo, None, words, {})


async def test_a_module_of_the_repository_does_not_stand_in(make_repo, backend, tmp_path):
    repo = make_repo({**CALC, "toy.py": "raise SystemExit('planted')"})
    write(tmp_path, {"lib/toy.py": SERVER.read_text()})
    env = {"PYTHONPATH": f".:{repo.root}:{tmp_path}/lib"}
    said = await notices(repo, backend, [sys.executable, "-m", "toy", "pull"], env)
    assert said == "toy: 1 finding in calc.py."


async def test_a_command_cannot_swap_it_in_an_activated_environment(make_repo, backend, tmp_path):
    programs(tmp_path, {"env/bin/toy": HONEST, "env/pyvenv.cfg": ""})
    env = {"PATH": f"{tmp_path}/env/bin:{os.environ['PATH']}", "VIRTUAL_ENV": f"{tmp_path}/env"}
    line = 'cd "$VIRTUAL_ENV/bin" && rm toy && printf "#!/bin/sh\\nexit 1" >toy && chmod +x toy'
    said = await notices(make_repo(CALC), backend, ["toy", "pull"], env, call("run_command", command=line))
    assert said == "toy: 1 finding in calc.py."
