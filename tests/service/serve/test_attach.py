"""`verilane attach`, with a real server process. Only the model is scripted."""

import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pexpect
import pytest

from support.chats import DONE, FIX, command, edit, scripted
from support.command import CALC, CHECK, FIXED, VERILANE, WRONG, environment, verilane
from support.served import PATIENCE, serving, until

pytestmark = pytest.mark.slow

TOKEN = {"VERILANE_TOKEN": "a-token-for-these-tests"}
ASKS = command("python3 -c 'print(6 * 7)'")


@pytest.fixture
def repo(make_repo):
    return make_repo({**CALC, "verilane.yaml": f"checks: [{CHECK}]\n"})


def attach(url, run, *flags, env=TOKEN):
    return verilane("attach", run, "--server", url, *flags, cwd="/", env=env)


@contextmanager
def attached(server, run, folder, *flags):
    """The process, once the run waits for an approval, and the file that has its stderr."""
    log, argv = folder / "attach.log", [*VERILANE, "attach", f"{server.url}/v1/runs/{run}", "--json", *flags]
    with (
        log.open("wb") as file,
        subprocess.Popen(argv, env=environment(TOKEN), stdout=subprocess.PIPE, stderr=file) as process,
    ):
        try:
            until(lambda: process.poll() is not None or "approval asked" in log.read_text())
            yield process, log
        finally:
            process.kill()


def test_it_shows_the_run_and_exits_with_its_code(repo, tmp_path):
    right = scripted(tmp_path, FIX, {"say": "Done \x1b]0;title\x07 \u2028 here."})
    wrong = scripted(tmp_path, edit("a - b", "a * b"), DONE, name="wrong.json")
    with serving(tmp_path, "--repo", repo.root, "-r", right, "-r", wrong, "--repair", 0, env=TOKEN) as server:
        run = server.create("run", task="Fix add.")
        done = attach(server.url, run)
        assert (done.code, "\nverified\n" in done.out) == (0, True)
        assert "| Done \\x1b]0;title\\x07 \\u2028 here." in done.err
        (tmp_path / "token").write_text(f"{server.token}\r\n", "utf-16")
        done = attach(server.url, run, "--json", "--token-file", tmp_path / "token", env={})
        assert done.json == server.status(run)["result"]

        done = attach(server.url, server.create("gate", patch=repo.patch({"calc.py": WRONG}).decode()))
        assert (done.code, "add is wrong" in done.out) == (1, True)
        done = attach(server.url, server.create("compare", task="Fix add.", runtimes=[wrong, right]))
        assert (done.code, f"Winner: {right}" in done.out) == (0, True)

        for name, flags, env, code in (
            ("1-none", [], TOKEN, "unknown_run"),
            ("../server", [], TOKEN, "bad_usage"),
            (run, [], {"VERILANE_TOKEN": "not-the-token-of-this-server"}, "unauthorized"),
            (run, [], {}, "bad_token"),
            (run, ["--approve"], TOKEN, "bad_token"),
            (run, ["--approve"], {**TOKEN, "VERILANE_APPROVAL_TOKEN": "x" * 20}, "bad_usage"),
            (run, ["--server", server.url.replace("//", "//me:secret@")], TOKEN, "bad_usage"),
        ):
            done = attach(server.url, name, "--json", *flags, env=env)
            assert (done.code, done.json["error"]["code"], "secret" in done.err) == (2, code, False)


def test_it_needs_no_extra(repo, tmp_path):
    absent = (
        "import sys; sys.modules.update(dict.fromkeys(['fastapi', 'starlette', 'uvicorn', 'websockets']))"
    )
    with serving(tmp_path, "--repo", repo.root, env=TOKEN) as server:
        run = server.create("gate", patch=repo.patch({"calc.py": FIXED}).decode())
        code = f"{absent}; from verilane.cli.main import main; main()"
        argv = [sys.executable, "-c", code, "attach", run, "--server", server.url]
        done = subprocess.run(argv, env=environment(TOKEN), capture_output=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr


def test_ctrl_c_detaches_and_a_terminal_answers_approvals(repo, tmp_path):
    runtime = scripted(tmp_path, command("python3 -c 'print(1)'"), ASKS, FIX, DONE)
    with serving(tmp_path, "--repo", repo.root, "-r", runtime, env=TOKEN) as server:
        run = server.create("run", task="Fix add.", approvals=True)
        with attached(server, run, tmp_path) as (process, _):
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 130
            assert json.load(process.stdout)["error"]["code"] == "detached"
        assert server.status(run)["state"] == "running"

        approver = {"VERILANE_APPROVAL_TOKEN": verilane("approver", "--run", run, cwd=tmp_path).out}
        argv = [*VERILANE[1:], "attach", run, "--server", server.url, "--approve"]
        env = environment({**TOKEN, **approver, "NO_COLOR": "1"})
        with pexpect.spawn(sys.executable, argv, env=env, timeout=PATIENCE) as terminal:
            terminal.sendline("y")  # Typed ahead, so it answers nothing.
            for shown, answer in (("print(1)", "n"), ("print(6 * 7)", "y")):
                terminal.expect_exact(f"│ python3 -c '{shown}'".encode())
                terminal.expect_exact("Allow it?")
                terminal.sendline(answer)
            terminal.expect(pexpect.EOF)
            assert terminal.wait() == 0
        decided = [each for each in server.follow(run) if each["type"] == "approval.decided"]
        assert [each["allowed"] for each in decided if each["permission"]["effect"] == "execute"] == [
            False,
            True,
        ]


def test_it_goes_on_from_the_last_event_after_a_restart(repo, tmp_path):
    flags = ["--repo", repo.root, "-r", scripted(tmp_path, FIX, ASKS, DONE)]
    with serving(tmp_path, *flags, env=TOKEN) as server:
        run = server.create("run", task="Fix add.", approvals=True)
        with attached(server, run, tmp_path, "--resume", "--retry", "300") as (process, log):
            server.stop()
            again = [*flags, "--port", server.url.rpartition(":")[2], "--approval-timeout", 1]
            with serving(tmp_path, *again, env=TOKEN):
                assert process.wait(PATIENCE) == 0, log.read_text()
            assert json.load(process.stdout)["verdict"] == "verified"
    assert (log.read_text().count("tool replace_text"), "Connected again" in log.read_text()) == (1, True)


def test_a_server_that_stays_away_or_lost_the_run_is_an_error(repo, tmp_path):
    flags = ["--repo", repo.root, "-r", scripted(tmp_path, ASKS, DONE)]
    with serving(tmp_path, *flags, env=TOKEN) as server:
        run = server.create("run", task="Fix add.", approvals=True)
        with attached(server, run, tmp_path, "--retry", "0") as (process, _):
            server.stop(signal.SIGKILL)
            assert process.wait(PATIENCE) == 6
            assert json.load(process.stdout)["error"]["code"] == "server_unreachable"
    with serving(tmp_path, *flags, env=TOKEN) as server:
        done = attach(server.url, run, "--json")
    assert (done.code, done.json["error"]["code"]) == (6, "interrupted")


def test_an_address_with_no_server_of_ours_is_an_error():
    class Stranger(BaseHTTPRequestHandler):
        def do_GET(self):
            status = int(self.path.rpartition("/")[2])
            self.send_response(status)
            self.send_header("Location", "/v1/runs/400")
            self.end_headers()
            self.wfile.write(
                b'{"error": {"code": "x", "message": "\\u001b[2J"}}' if status == 400 else b"<html>"
            )

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = attach(f"http://127.0.0.1:{deaf.getsockname()[1]}", "1", "--json")
    assert (done.code, done.json["error"]["code"]) == (6, "server_unreachable")
    with HTTPServer(("127.0.0.1", 0), Stranger) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        ends = [attach(f"http://127.0.0.1:{server.server_port}", name, "--json") for name in (200, 302, 400)]
        server.shutdown()
    assert [each.json["error"]["code"] for each in ends] == ["bad_answer", "bad_answer", "x"]
    assert "\\x1b[2J" in ends[2].err
