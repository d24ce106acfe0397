"""Starting the gateway, the manual's example, and agents that work through it to a verdict."""

import json
import shlex
import subprocess
import sys

import pytest

from support.command import CALC, CHECK, VERILANE, verilane
from support.gateways import TOKEN, cli_through_gateway, own_environment, running
from support.manual import examples
from support.model_calls import MODELS, configure
from support.model_server import KEY, SIGNATURE, Reply
from support.real_cli import RealCli

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("args", "env", "code", "words"),
    [
        ([], {}, 2, "Missing argument"),
        (["claude"], {}, 2, "`claude` names no provider"),
        (["a="], {}, 2, "not of the form MODEL or NAME=MODEL"),
        (["a=ollama/x", "a=ollama/y"], {}, 2, "Two models are listed as `a`"),
        (["ollama/x", "--allow-host", "team.test:8417"], {}, 2, "no scheme or port"),
        (["anthropic/x"], {}, 6, "Set ANTHROPIC_API_KEY"),
        (["anthropic/x"], {"ANTHROPIC_API_KEY": "sk-ant-oat01-dummy"}, 6, "belongs to Claude Code"),
        (["openai/x"], {"OPENAI_API_KEY": TOKEN}, 2, "token is also OPENAI_API_KEY"),
    ],
)
def test_it_does_not_start_with_a_model_that_it_may_not_serve(tmp_path, args, env, code, words):
    env = own_environment(tmp_path) | env | {"VERILANE_GATEWAY_TOKEN": TOKEN}
    command = [*VERILANE, "gateway", "--port", "0", *args]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == code and words in done.stderr and TOKEN not in done.stderr, done.stderr


def test_the_manual_s_example(server, tmp_path):
    start, exports = examples("gateway", "sh")[:2]
    server.replies += [Reply("Hello there.")]
    env = server.environ | {"VERILANE_GATEWAY_TOKEN": None, "XDG_STATE_HOME": None}
    with running(tmp_path, *shlex.split(start, comments=True)[2:], env=env) as gateway:
        (tmp_path / "hello.py").write_text(examples("gateway", "python")[0])
        script = exports.replace("http://127.0.0.1:8417/v1", gateway.url) + f"'{sys.executable}' hello.py"
        assert gateway.url in script
        env = own_environment(tmp_path)
        done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.stdout == "Hello there.", done.stderr
        assert gateway.logged().keys() == json.loads(examples("gateway", "json")[0]).keys()
    assert server.seen[0].headers["x-api-key"] == KEY


def test_an_alias_and_a_script_are_served_when_the_operator_lists_them(tmp_path):
    (tmp_path / "steps.yaml").write_text("- say: From the script.")
    config = {"models": {"demo": "scripted/steps.yaml"}}
    with running(tmp_path, "@demo", env={}, config=config) as gateway, gateway.client() as client:
        answer = client.chat.completions.create(model="@demo", messages=[{"role": "user", "content": "Hi"}])
    assert answer.choices[0].message.content == "From the script."


@pytest.mark.real
def test_the_native_lane_works_through_it(gateway, server, make_repo):
    edit = json.dumps({"path": "calc.py", "old": "a - b", "new": "a + b"})
    server.replies += [
        Reply("Look.", [("read_file", '{"path": "calc.py"}')], "Hm."),
        Reply("Half", cut="error"),
    ]
    server.replies += [Reply(calls=[("replace_text", edit)]), Reply("Done.")]
    configure(providers={"team": {"url": gateway.url, "key_env": "TEAM_KEY"}})
    args = ["run", "Fix add.", "-r", "native:team/anthropic", "--check", CHECK, "--json"]
    done = verilane(*args, cwd=make_repo(CALC).root, env={"TEAM_KEY": TOKEN})
    assert done.ending == (0, "verified", "verified"), done.err
    assert done.json["usage"]["output_tokens"] == 150 and SIGNATURE in json.dumps(server.bodies[-1])


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "wire", "shell"),
    [("pi", "gemini", "bash"), ("opencode", "responses", "bash"), ("qwen", "anthropic", "run_shell_command")],
)
def test_a_real_cli_works_through_it(tmp_path, make_repo, name, wire, shell):
    # Qwen takes `sed -i` for an edit, which it refuses in a file that it has not read.
    command = "sed 's/a - b/a + b/' calc.py > fixed && mv fixed calc.py"
    write = (shell, json.dumps({"command": command, "description": "Fix it"}))
    replies = [Reply("I will fix it.", [write], "Hm."), Reply("Done.")]
    args = ["run", "Fix add.", "-r", name, "--check", CHECK, "--json"]
    cli = RealCli(name, tmp_path / "cli")
    done, bodies, log = cli._offline(cli_through_gateway, MODELS[wire], replies, args, make_repo(CALC).root)
    assert json.loads(done.stdout)["verdict"] == "verified", (done.stderr, log)
    assert len(bodies) == 2 and SIGNATURE in json.dumps(bodies[-1])
