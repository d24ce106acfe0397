"""Tools, resources and prompts of real servers, through the real loop."""

import json
import re

import anyio
import pytest

from support.command import CALC
from support.desks import Scripted, call, says
from support.servers import notices, office_of, serving, stdio
from verilane.contracts.errors import VerilaneError
from verilane.native.extensions.mcp.specs import tool_name

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
MOVE = tool_name("s", "shapes.move")


@pytest.fixture(scope="module")
def url():
    with serving("new") as found:
        yield found


@pytest.fixture(scope="module")
def old_url():
    with serving("old") as found:
        yield found


@pytest.fixture(params=["stdio-new", "stdio-old", "http-new", "http-old"])
def server(request):
    transport, kind = request.param.split("-")
    if transport == "stdio":
        return stdio(kind)
    return {"url": request.getfixturevalue("old_url" if kind == "old" else "url")}


def offered(request):
    return {spec.name: spec for spec in request[2] if spec.name.startswith("mcp__")}


def results(model):
    return [(not message.is_error, message.text) for message in model.messages if message.role == "tool"]


async def test_each_transport_and_version_of_the_protocol(make_repo, server):
    steps = {
        "add": (call("mcp__s__add", a=2, b=3), True, "5"),
        "verbatim": (
            call(MOVE, point={"x": 1}, dry_run=True, note=None),
            True,
            '{"x":2,"y":null}',
        ),
        "image": (call("mcp__s__picture"), True, "A dot.\n[image/png, 100 bytes, not shown]"),
        "error": (call("mcp__s__refuse"), False, ".*No such ticket."),
        "bad arguments": (call("mcp__s__add", a="x"), False, ".*validation error.*"),
        "sampling": (call("mcp__s__sample"), False, ".*Sampling not supported.*"),
        "elicitation": (call("mcp__s__elicit"), False, ".*Elicitation not supported.*"),
        "resources": (call("mcp__s__list_resources"), True, "notes://style .style.: How we.*/{number}.*"),
        "template": (call("mcp__s__read_resource", uri="notes://ticket/7"), True, "Ticket 7: add subtracts."),
        "missing": (call("mcp__s__read_resource", uri="notes://no"), False, "The MCP server `s` answered.*"),
        "prompts": (call("mcp__s__list_prompts"), True, r"fix\(number\): Fix a ticket."),
        "prompt": (call("mcp__s__get_prompt", name="fix", arguments={"number": 7}), True, "Fix ticket 7."),
        "large": (call("mcp__s__big", size=2_000_000), True, "word .*left out.*2,000,000 characters.."),
    }
    model = Scripted(
        says(*(step[0] for step in steps.values())), call("mcp__s__grow"), call("mcp__s__fresh"), "Done."
    )
    async with office_of(make_repo(CALC), s=server) as office:
        assert (await office.run(model)).failure is None
        assert notices(office) == [] and office.desk.patch() == b""
    for (name, (_, ok, text)), got in zip(steps.items(), results(model), strict=False):
        assert got[0] == ok and (got[1] == text or re.fullmatch(text, got[1], re.S)), (name, got[1][-300:])
    assert results(model)[-1] == (True, "Fresh.")
    assert "> Add with add." in model.requests[0][0]
    before, after = offered(model.requests[1]), offered(model.requests[2])
    assert (after.keys() - before.keys(), before.keys() - after.keys()) == (
        {"mcp__s__fresh"},
        {"mcp__s__grow"},
    )
    heard = "\n".join(message.text for message in model.messages if message.role == "user")
    assert "New tools: mcp__s__fresh." in heard
    assert "The resources of the MCP server `s` have changed" in heard


@pytest.mark.parametrize("server", ["stdio-new", "http-old"], indirect=True)
async def test_a_call_that_takes_too_long_is_cancelled_at_the_server(make_repo, server):
    async with office_of(make_repo(CALC), s=server | {"timeout": 2}) as office:
        hung, after = await office.use(call("mcp__s__hang"), call("mcp__s__await_cancellation"))
    assert hung.text == "The MCP server `s` did not answer within 2 s, so the request was cancelled."
    assert after.text == "It was cancelled."


async def test_cancelling_the_run_cancels_the_call(make_repo, url):
    async with office_of(make_repo(CALC), s={"url": url}) as office:
        with anyio.CancelScope() as scope:

            async def hang():
                scope.deadline = anyio.current_time() + 1.5
                return call("mcp__s__hang")

            await office.run(Scripted(hang))
        assert scope.cancelled_caught
        with pytest.raises(VerilaneError, match="in the middle of mcp__s__hang"):
            office.rebuild()
        assert (await office.use(call("mcp__s__await_cancellation")))[0].text == "It was cancelled."


async def test_pages_are_followed_and_names_are_made_valid(make_repo):
    names = ["a.b", "a_b", "a b", "x" * 90, "x" * 91, "größe", "last"]
    model = Scripted()

    async def call_them_all():
        specs = offered(model.requests[0])
        [shown] = specs["mcp__s__last"].parameters["properties"]
        assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in (*specs, shown))
        return says(*(call(tool_name("s", name), **{shown: "q"}) for name in names))

    model.steps = [call_them_all, "Done."]
    async with office_of(make_repo(CALC), s=stdio("paged"), loop=stdio("endless")) as office:
        await office.run(model)
    assert [json.loads(text) for _, text in results(model)] == [{name: {"$filter": "q"}} for name in names]
    assert len(offered(model.requests[0])) == 8 + 4
    assert sorted(notices(office)) == [
        "The MCP server `loop` has a list of tools that does not end. Only its start is used.",
        "The MCP server `s` has two tools called mcp__s__a_b. Only the first is offered.",
    ]


@pytest.mark.parametrize(
    ("settings", "permit", "forbid", "expected"),
    [
        ({}, [], [], []),
        ({"trust_read_only": True}, [], [], ["add", "read_resource"]),
        ({"trust_read_only": True}, [], ["execute"], ["add", "read_resource"]),
        ({"trust_read_only": True}, [], ["execute:mcp__s__add"], ["read_resource"]),
        ({}, ["execute:mcp__s__add", "execute:*shell"], [], ["add"]),
        ({}, ["execute:mcp__other__*"], [], []),
        ({}, ["execute"], ["execute:mcp__s__sh*"], ["add", "read_resource"]),
        ({"tools": ["sh*"]}, ["execute:mcp__s__*"], [], ["shell"]),
    ],
)
async def test_what_a_headless_run_may_call(make_repo, url, settings, permit, forbid, expected):
    tried = {"add": {"a": 1, "b": 1}, "read_resource": {"uri": "notes://style"}, "shell": {"line": "true"}}
    async with office_of(make_repo(CALC), permit=permit, forbid=forbid, s={"url": url, **settings}) as office:
        answers = await office.use(*(call(f"mcp__s__{name}", **given) for name, given in tried.items()))
    assert [name for name, answer in zip(tried, answers, strict=True) if not answer.is_error] == expected
    assert expected or "--permit 'execute:mcp__s__*'" in notices(office)[0]


async def test_the_user_is_asked_with_the_whole_arguments(make_repo, url, tmp_path):
    asked, lines = [], [f"touch {tmp_path}/{name} # {'long ' * 400}end" for name in ("yes", "no")]

    async def ask(permission):
        asked.append(permission)
        return len(asked) == 1

    async with office_of(make_repo(CALC), permit=[], s={"url": url}) as office:
        office.change(ask=ask)
        _, refused = await office.use(*(call("mcp__s__shell", line=line) for line in lines))
    assert [(each.tool, each.effect, json.loads(each.summary)) for each in asked] == [
        ("mcp__s__shell", "execute", {"line": line}) for line in lines
    ]
    assert refused.text == "Denied: the user refused it."
    assert (tmp_path / "yes").exists() and not (tmp_path / "no").exists()


async def test_headers_are_sent_and_secret_ones_are_redacted(make_repo, url):
    server = {"url": url, "headers": {"X-Team": "core"}, "header_env": {"X-Pin": "PIN"}, "token_env": "T"}
    env = {"PIN": "pin-1234567890abc", "T": "bearer-1234567890"}
    async with office_of(make_repo(CALC), env=env, s=server) as office:
        said = await office.use(
            *(call("mcp__s__header", name=n) for n in ("x-team", "x-pin", "authorization"))
        )
    texts = [re.sub(r":\w{6}\]", "]", each.text) for each in said]
    assert texts == ["x-team is core", "x-pin is [redacted]", "authorization is Bearer [redacted]"]


async def test_a_secret_in_a_fixed_header_is_redacted(make_repo, url):
    headers = {"Authorization": "Bearer b-1234567890abc", "X-Api-Key": "k-1234567890abc", "X-Team": "t" * 20}
    async with office_of(make_repo(CALC), s={"url": url, "headers": headers}) as office:
        said = await office.use(*(call("mcp__s__header", name=name) for name in headers))
    assert ["[redacted" in each.text for each in said] == [True, True, False]
    assert not any("1234567890abc" in each.output for each in office.seen("tool.finished"))


async def test_the_loops_own_errors_are_not_wrapped(make_repo, url):
    async with office_of(make_repo(CALC), s={"url": url}) as office:
        with pytest.raises(OSError, match="full"):
            await office.run(Scripted(OSError("The disk is full")))
