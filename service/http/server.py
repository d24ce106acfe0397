"""Start the server, or say why not, and stop it in good order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from verilane.contracts.errors import UsageError
from verilane.policy.settings import check_variables, load_user_config
from verilane.service.http.app import guarded_app
from verilane.service.http.approvals import Approvals, new_key
from verilane.service.http.context import Service
from verilane.service.http.ledger import open_ledger
from verilane.service.http.offer import Offer
from verilane.service.http.queue import Queue
from verilane.service.http.streams import Readers
from verilane.service.listening import find_token, host_names, listen, serve

TOKEN_VARIABLE = "VERILANE_TOKEN"


@dataclass(frozen=True)
class Setup:
    name: str
    host: str
    port: int
    hosts: Sequence[str]
    token_file: Path | None
    tls_cert: Path | None
    tls_key: Path | None
    jobs: int
    max_queue: int
    max_body: int
    max_readers: int
    approval_timeout: float
    keep_alive: float


async def run_server(setup: Setup, offer: Offer, say: Callable[[str], None]) -> None:
    _keep_out_of_repositories([setup.token_file, setup.tls_key or setup.tls_cert], offer)
    hosts = host_names(setup.host, setup.hosts)
    check_variables(offer.options.check_env or (), offer.environ)
    with open_ledger(setup.name) as ledger:
        kept = ledger.folder / ("token" if offer.options.guest else "personal-token")
        token = find_token(setup.token_file, TOKEN_VARIABLE, offer.environ, kept)
        listener = listen(setup.host, setup.port, setup.tls_cert, setup.tls_key)
        with listener.socket:
            if not offer.options.guest and (setup.hosts or not listener.loopback):
                message = "--personal is for you alone, so it takes a loopback --host and no --allow-host."
                raise UsageError("personal_login", message)
            for ladder in offer.runtimes:
                await offer.vet(ladder)
            if listener.warning:
                say(f"warning: {listener.warning}")
            if (offer.options.sandbox or load_user_config().sandbox) == "none":
                say("warning: There is no sandbox, so whoever has the token can run any command as you.")
            approvals = Approvals(new_key(ledger.folder), setup.approval_timeout)
            queue = Queue(ledger, offer, approvals, jobs=setup.jobs, max_queue=setup.max_queue, log=say)
            service = Service(offer, queue, approvals, Readers(setup.max_readers), setup.keep_alive)
            app = guarded_app(service, token.value, max_body=setup.max_body, hosts=hosts)

            def ready() -> None:
                tasks.start_soon(queue.work)
                say(f"Listening on {listener.url}. The token is in {token.origin}.")

            async with anyio.create_task_group() as tasks:
                await serve(app, listener, ready=ready, stopping=queue.stop, max_message=setup.max_body)
                queue.stop()


def _keep_out_of_repositories(secrets: Sequence[Path | None], offer: Offer) -> None:
    for path in filter(None, secrets):
        for name, repository in offer.repositories.items():
            if path.resolve().is_relative_to(repository.root):
                message = f"{path} is in the repository `{name}`, where runs could read it. Move it out."
                raise UsageError("bad_usage", message)
