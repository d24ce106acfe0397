"""The command that puts the native providers behind OpenAI's Chat API."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_TOKEN_VARIABLE = "VERILANE_GATEWAY_TOKEN"


def gateway(
    models: Annotated[
        list[str],
        Argument(metavar="[NAME=]MODEL...", help="The models to serve: PROVIDER/NAME or an alias."),
    ],
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8417,
    token_file: Annotated[
        Path | None, Option(metavar="FILE", help=f"Holds the clients' token. Or set {_TOKEN_VARIABLE}.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name that clients reach it by. Repeatable.")
    ] = None,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="Serve HTTPS with this PEM file.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="The certificate's key.")] = None,
    max_requests: Annotated[int, Option(metavar="N", min=1, help="How many are answered at once.")] = 64,
) -> None:
    """Serve models of any provider to clients of OpenAI's Chat API."""
    from verilane.host.extras import require_extra

    require_extra("serve", "`verilane gateway`")
    import anyio

    from verilane.cli.screen import Screen
    from verilane.host.places import state_dir
    from verilane.service.gateway.app import Gateway
    from verilane.service.gateway.models import open_models
    from verilane.service.listening import find_token, host_names, listen, serve

    names = host_names(host, allow_host or ())
    token = find_token(token_file, _TOKEN_VARIABLE, os.environ, state_dir() / "gateway-token")
    served = open_models(models, os.environ, token.value)
    listener = listen(host, port, tls_cert, tls_key)
    app = Gateway(served, token.value, hosts=names, max_requests=max_requests, log=_log)

    def ready() -> None:
        screen = Screen(sys.stdout)
        screen.line(f"Listening on {listener.url}/v1")
        screen.line(f"The API key for clients is the token in {token.origin}")
        for name, model in served.items():
            screen.line(f"  {name}", ("" if name == model.name else f"  {model.name}", "dim"))
        if listener.warning:
            screen.line((listener.warning, "yellow"))

    async def main() -> None:
        try:
            await serve(app, listener, ready=ready, stopping=app.stop)
        finally:
            for model in served.values():
                await model.aclose()

    anyio.run(main)


def _log(line: str) -> None:
    with suppress(OSError):  # Clients are still served when the log's reader has gone.
        print(line, file=sys.stderr, flush=True)
