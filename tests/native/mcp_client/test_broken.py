"""A broken server is named, and the run goes on."""

import socket
import sys
from contextlib import ExitStack

import pytest

from support.command import CALC
from support.desks import Scripted, call
from support.servers import notices, office_of, serving, stdio

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
_NOTE = '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'


def sh(line, **settings):
    return {"command": ["sh", "-c", line], **settings}


async def test_servers_that_never_start(make_repo):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as mute:
        closed.bind(("127.0.0.1", 0))
        at = {each: f"http://127.0.0.1:{each.getsockname()[1]}/mcp" for each in (closed, mute)}
        cases = {
            "missing": ({"command": ["no-such-server"]}, "`no-such-server` is not on PATH"),
            "exits": (sh("echo bad flag >&2; exit 2"), "exited with code 2. Its last words: bad flag"),
            "hangs": (sh("sleep 999", start_timeout=1), "did not start within 1 s"),
            "junk": (sh("yes"), "printed over 1,000 lines that are not MCP"),
            "one-line": (sh("cat /dev/zero"), "sent over 16 MB at once"),
            "notes": (sh(f"yes '{_NOTE}'"), "sent over 10,000 messages at once"),
            "unset": (sh("cat", pass_env=["NOT_SET"]), "needs the variable NOT_SET"),
            "closed": ({"url": at[closed]}, "cannot be reached"),
            "mute": ({"url": at[mute], "start_timeout": 1}, "did not start within 1 s"),
        }
        servers = {name: case[0] for name, case in cases.items()}
        async with office_of(make_repo(CALC), good=stdio("chatty"), **servers) as office:
            [answer] = await office.use(call("mcp__good__add", a=1, b=2))
    assert answer.text == "3"
    last = {text.split("`")[1]: text for text in notices(office)}
    assert last.pop("good").endswith("are not MCP, which are skipped: Starting up.")
    assert last.keys() == cases.keys()
    for name, (_, words) in cases.items():
        assert words in last[name]


async def test_a_crash_fails_the_call_and_the_server_is_restarted_twice(make_repo):
    crash = [call("mcp__s__crash") for _ in range(3)]
    model = Scripted(crash[0], call("mcp__s__add", a=1, b=2), *crash[1:], "Done.")
    async with office_of(make_repo(CALC), s=stdio()) as office:
        assert (await office.run(model)).failure is None
    said = "The MCP server `s` exited with code 3. Its last words: out of cheese."
    assert [each.text for each in model.messages if each.role == "tool"] == [said, "3", said, said]
    assert notices(office) == [said]
    assert "`s` has failed. Go on without it." in model.messages[-1].text
    assert not any(spec.name.startswith("mcp__") for spec in model.requests[-1][2])


async def test_an_http_server_that_floods_and_then_dies(make_repo):
    model = Scripted(call("mcp__s__big", size=17_000_000), call("mcp__s__crash"), "Done.")
    with ExitStack() as stack:
        url = stack.enter_context(serving("new"))
        servers = {"s": {"url": url}, "lost": {"url": f"{url}/nowhere"}}
        async with office_of(make_repo(CALC), **servers) as office:
            assert (await office.run(model)).failure is None
    flood, crash = (each.text for each in model.messages if each.role == "tool")
    assert flood == "The MCP server `s` sent over 16 MB at once, and was stopped."
    assert crash.startswith("The MCP server `s` cannot be reached")
    assert "`lost` answered with an error: HTTP 404" in notices(office)[0]


async def test_without_the_sdk(make_repo, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    async with office_of(make_repo(CALC), s=stdio()) as office:
        assert (await office.run(Scripted("Done."))).failure is None
    assert notices(office) == [
        "Going on without s. An MCP server needs mcp. Install it with `pip install 'verilane[mcp]'`."
    ]
