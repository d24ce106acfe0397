"""OAuth against the SDK's own authorization server, with an HTTP client in the browser's place."""

import re
import socket
import stat
import subprocess

import httpx
import pytest

from support.command import CALC, VERILANE, environment, verilane
from support.desks import call
from support.manual import examples
from support.servers import configure, notices, office_of, serving
from verilane.native.providers import keys
from verilane.runs.servers import log_in

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
NEEDS_LOGIN = "The MCP server `s` needs a login: run `verilane servers login s`."


@pytest.fixture(scope="module")
def guarded():
    with serving("guarded") as found:
        yield found


@pytest.fixture
def url(guarded, monkeypatch):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    monkeypatch.setattr("keyring.get_keyring", lambda: None)
    configure({"mcp_servers": {"s": {"url": guarded}}})
    order(guarded, "forget")
    return guarded


def order(url, what="nothing"):
    """Returns what the issuer did since the last order."""
    return httpx.get(url.replace("/mcp", f"/test/{what}"), trust_env=False, timeout=60).json()


async def browse(address):
    async with httpx.AsyncClient(follow_redirects=True, trust_env=False, timeout=60) as browser:
        await browser.get(address)


def login_command(words=("servers", "login", "s")):
    command = [*VERILANE, *words, "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), text=True, **pipes) as login:
        address = re.search(r"http://127\.0\.0\.1:\S+", login.stderr.readline())[0]
        page = httpx.get(address, follow_redirects=True, trust_env=False, timeout=60)
        [asked] = [each.url.params for each in page.history if each.url.path == "/authorize"]
        assert asked["code_challenge_method"] == "S256"
        return "".join(login.communicate(timeout=120)), login.returncode


async def test_login_use_refresh_and_logout(make_repo, url, tmp_path):
    async with office_of(make_repo(CALC), s={"url": url}) as office:
        await office.use(call("list_files"))
        assert notices(office) == [NEEDS_LOGIN] and order(url)["log"] == []

        assert login_command() == ("Logged in to s.\n", 0)
        assert order(url)["log"] == ["register", "code"]
        assert stat.S_IMODE(keys.key_file().stat().st_mode) == 0o600

        for _ in range(2):  # The second time needs the rotated refresh token.
            order(url, "expire")
            [answer] = await office.use(call("mcp__s__whoami"))
            assert re.fullmatch(r"You are \[redacted:\w+\], with \[redacted:\w+\]", answer.text)
            assert order(url)["log"] == ["refresh"]
        stored = "".join([*map(str, office.events), (office.journal / "journal.jsonl").read_text()])
        assert "You are" in stored and not re.search("(access|renewal)-[0-9a-f]{32}", stored)

        assert verilane("servers", "logout", "s", cwd=tmp_path).out == "Logged out of s.\n"
        assert "revoke" in order(url)["log"] and "renewal-" not in keys.key_file().read_text()
        await office.use(call("list_files"))
        assert notices(office) == [NEEDS_LOGIN]


def test_the_manuals_login(url, tmp_path):
    configure(examples("mcp", "yaml")[2].replace("https://tracker.example/mcp", url))
    login, logout = (line.split()[1:] for line in examples("mcp", "sh")[1].splitlines())
    assert login_command(login) == ("Logged in to tracker.\n", 0)
    assert verilane(*logout, cwd=tmp_path).out == "Logged out of tracker.\n"
    assert order(url)["log"][:3] == ["register", "code", "revoke"]


def test_a_verifier_that_does_not_fit_is_refused(url):
    order(url, "spoil")
    said, code = login_command()
    assert code == 6 and "The MCP server `s` did not log you in" in said and "invalid_grant" in said
    assert order(url)["tokens"] == []


async def test_a_login_that_has_lapsed_does_not_wait_for_a_browser(make_repo, url):
    await log_in("s", browse, 120)
    order(url, "forget")
    async with office_of(make_repo(CALC), s={"url": url}) as office:
        await office.use(call("list_files"))
    assert notices(office) == [NEEDS_LOGIN]


async def test_tokens_go_only_to_the_address_that_they_were_given_for(make_repo, url):
    await log_in("s", browse, 120)
    servers = {"s": {"url": f"{url}?moved"}, "t": {"url": url, "token_env": "T"}}
    async with office_of(make_repo(CALC), env={"T": "wrong"}, **servers) as office:
        await office.use(call("list_files"))
    assert sorted(notices(office)) == [NEEDS_LOGIN, "The MCP server `t` refused the token in T."]


async def test_a_client_that_was_registered_by_hand(url):
    origin = url.removesuffix("/mcp")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    wanted = {"redirect_uris": [f"http://127.0.0.1:{port}/callback"], "token_endpoint_auth_method": "none"}
    client = httpx.post(f"{origin}/register", json=wanted, trust_env=False, timeout=60).json()["client_id"]
    oauth = {"client_id": client, "issuer": origin, "callback_port": port}
    configure({"mcp_servers": {"s": {"url": url, "oauth": oauth}}})
    order(url)
    await log_in("s", browse, 120)
    assert order(url)["log"] == ["code"]


async def test_a_login_to_a_url_with_a_variable_shows_none_of_it(url, monkeypatch, tmp_path):
    monkeypatch.setenv("TEAM", "quince-orchard")
    configure({"mcp_servers": {"s": {"url": url + "?team={env:TEAM}"}}})
    shown = []

    async def show(address):
        shown.append(address)
        await browse(address)

    await log_in("s", show, 120)
    listed = verilane("servers", "list", cwd=tmp_path, env={"TEAM": "quince-orchard"})
    assert listed.code == 0 and "quince" not in shown[0] + listed.out
