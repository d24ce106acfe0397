"""A real `verilane gateway` process on loopback, and the official client pointed at it."""

import json
import os
import queue
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass

from support.command import VERILANE
from support.model_calls import MODELS
from support.model_server import ModelServer
from verilane.runtimes.scripted import point_at

TOKEN = "token-for-the-gateway-s-clients"
EVERY_WIRE = [f"{wire}={model}" for wire, model in MODELS.items()]


@dataclass
class Running:
    process: subprocess.Popen
    url: str
    lines: queue.Queue

    def client(self, kind="OpenAI", **more):
        import openai

        http = getattr(openai, "DefaultHttpxClient" if kind == "OpenAI" else "DefaultAsyncHttpxClient")
        given = {"base_url": self.url, "api_key": TOKEN, "max_retries": 0, "timeout": 60, **more}
        return getattr(openai, kind)(**given, http_client=http(trust_env=False))

    def logged(self, **wanted):
        """The next line of the log that has these fields. Every line must be JSON."""
        while not wanted.items() <= (line := json.loads(self.lines.get(timeout=60))).items():
            pass
        return line

    def stop(self):
        """Returns the exit code, and the lines of the log that were not read."""
        self.process.terminate()
        return self.process.wait(60), list(iter(self.lines.get, None))


def own_environment(folder):
    """No key, login or setting of this machine."""
    places = {f"XDG_{name}_HOME": str(folder / name.lower()) for name in ("CONFIG", "STATE", "CACHE")}
    path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
    keyring = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
    return {"PATH": path, "HOME": str(folder), "LANG": "C.UTF-8", **places, **keyring}


@contextmanager
def running(folder, *args, env, config=None):
    """`env` may set a variable to None, to leave it out."""
    if config:
        (folder / "config/verilane").mkdir(parents=True)
        (folder / "config/verilane/config.yaml").write_text(json.dumps(config))
    env = {**own_environment(folder), "VERILANE_GATEWAY_TOKEN": TOKEN, **env}
    with subprocess.Popen(
        [*VERILANE, "gateway", "--port", "0", *args],
        cwd=folder,
        env={name: value for name, value in env.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        lines = queue.Queue()

        def read():
            for line in process.stderr:
                lines.put(line)
            lines.put(None)

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        try:
            first = process.stdout.readline()
            assert first.startswith("Listening on "), list(iter(lines.get, None))
            yield Running(process, first.split()[-1], lines)
        finally:
            process.kill()
            reader.join()


def cli_through_gateway(cli, model, replies, args, cwd):
    """For `offline`: `verilane ARGS`, with a real CLI that reaches `model` through a gateway."""
    scripted = cli.runtime.scripted
    token = {"VERILANE_GATEWAY_TOKEN": "scripted-dummy-key"}
    with (
        ModelServer(*replies) as server,
        running(cli.folder, f"scripted={model}", env=server.environ | token) as gateway,
    ):
        pointed = point_at(gateway.url.removesuffix("/v1"), cli.runtime, cli.home)
        env = {"PATH": cli.path, "HOME": str(cli.home), "LANG": "C.UTF-8", **pointed}
        more = ["-m", scripted.model, *(word for name in scripted.env for word in ("--pass-env", name))]
        done = subprocess.run([*VERILANE, *args, *more], cwd=cwd, env=env, capture_output=True, text=True)
        return done, server.bodies, gateway.stop()[1]
