import os

import pytest

from verilane.contracts import events as ev
from verilane.contracts.config import Settings
from verilane.policy.permissions import Permissions
from verilane.service.acp.context import read_prompt
from verilane.service.acp.params import Prompt, read
from verilane.service.acp.updates import Updates


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "project"
    (root / ".git").mkdir(parents=True)
    files = {"a b.txt": b"one\n", "key.pem": b"x", ".git/config": b"x", "blob": b"ab\0\0", "../outside": b"x"}
    files |= {"big": b"x" * 1_000_001, "wide": "one\r\n".encode("utf-16"), "marked": b"\xef\xbb\xbfone\r\n"}
    for name, data in files.items():
        (root / name).write_bytes(data)
    for name, target in {"out": "../outside", "alias": "key.pem", "b.pem": "a b.txt"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    return root


def said(root, *blocks):
    blocks = [{"type": "resource_link", "uri": each} if isinstance(each, str) else each for each in blocks]
    prompt = read(Prompt, {"sessionId": "s", "prompt": [{"type": "text", "text": "See"}, *blocks]})
    return read_prompt(prompt.prompt, root, Permissions(Settings(forbid=["read:*.pem"])))


def embedded(uri, **content):
    return {"type": "resource", "resource": {"uri": uri, **content}}


@pytest.mark.parametrize("name", ["a%20b.txt", "a%20b.txt#L1:2", "wide", "marked"])
def test_a_link_gives_the_files_text(root, name):
    (attachment,) = said(root, f"file://{root}/{name}").attachments
    assert (attachment.name, attachment.text) == (name.replace("%20", " "), "one\n")


@pytest.mark.parametrize(
    ("uri", "why"),
    [
        *((f"file://ROOT/{name}", "only to a file in the project") for name in ("../outside", "out", "%00")),
        *((uri, "only to a file in the project") for uri in ("zed:///x", "file://[", "file:wide", "wide")),
        *((f"file://ROOT/{name}", "forbidden by the rule") for name in ("key.pem", "alias", "b.pem")),
        *((f"file://ROOT/{name}", "not a readable file") for name in ("pipe", "gone", "x" * 300)),
        ("file://ROOT/.git/config", ".git"),
        ("file://ROOT/blob", "not text"),
        ("file://ROOT/big", "over 1 MB"),
    ],
)
def test_a_link_that_is_not_followed_is_named(root, uri, why):
    found = said(root, uri.replace("ROOT", str(root)))
    assert (found.text, found.attachments) == ("See", []) and why in found.left_out[0].partition(": ")[2]


def test_embedded_text_is_bounded_and_obeys_the_rules(root):
    refused = [embedded(f"file://{root}/key.pem", text="x"), embedded("file:///a.png", blob="AAAA")]
    found = said(root, *refused, *(embedded(f"untitled:{number}", text="x") for number in range(21)))
    assert [each.name for each in found.attachments] == [f"untitled:{number}" for number in range(20)]
    assert len(found.left_out) == 3


def test_a_forbidden_name_that_links_out_is_not_embedded(root):
    (root / "shared.pem").symlink_to("../outside")
    found = said(root, embedded(f"file://{root}/shared.pem", text="x"))
    assert not found.attachments and "forbidden by the rule" in found.left_out[0]


def shown(*events):
    sent = []
    updates = Updates(sent.append)
    for event in events:
        updates.show(event)
    return sent


@pytest.mark.parametrize(
    ("pieces", "whole", "text"),
    [
        ([], "ab", "ab"),
        (["a", "b"], "ab", "ab"),
        (["a "], "a b", "a b"),
        (["a\n"], "a", "a\n"),
        (["x"], "ab", "x\n\nab"),
    ],
)
def test_a_message_adds_only_what_its_pieces_lacked(pieces, whole, text):
    sent = shown(*(ev.AgentDelta(text=piece) for piece in pieces), ev.AgentMessage(text=whole))
    assert "".join(each["content"]["text"] for each in sent) == text


def test_output_and_names_stay_text():
    hostile = "\x1b]0;x\x07 ``` ![x](y)"
    call, end, message = shown(
        ev.ToolStarted(call_id="1", tool="run_command", summary=f"{hostile}\nmore"),
        ev.ToolFinished(call_id="1", ok=True, output=hostile),
        ev.AgentMessage(text=hostile),
    )
    assert call["title"] == r"```` run_command: \x1b]0;x\x07 ``` ![x](y)\nmore ````"
    assert end["content"][0]["content"]["text"] == "````\n" + r"\x1b]0;x\x07 ``` ![x](y)" + "\n````"
    assert "\x1b" not in message["content"]["text"]
