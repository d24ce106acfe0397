"""The WebSocket conversation, with a real server process. Only the model is scripted."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import jsonschema
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from support.chats import DONE, FIX, command, edit, scripted, write
from support.command import BROKEN, CALC, CHECK, environment, verilane
from support.manual import DOCS, examples
from support.served import PATIENCE, serving, until
from verilane.runs.shelves import runs_dir

pytestmark = pytest.mark.slow

FRAMES = jsonschema.Draft202012Validator(json.loads((DOCS / "schemas/v1/server-frame.json").read_text()))
ASKS = command("python3 -c 'print(6 * 7)'")


@pytest.fixture
def repo(make_repo):
    return make_repo({**CALC, "verilane.yaml": f"checks: [{CHECK}]\n"})


class Talk:
    def __init__(self, socket):
        self.socket, self.events = socket, []

    def say(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def until(self, kind):
        """The next frame or event of that type. Any error on the way is a failure."""
        while True:
            frame = json.loads(self.socket.recv(PATIENCE))
            FRAMES.validate(frame)
            if frame["type"] == "turn.event":
                self.events.append(frame := frame["event"])
            if frame["type"] == kind:
                return frame
            assert frame["type"] not in ("error", "turn.ended"), frame

    def refused(self, kind, **fields):
        self.say(kind, **fields)
        return self.until("error")["error"]

    def start(self, text, **fields):
        self.say("send", text=text, **fields)
        return self.until("turn.queued")["run"]

    def turn(self, text):
        self.start(text)
        return self.until("turn.ended")["status"]


def dial(server, headers=None, **how):
    url = server.url.replace("http", "ws") + "/v1/conversation"
    return connect(url, additional_headers=server.headers if headers is None else headers, proxy=None, **how)


@contextmanager
def talking(server, kind="open", **fields):
    with dial(server) as socket:
        talk = Talk(socket)
        talk.say(kind, **({"repository": "project"} if kind == "open" else {}), **fields)
        talk.until("ready")
        yield talk


def test_turns_build_on_each_other_and_each_has_a_verdict(repo, tmp_path):
    first = scripted(
        tmp_path, edit("a - b", "a * b"), {"say": "It multiplies."}, edit("a * b", "a + b"), DONE
    )
    second = scripted(tmp_path, write("more.txt", "x\n"), DONE, name="second.json")
    with serving(tmp_path, "--repo", repo.root, "-r", first, "-r", second) as server:
        with talking(server, settings={"repair": 0}) as talk:
            assert talk.turn("Fix add.")["verdict"] == "failed"
            kinds = [each["type"] for each in talk.events]
            said = kinds.index("agent.message")
            assert kinds.index("tool.finished") < kinds.index("agent.delta")
            assert "agent.delta" not in kinds[said:]
            assert "".join(e["text"] for e in talk.events if e["type"] == "agent.delta").startswith("It ")
            stored = [each["seq"] for each in talk.events if each["seq"]]
            assert (stored, kinds[-1]) == (list(range(1, len(stored) + 1)), "run.finished")
            assert talk.turn("No, add.")["verdict"] == "verified"
            talk.say("switch", runtime=second)
            assert talk.until("ready")["runtime"] == second
            last = talk.turn("Add a file.")
        assert (last["verdict"], last["result"]["changed_files"]) == ("verified", ["calc.py", "more.txt"])
        assert "a + b" in server.http.get(f"/v1/runs/{last['id']}/artifacts/changes.patch").text
    assert repo.read("calc.py") == BROKEN


def test_a_turn_outlasts_its_socket_and_is_steered_and_approved(repo, tmp_path):
    with serving(tmp_path, "--repo", repo.root, "-r", scripted(tmp_path, ASKS, FIX, DONE)) as server:
        with talking(server, approvals=True) as talk:
            run = talk.start("Fix add.", key="once")
            seen = talk.until("approval.requested")["seq"]
        with talking(server, approvals=True) as talk:
            assert talk.start("Fix add.", key="once") == run
        with talking(server, "rejoin", run=run, after=seen) as talk:
            talk.say("steer", text="Mind the sign.")
            assert talk.refused("send", text="More.")["code"] == "turn_active"
            (approval,) = until(lambda: server.status(run)["approvals"])
            path, answer = f"/v1/approvals/{approval}", {"answer": "once"}
            assert server.http.post(path, json=answer).status_code == 403
            approver = {"Authorization": f"Bearer {verilane('approver', cwd=tmp_path).out.strip()}"}
            assert server.http.post(path, json=answer, headers=approver).status_code == 204
            ended = talk.until("turn.ended")
        assert (ended["status"]["verdict"], ended["unheard"]) == ("verified", [])
        assert (talk.events[0]["seq"], talk.events[0]["allowed"]) == (seen + 1, True)
        assert [each["text"] for each in talk.events if each["type"] == "user.message"] == ["Mind the sign."]
        with pytest.raises(InvalidStatus, match="401"):
            dial(server, approver)


def test_cancel_keeps_the_work_and_the_queue_is_bounded(repo, tmp_path):
    flags = ["-r", scripted(tmp_path, FIX, ASKS, DONE), "--jobs", 1, "--max-queue", 1]
    with (
        serving(tmp_path, "--repo", repo.root, *flags) as server,
        talking(server, approvals=True) as talk,
        talking(server) as second,
        talking(server) as third,
    ):
        talk.start("Fix add.")
        talk.until("approval.requested")
        second.start("Wait.")
        assert third.refused("send", text="No room.")["code"] == "queue_full"
        assert second.refused("steer", text="Early.")["code"] == "no_turn"
        second.say("cancel")
        assert second.until("turn.ended")["status"]["bundles"] == []
        talk.say("cancel")
        assert talk.until("turn.ended")["status"]["verdict"] == "cancelled"
        assert talk.turn("Go on.")["verdict"] == "verified"


def test_a_conversation_goes_on_after_a_kill_under_the_flags_of_the_new_server(repo, tmp_path):
    flags = ["--repo", repo.root, "-r", scripted(tmp_path, FIX, ASKS, DONE)]
    with (
        serving(tmp_path, *flags, "--service", "127.0.0.1:1") as server,
        talking(server, approvals=True) as talk,
    ):
        run = talk.start("Fix add.")
        talk.until("approval.requested")
        server.stop(signal.SIGKILL)
    with serving(tmp_path, *flags) as server, talking(server, "rejoin", run=run) as talk:
        assert talk.until("turn.ended")["status"]["state"] == "interrupted"
        status = talk.turn("Go on.")
    request = json.loads((runs_dir() / status["bundles"][0] / "request.json").read_text())
    assert (status["verdict"], request["turn"]["number"], request["settings"]["services"]) == (
        "verified",
        2,
        [],
    )


def test_a_socket_has_the_guards_of_the_other_routes(repo, tmp_path):
    flags = ["-r", scripted(tmp_path, DONE), "--max-readers", 1, "--max-body", "1M"]
    with serving(tmp_path, "--repo", repo.root, *flags) as server:
        for status, headers in (
            (401, {}),
            (401, {"Authorization": "Bearer another-token-of-some-length"}),
            (403, {**server.headers, "Origin": "http://pages.invalid"}),
        ):
            with pytest.raises(InvalidStatus, match=str(status)):
                dial(server, headers)
        gated = server.create("gate", patch=repo.patch({"notes.txt": "x\n"}).decode())
        with dial(server) as socket:
            with pytest.raises(InvalidStatus, match="429"):
                dial(server)
            talk, here = Talk(socket), {"repository": "project"}
            for raw in ("{", "[]", '{"type": "apply"}', "[" * 100_000, b"\0"):
                socket.send(raw)
                assert talk.until("error")["error"]["code"] == "bad_request"
            for kind, fields, code, cause in (
                ("send", {"text": "Hello."}, "not_open", "first frame"),
                ("open", {}, "bad_request", "`repository`"),
                ("open", {"repository": str(repo.root)}, "unknown_repository", "project"),
                ("open", {**here, "runtime": "native:scripted/other.json"}, "runtime_refused", "on offer"),
                ("open", {**here, "settings": {"sandbox": "none"}}, "bad_request", "cannot be set"),
                ("open", {**here, "settings": {"timeout": 10**6}}, "setting_refused", "timeout"),
                ("open", {**here, "follows": "x"}, "bad_request", "follows"),
                ("rejoin", {"run": "last"}, "unknown_run", "last"),
                ("rejoin", {"run": gated}, "not_resumable", "gate"),
            ):
                error = talk.refused(kind, **fields)
                assert (error["code"], cause in error["message"]) == (code, True), error
            talk.say("open", **here)
            talk.until("ready")
            assert talk.refused("open", **here)["code"] == "already_open"
            assert talk.refused("switch", runtime="claude")["code"] == "runtime_refused"
            assert talk.refused("send", text=" ")["code"] == "empty_task"
            assert talk.refused("cancel")["code"] == "no_turn"
            with pytest.raises(ConnectionClosed, match="1009"):
                talk.refused("send", text="x" * 2**21)
        assert server.post("run", task="x", follows=None).status_code == 422


def test_the_manuals_example(repo, tmp_path):
    (example,) = (each for each in examples("serve", "python") if "/v1/conversation" in each)
    with serving(tmp_path, "--repo", repo.root, "-r", scripted(tmp_path, FIX, DONE, DONE)) as server:
        code = example.replace("127.0.0.1:8470", server.url.removeprefix("http://"))
        env = environment({"VERILANE_TOKEN": server.token, "no_proxy": "127.0.0.1"})
        done = subprocess.run(
            [sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=300
        )
    assert done.stdout.split() == ["verified", "verified"], done.stderr
