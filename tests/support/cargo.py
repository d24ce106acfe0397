"""Send jobs through a real store to a worker in this process, with no Temporal in between."""

import os
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import anyio

from support.command import CHECK, environment
from verilane.contracts.config import Options
from verilane.fleet.execution import carry_out
from verilane.fleet.homecoming import bring_home
from verilane.fleet.house import HouseRules
from verilane.fleet.sending import send
from verilane.fleet.store import open_store
from verilane.runs.gate import gate_patch
from verilane.runs.plan import Caller


def caller_in(directory, **more):
    return Caller(directory=directory, environ=environment(), **more)


class Depot:
    """A store, and a worker that has its own settings, history and caches."""

    def __init__(self, folder, url=None):
        self.folder, self.worker = folder / "store", folder / "worker"
        self.folder.mkdir(parents=True)
        self.store = open_store(url or str(self.folder))
        self.house = HouseRules(name="w1")

    def allow(self, **rules):
        self.house = replace(self.house, **rules)

    @contextmanager
    def as_worker(self):
        own = {f"XDG_{name}_HOME": str(self.worker / name.lower()) for name in ("CONFIG", "STATE", "CACHE")}
        with patch.dict(os.environ, own):
            yield

    def venue(self, **how):
        """For `gate_patch` and its like: the whole way there and back."""

        async def there_and_back(job, caller):
            self.ticket = self._send(job, **how)
            with self.as_worker():
                receipt = await carry_out(self.store, self.ticket, self.house, caller_in(self.worker))
            return bring_home(self.store, self.ticket, receipt, observe=caller.observe)

        return there_and_back

    def _send(self, job, **how):
        more = {"patch": job.candidate, "notes": job.notes, "approval": job.approval}
        return send(self.store, job.site, job.base, job.request, **more, **how)

    def send(self, repo, diff, *, key=None, repo_url=None, **options):
        """The ticket of a gate that nobody has carried out."""

        async def only_send(job, caller):
            return self._send(job, key=key, repo_url=repo_url)

        settings = Options(**{"checks": [CHECK], **options})
        return anyio.run(lambda: gate_patch(diff, settings, caller_in(repo.root), venue=only_send))

    def work(self, ticket, **more):
        with self.as_worker():
            return anyio.run(carry_out, self.store, ticket, self.house, caller_in(self.worker, **more))

    def finish(self, ticket):
        return bring_home(self.store, ticket, self.work(ticket))
