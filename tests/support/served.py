"""A real `verilane serve` process on a free loopback port, and a client for it."""

import json
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from support.command import FIXED, VERILANE, environment, verilane

PATIENCE = 300
FIX = {"tool": "write_file", "args": {"path": "calc.py", "content": FIXED}}
ASK = {"tool": "run_command", "args": {"command": "echo let-in"}}
"""No rule permits it, so a run with `approvals` stands still there until it is answered."""
DONE = {"say": "Done."}


def own_folders(folder):
    """For a server that outlasts one test."""
    return {f"XDG_{name}_HOME": str(folder / name.lower()) for name in ("CONFIG", "STATE", "CACHE")}


def refusal(answer):
    return answer.status_code, answer.json()["error"]["code"]


def until(probe):
    """What `probe` returns, once that is true."""
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def script(folder, name, *steps):
    """The runtime that plays these steps in place of a model."""
    path = Path(folder, f"{name}.json")
    path.write_text(json.dumps(steps))
    return f"native:scripted/{path}"


class Server:
    def __init__(self, process, log, env, verify):
        self.process, self.log, self.env = process, log, env
        self.url, origin = until(self._announced).groups()
        self.token = (
            env[origin[1:]] if origin.startswith("$") else Path(origin).read_text("utf-8-sig").strip()
        )
        self.headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(
            base_url=self.url, headers=self.headers, timeout=PATIENCE, trust_env=False, verify=verify
        )

    def _announced(self):
        assert self.process.poll() is None, self.log.read_text()
        return re.search(r"Listening on (\S+)\. The token is in (.+)\.\n", self.log.read_text())

    def post(self, kind, key=None, **body):
        headers = {"Idempotency-Key": key} if key else {}
        return self.http.post(
            "/v1/runs", json={"kind": kind, "repository": "project", **body}, headers=headers
        )

    def create(self, kind, **body):
        answer = self.post(kind, **body)
        assert answer.status_code == 201, answer.text
        return answer.json()["id"]

    def status(self, run):
        return self.http.get(f"/v1/runs/{run}").raise_for_status().json()

    def follow(self, run, **params):
        with self.http.stream("GET", f"/v1/runs/{run}/events", params=params) as answer:
            yield from map(json.loads, answer.raise_for_status().iter_lines())

    def reach(self, run, kind, **params):
        """Wait for the first event of that type."""
        return next(event for event in self.follow(run, **params) if event["type"] == kind)

    def ended(self, run):
        self.reach(run, "stream.end")
        return self.status(run)

    def held(self, **body):
        """A run that has come to `ASK`."""
        run = self.create("run", task="Fix it.", approvals=True, **body)
        self.question(run)
        return run

    def question(self, run):
        def asked():
            status = self.status(run)
            assert status["state"] in ("queued", "running"), status
            return status["approvals"]

        return until(asked)[0]

    def approver(self, *args):
        """The headers of one who has an approval token."""
        done = verilane("approver", *args, cwd=self.log.parent, env=self.env)
        assert done.code == 0, done.err
        return {"Authorization": f"Bearer {done.out.strip()}"}

    def answer(self, run, answer="once", headers=None):
        path = f"/v1/approvals/{self.question(run)}"
        return self.http.post(path, json={"answer": answer}, headers=headers or self.approver())

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)


@contextmanager
def serving(folder, *args, env=None, verify=False):
    """Its stderr goes to a file in `folder`, and must show no crash."""
    log, env = Path(folder, f"serve-{time.monotonic_ns()}.log"), environment(env)
    with log.open("wb") as file:
        command = [*VERILANE, "serve", "--port", "0", *map(str, args)]
        process = subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stderr=file)
    try:
        server = Server(process, log, env, verify)
        with server.http:
            yield server
        server.stop()
        assert not re.search(f"Traceback|bug in Verilane|{re.escape(server.token)}", log.read_text()), (
            log.read_text()
        )
    finally:
        process.kill()
        process.wait()
