"""The HTTP service, and the token that answers its approvals."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from verilane.cli import options as flag
from verilane.cli.groups import AgentFlags, FleetFlags, JudgeFlags, grouped
from verilane.contracts.errors import UsageError

_Name = Annotated[str, Option("--name", metavar="NAME", help="Each name has its own queue and token.")]
_Many = list[str] | None


@grouped
def serve(
    *,
    repo: Annotated[list[str], Option("--repo", metavar="[NAME=]DIR", help="Offer it. Repeatable.")],
    runtime: Annotated[
        _Many, Option("--runtime", "-r", metavar="NAME[:MODEL],...", help="Offer it. Repeatable.")
    ] = None,
    personal: Annotated[
        bool, Option("--personal", help="For you alone: runs get your logins, notes, skills and servers.")
    ] = False,
    name: _Name = "default",
    host: Annotated[str, Option("--host", metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option("--port", metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8470,
    allow_host: Annotated[
        _Many, Option("--allow-host", metavar="NAME", help="Another name in clients' URLs. Repeatable.")
    ] = None,
    token_file: Annotated[
        Path | None, Option("--token-file", metavar="FILE", help="Default: VERILANE_TOKEN, or one is made.")
    ] = None,
    tls_cert: Annotated[Path | None, Option("--tls-cert", metavar="FILE", help="Serve HTTPS. PEM.")] = None,
    tls_key: Annotated[
        Path | None, Option("--tls-key", metavar="FILE", help="The certificate's key.")
    ] = None,
    jobs: Annotated[int, Option("--jobs", metavar="N", min=1, max=1000, help="Runs at once.")] = 2,
    max_queue: Annotated[int, Option("--max-queue", metavar="N", min=0, help="Runs that may wait.")] = 100,
    max_body: Annotated[str, Option("--max-body", metavar="SIZE", help="Of a request.")] = "10M",
    max_readers: Annotated[int, Option("--max-readers", metavar="N", min=1, help="Open streams.")] = 256,
    approval_timeout: Annotated[
        int, Option("--approval-timeout", metavar="SECONDS", min=1, max=86_400, help="Then it is denied.")
    ] = 300,
    keep_alive: Annotated[
        int, Option("--keep-alive", metavar="SECONDS", min=1, max=3600, help="Longest silence in a stream.")
    ] = 15,
    pass_env: flag.PassEnv = None,
    agent: AgentFlags,
    judge: JudgeFlags,
    fleet: FleetFlags,
) -> None:
    """Serve runs, gates and comparisons over HTTP."""
    from verilane.host.extras import require_extra

    require_extra("serve", "`verilane serve`")
    import anyio

    from verilane.display.text import plain
    from verilane.service.http.offer import Offer, read_repositories
    from verilane.service.http.server import Setup, run_server

    def say(line: str) -> None:
        with suppress(OSError):  # A closed terminal must not end the runs.
            print(plain(line), file=sys.stderr, flush=True)

    options = judge.options(pass_env=pass_env, guest=None if personal else True, **vars(agent))
    offer = Offer(read_repositories(repo), runtime or [], options, dict(os.environ), fleet.fleet())
    setup = Setup(
        name=name,
        host=host,
        port=port,
        hosts=allow_host or [],
        token_file=token_file,
        tls_cert=tls_cert,
        tls_key=tls_key,
        jobs=jobs,
        max_queue=max_queue,
        max_body=_size(max_body),
        max_readers=max_readers,
        approval_timeout=approval_timeout,
        keep_alive=keep_alive,
    )
    anyio.run(run_server, setup, offer, say)


def _size(text: str) -> int:
    from pydantic import TypeAdapter

    from verilane.contracts.resources import Size

    try:
        return TypeAdapter[int](Size).validate_python(text)
    except ValueError:
        raise UsageError("bad_usage", "Bad --max-body: give a size from 1M up, with its unit.") from None


def approver(
    name: _Name = "default",
    run: Annotated[str | None, Option("--run", metavar="ID", help="For this run alone.")] = None,
    seconds: Annotated[int, Option("--seconds", metavar="N", min=1, max=3600, help="Its life.")] = 900,
) -> None:
    """Print a short-lived token that answers the approvals of your `serve`."""
    from verilane.service.http.approvals import make_token
    from verilane.service.http.ledger import server_folder

    print(make_token(server_folder(name), seconds, run))
