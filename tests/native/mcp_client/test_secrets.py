"""What a server is given in its URL, arguments and variables shows nowhere."""

from pathlib import Path

import pytest

from support.chats import DONE, FIX, scripted
from support.command import CALC, CHECK, verilane
from support.desks import TOKEN
from support.servers import configure, serving
from verilane.contracts.errors import UsageError
from verilane.native.extensions.mcp.veil import Veil
from verilane.policy.secrets import Secrets
from verilane.policy.settings import load_user_config

ENV = {"PIN": "zq7", "ODD": "plum/tree+9 &x", "DB": "pg://me:pear%21s@db/x", "PLACE": "quince-orchard"}
HIDDEN = ["zq7", "plum", "pear", "quince", "fig5", "mango", "kiwi", "lime4"]


def covered(text, *words):
    veil = Veil()
    veil.hide_arguments(["program", *words])
    return veil.cover(text, Secrets())


@pytest.mark.parametrize(
    ("words", "text", "shown"),
    [
        (["--api-key", "abc"], "bad abc, abcd", "bad [redacted], abcd"),
        (["--token=abc"], "bad abc", "bad [redacted]"),
        (["--max-tokens", "100", "--key", "--fast"], "100 --fast", "100 --fast"),
        (["--db=pg://me:p%21w@db"], "me tried p!w", "me tried [redacted]"),
        (["http://h/?on=true&id=abcdefgh"], "true, ?on=true, abcdefgh", "true, ?[redacted], [redacted]"),
        (["--token", TOKEN[6:20]], f"{TOKEN}.", f"{TOKEN}."),  # The run masks all of it.
    ],
)
def test_what_is_hidden(words, text, shown):
    assert covered(text, *words) == shown


@pytest.mark.parametrize("url", ["https://me:kiwi@h/mcp", "https://h:kiwi/mcp", "h/mcp?key=kiwi"])
def test_a_refused_url_is_not_quoted(url):
    configure({"mcp_servers": {"s": {"url": url}}})
    with pytest.raises(UsageError, match="it must") as raised:
        load_user_config()
    assert "kiwi" not in str(raised.value)


@pytest.mark.slow
def test_no_value_reaches_a_bundle_or_the_screen(make_repo, tmp_path):
    words = ["{env:PIN}", "--db={env:DB}", "--password", "fig5", "x://u:lime4@h?a=mango-grove"]
    tell = ["sh", "-c", 'echo "$@" $PLACE $MINE; echo "$@" $PLACE $MINE pear!s >&2; exit 1', "sh", *words]
    repo = make_repo(CALC)
    with serving("new") as url:
        query = "?k={env:ODD}&key=kiwi&team=mango-grove"
        servers = {
            "tell": {"command": tell, "pass_env": ["PLACE"], "env": {"MINE": "{env:ODD}"}},
            "web": {"url": url + query},
            "lost": {"url": f"{url}/{{env:PLACE}}{query}"},
            "unset": {"url": url + "?k={env:NOT_SET}"},
            "whole": {"url": "{env:DB}"},
        }
        configure({"mcp_servers": servers, "permit": ["execute"]})
        runtime = scripted(tmp_path, {"tool": "mcp__web__address", "args": {}}, FIX, DONE)
        run = verilane("run", "Fix", "-r", runtime, "--check", CHECK, "--json", cwd=repo.root, env=ENV)
        listed = verilane("servers", "list", "--json", cwd=repo.root, env=ENV)
        login = verilane("servers", "login", "lost", "--no-browser", cwd=repo.root, env=ENV)
    assert run.json["verdict"] == "verified" and login.code
    said = {each["name"]: " ".join(each["messages"]) for each in listed.json["servers"]}
    assert "Its last words: [redacted] --db=[redacted] --password [redacted] x://" in said["tell"]
    assert "needs the variable NOT_SET" in said["unset"] and "unusable `url`" in said["whole"]
    files = Path(run.json["run_dir"]).rglob("*")
    stored = "".join(path.read_text() for path in files if path.is_file())
    assert "has {'k': '[redacted]', 'key': '[redacted]', 'team': '[redacted]'}" in stored
    everything = "".join([stored, *(each.out + each.err for each in (run, listed, login))])
    assert [each for each in HIDDEN if each in everything] == []
