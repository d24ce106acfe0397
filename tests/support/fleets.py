"""A real Temporal server on loopback, and real `verilane worker` processes."""

import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from support.command import VERILANE, environment
from support.needs import missing
from verilane.contracts.fleet import Fleet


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
        argv += ["--namespace", "other", *(["--db-filename", home / "db"] if self._durable else [])]
        self.server = Process(argv, home, {"HOME": str(home)}, ready=f":{self.port}")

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
