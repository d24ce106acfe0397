"""The command that follows a run on a server."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from verilane.cli import options as flag
from verilane.contracts.errors import UsageError


def attach(
    run: Annotated[str, Argument(metavar="RUN", help="The id that the server gave it, or its URL.")],
    *,
    server: Annotated[str, Option("--server", metavar="URL", help="For an id.")] = "http://127.0.0.1:8470",
    token_file: Annotated[
        Path | None, Option("--token-file", metavar="FILE", help="Default: VERILANE_TOKEN.")
    ] = None,
    approve: Annotated[
        bool, Option("--approve", help="Answer its approvals here, with VERILANE_APPROVAL_TOKEN.")
    ] = False,
    resume: Annotated[bool, Option("--resume", help="Go on with it if a restart interrupted it.")] = False,
    retry: Annotated[
        int, Option("--retry", metavar="SECONDS", min=0, help="How long to try after a lost connection.")
    ] = 60,
    as_json: flag.Json = False,
) -> int:
    """Follow a run on a server, and exit with its verdict. Ctrl+C detaches."""
    import anyio

    from verilane.cli.attachment import Attachment, Wishes
    from verilane.service.remote import open_remote, read_address
    from verilane.service.tokens import given_token
    from verilane.service.web import is_loopback

    url, name = read_address(run, server)
    if not (token := given_token(token_file, "VERILANE_TOKEN", os.environ)):
        raise UsageError("bad_token", "Give the server's token, in VERILANE_TOKEN or with --token-file.")
    approver = given_token(None, "VERILANE_APPROVAL_TOKEN", os.environ) if approve else None
    if approve and not approver:
        raise UsageError("bad_token", "--approve needs VERILANE_APPROVAL_TOKEN, from `verilane approver`.")
    if approve and not (os.isatty(0) and sys.stderr.isatty()):
        raise UsageError("bad_usage", "--approve asks on a terminal, and there is none. Use /v1/approvals.")
    if url.scheme == "http" and not is_loopback(url.host):
        print("warning: There is no TLS, so the token crosses the network in the clear.", file=sys.stderr)
    wishes = Wishes(retry, resume, approver.value if approver else None, as_json)

    async def main() -> int:
        async with open_remote(url, name, token.value) as remote:
            return await Attachment(remote, wishes).see_through()

    return anyio.run(main)
