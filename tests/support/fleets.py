"""A real Temporal server on loopback, and real `verilane worker` processes."""

import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import anyio
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest

from support.command import VERILANE, environment
from support.needs import missing
from verilane.contracts.fleet import Fleet
from verilane.fleet.connection import connect
from verilane.fleet.watching import Queues


def until(condition, what, seconds=180):
    """The first true value. The limit only keeps a broken test from hanging."""
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Process:
    def __init__(self, argv, folder, env, ready):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._log = folder, folder / "log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                list(map(str, argv)), cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.pid = self.process.pid
        try:
            self.wait_for(ready)
        except BaseException:
            self.kill()
            raise

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, text):
        until(lambda: text in self.log or self.process.poll() is not None, f"`{text}` in {self._log}")
        assert text in self.log, self.log

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wait(self):
        return self.process.wait(180)


class Cluster:
    """`fleet` is for the API, and `flags` for a command. The store is a folder unless one is given."""

    def __init__(self, folder, store=None, *, durable=False):
        self.folder, self.port, self._durable = Path(folder), free_port(), durable
        self.address, self.workers = f"127.0.0.1:{self.port}", []
        if store is None:
            (store := self.folder / "store").mkdir(parents=True)
        self.fleet = Fleet(address=self.address, store=str(store))
        self.flags = ["--temporal", self.address, "--store", str(store)]
        self.start_server()

    def start_server(self):
        program = shutil.which("temporal") or missing("temporal is not installed")
        home = self.folder / "temporal"
        argv = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", self.port]
        argv += ["--db-filename", home / "db"] if self._durable else []
        self.server = Process(argv, home, {"HOME": str(home)}, ready=f":{self.port}")

    def enter_namespace(self, name):
        """Make one, and use it from here on."""

        async def register():
            asked = RegisterNamespaceRequest(namespace=name)
            asked.workflow_execution_retention_period.FromSeconds(86_400)
            await (await connect(self.fleet, "test")).workflow_service.register_namespace(asked)

        anyio.run(register)
        self.fleet = self.fleet.model_copy(update={"namespace": name})
        self.flags = [*self.flags[:4], "--namespace", name]

    def worker(self, *args, env=None, flags=None):
        """One that is ready, with config, state and cache folders of its own under `.folder`."""
        name = f"w{len(self.workers) + 1}"
        folder = self.folder / name
        own = {f"XDG_{kind}_HOME": str(folder / kind.lower()) for kind in ("CONFIG", "STATE", "CACHE")}
        argv = [*VERILANE, "worker", *(flags or self.flags), "--name", name, *args]
        self.workers.append(Process(argv, folder, environment({**own, **(env or {})}), "Waiting for jobs"))
        return self.workers[-1]

    def dismiss(self):
        """End every worker, so that the next test can use the same server."""
        for worker in self.workers:
            worker.kill()

    def close(self):
        self.dismiss()
        self.server.kill()


@contextmanager
def cluster(folder, store=None, *, durable=False):
    """A server with no workers yet. Everything is ended, by pid, on the way out."""
    made = Cluster(folder, store, durable=durable)
    try:
        yield made
    finally:
        made.close()


def history(fleet, job_id):
    """What Temporal has recorded of a job."""

    async def fetch():
        client = await connect(fleet, "test")
        return await client.get_workflow_handle(f"verilane-{job_id}").fetch_history()

    return anyio.run(fetch)


def is_polled(fleet, *runtimes):
    async def ask():
        return await Queues(await connect(fleet, "test")).polled(runtimes)

    return anyio.run(ask)


def last_heartbeat(fleet, job_id):
    async def fetch():
        client = await connect(fleet, "test")
        [held] = (
            await client.get_workflow_handle(f"verilane-{job_id}").describe()
        ).raw_description.pending_activities
        return await client.data_converter.decode(held.heartbeat_details.payloads)

    return anyio.run(fetch)


def mixed_patches(count):
    """Files for a repository, its gate's settings, and that many different patches, each with its verdict."""
    files = {"calc.py": "answer = 41\n", "check.py": "import calc; assert calc.answer == 42\n"}

    def change(old, new, name="calc.py"):
        return f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-{old}\n+{new}\n"

    def add(name):
        return f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+text\n"

    kinds = [
        ("verified", change("answer = 41", "answer = 42")),
        ("failed", change("answer = 41", "answer = 43")),
        ("rejected", change("answer = 41", "answer = 42") + add("denied.txt")),
        ("needs_review", change(files["check.py"].strip(), "pass", "check.py")),
    ]
    patches = [(kinds[n % 4][0], kinds[n % 4][1] + add(f"note-{n}.txt")) for n in range(count)]
    return files, {"checks": ["python3 -S check.py"], "deny": ["denied.txt"]}, patches
