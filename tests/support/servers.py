"""Start the servers of `mcp_server.py`, and give them to the native loop."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from support.desks import office_on
from verilane.contracts.mcp import McpServer
from verilane.host.places import config_dir

SCRIPT = Path(__file__).with_name("mcp_server.py")


def stdio(kind="new", **settings):
    return {"command": [sys.executable, "-I", str(SCRIPT), kind], "start_timeout": 120, **settings}


@contextmanager
def serving(kind):
    with subprocess.Popen([*stdio(kind)["command"], "http"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


@asynccontextmanager
async def office_of(repo, backend=None, env=None, permit=("execute:mcp__*",), forbid=(), **servers):
    rules = {"permit": list(permit), "user_permit": list(permit), "forbid": list(forbid)}
    async with office_on(repo, backend, env, **rules) as office:
        office.change(servers={name: McpServer(**each) for name, each in servers.items()})
        yield office


def notices(office):
    return [event.text for event in office.seen("agent.notice")]


def configure(settings):
    config_dir().mkdir(parents=True, exist_ok=True)
    (config_dir() / "config.yaml").write_text(settings if isinstance(settings, str) else json.dumps(settings))
