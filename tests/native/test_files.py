import os
import stat

import pytest

from support.desks import TOKEN, Scripted, call, office_on
from support.repos import write

pytestmark = pytest.mark.anyio

KEY = "\n".join(
    ["-----BEGIN " + "PRIVATE KEY-----", *(f"MIIEvQ{n}" + "Bg9w" * 12 for n in range(9)), "-----END-----\n"]
)


@pytest.fixture
async def office(make_repo):
    repo = make_repo({"a.txt": "one\ntwo\nthree\n", ".gitignore": "*.log\n.venv/\n", "docs/x.md": "x\n"})
    repo.write({".venv/pyvenv.cfg": "home = /usr/bin\n", ".venv/lib.py": "installed\n"})
    async with office_on(repo) as office:
        yield office


def replace(path, old, new):
    return call("replace_text", path=path, old=old, new=new)


async def test_no_path_leads_out_of_the_copy_or_into_git(office, tmp_path):
    write(tmp_path, {"outside/file": "private\n"})
    outside, config = tmp_path / "outside", office.read(".git/config")
    links = {
        "out": outside,
        "leak": outside / "file",
        "up": "..",
        "meta": ".git",
        "dangling": outside / "new",
    }
    for name, target in links.items():
        (office.tree / name).symlink_to(target)
    paths = [
        *(f"{outside}/file", os.path.relpath(outside / "file", office.tree), "docs/../../x", "~/x"),
        *("out/file", "leak", "up/x", "dangling", "nothing/../out/file", f"{office.tree}-twin/x"),
        *(".git/config", ".GIT/config", "meta/config", "docs/.git/config", ".venv/lib.py"),
    ]
    calls = [
        each
        for path in paths
        for each in (
            call("read_file", path=path),
            call("list_files", path=path),
            call("search_text", pattern=".", path=path),
            call("write_file", path=path, content="x"),
            replace(path, "private", "x"),
            call("apply_patch", patch=f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch"),
        )
    ]
    calls += [call("delete_file", path=path) for path in paths if path not in links]
    office.change(patch=bytes)
    results = await office.use(*calls, permit=["read", "modify"])

    assert all(result.is_error and result.text.startswith("Denied") for result in results)
    assert [event.allowed for event in office.seen("approval.decided")] == [False] * len(calls)
    found, deleted = await office.use(
        call("search_text", pattern="private|installed"), call("delete_file", path="leak")
    )
    assert found.text == "No matches." and deleted.text.startswith("Deleted leak.")
    assert {each.name: each.read_text() for each in outside.iterdir()} == {"file": "private\n"}
    assert office.read(".git/config") == config


async def test_links_inside_the_copy_are_followed_and_judged_at_both_ends(office, tmp_path):
    (office.tree / "near").symlink_to("a.txt")
    (office.tree / "far").symlink_to(office.desk.sandbox.root / "docs")
    os.link(office.tree / "a.txt", twin := office.tree / "twin")
    edited, read, denied = await office.use(
        replace("near", "two", "2"),
        call("read_file", path="far/x.md"),
        call("write_file", path="far/x.md", content=""),
        forbid=["modify:docs/**"],
    )
    assert not edited.is_error and read.text == "x\n" and "`modify:docs/**`" in denied.text
    assert (office.tree / "near").is_symlink() and office.read("a.txt") == b"one\n2\nthree\n"
    assert twin.read_text() == "one\ntwo\nthree\n"


async def test_awkward_files_get_an_answer(office):
    os.mkfifo(office.tree / "pipe")
    (office.tree / "loop").symlink_to("loop")
    write(office.tree, {"blob": b"\0\1", "empty": "", "huge.log": "line\n" * 9, "wide": "w" * 99_000})
    os.truncate(office.tree / "huge.log", 2**36)
    cases = [
        (call("read_file", path="pipe"), "not a regular file"),
        (call("write_file", path="pipe", content=""), "not a regular file"),
        (call("read_file", path="loop"), "loop of links"),
        (call("read_file", path="blob"), "binary"),
        (call("read_file", path="empty"), "is empty"),
        (call("read_file", path="huge.log"), "binary"),
        (replace("huge.log", "a", "b"), "too large"),
        (call("read_file", path="wide"), "the line goes on"),
        (call("read_file", path="docs"), "is a folder"),
        (call("delete_file", path="."), "is a folder"),
        (call("write_file", path="a.txt/b", content=""), "part of that path is a file"),
        (call("read_file", path="a.txt", offset=9), "only 3 lines"),
        (call("search_text", pattern="thr"), "a.txt:3:three"),
        (call("write_file", path="new.log", content="x"), "left out of it"),
    ]
    for result, (_, said) in zip(await office.use(*(each for each, _ in cases)), cases, strict=True):
        assert said in result.text and len(result.text) <= 30_000


async def test_a_long_file_comes_whole_in_parts(office):
    lines = [f"line {number}" for number in range(9000)]
    write(office.tree, {"long": "\n".join(lines)})
    got = []
    while len(got) < len(lines):
        (result,) = await office.use(call("read_file", path="long", offset=len(got) + 1))
        *part, footer = result.text.split("\n")
        got += part
        assert f"-{len(got)} of 9000" in footer
    assert got == lines


async def test_edits_keep_endings_encodings_and_modes(office):
    cases = {
        "crlf": (b"a\r\nb\r\nc", b"a\r\nx\r\ny\r\nc"),
        "mixed": (b"a\nb\r\nc\n", b"a\nx\r\ny\r\nc\n"),
        "bom": (b"\xef\xbb\xbfa\nb\nc\n", b"\xef\xbb\xbfa\nx\ny\nc\n"),
        "latin": (b"\xe9\nb\nc\n", b"\xe9\nx\ny\nc\n"),
        "wide": ("a\r\nb\r\n".encode("utf-16"), "a\r\nx\r\ny\r\n".encode("utf-16")),
    }
    whole = {"crlf": "a\nx\ny\nc", "latin": "é\nx\ny\nc\n", "wide": "a\nx\ny\n"}
    office.change(patch=bytes)
    for edit in (
        lambda path: replace(path, "\nb\n", "\nx\r\ny\n"),
        lambda path: call("write_file", path=path, content=whole.get(path, "a\nx\ny\nc\n")),
        lambda path: call("apply_patch", patch=f"--- a/{path}\n+++ b/{path}\n@@\n-b\n+x\n+y\n"),
    ):
        for path, (before, _) in cases.items():
            write(office.tree, {path: before})
            (office.tree / path).chmod(0o555)
        await office.use(*map(edit, cases))
        for path, (_, after) in cases.items():
            assert office.read(path) == after
            assert stat.S_IMODE((office.tree / path).stat().st_mode) == 0o555
            (office.tree / path).unlink()
    assert not list(office.tree.glob(".verilane-*"))


async def test_no_two_versions_of_a_file_share_a_second(office):
    """Caches that go by size and time, as Python's does, would otherwise serve the old one."""
    os.utime(file := office.tree / "a.txt", (start := 4_000_000_000, start))
    await office.use(replace("a.txt", "one", "ONE"))
    assert file.stat().st_mtime == start + 1
    await office.use(call("delete_file", path="a.txt"), call("write_file", path="a.txt", content="new"))
    assert file.stat().st_mtime == start + 2


async def test_replace_text_needs_exactly_one_match(office):
    write(office.tree, {"f": "aaa\n    return x\n"})
    overlapping, absent, empty, same = await office.use(
        replace("f", "aa", "b"),
        replace("f", "\treturn x", "y"),
        replace("f", "", "y"),
        replace("f", "x", "x"),
    )
    assert "occurs 2 times" in overlapping.text
    assert "line 2:\n    return x" in absent.text
    assert empty.is_error and same.is_error
    assert office.read("f") == b"aaa\n    return x\n"


async def test_an_edit_is_refused_when_the_file_changed_since_it_was_read(office):
    async def meddle():
        write(office.tree, {"a.txt": "1\n2\nthree\nfour\n"})
        return replace("a.txt", "three", "3")

    read = call("read_file", path="a.txt")
    overwrite = call("write_file", path="a.txt", content="")
    model = Scripted(
        *(read, replace("a.txt", "one", "1"), replace("a.txt", "two", "2"), meddle, overwrite),
        *(read, replace("a.txt", "three", "3"), "Done."),
    )
    await office.run(model)
    stale = ["changed since you read it" in event.output for event in office.seen("tool.finished")]
    assert stale == [False, False, False, True, True, False, False]
    assert office.read("a.txt") == b"1\n2\n3\nfour\n"


async def test_what_the_audit_would_reject_is_refused_at_once(office):
    results = await office.use(
        call("write_file", path="b.txt", content=""),
        call("delete_file", path="docs/x.md"),
        call("write_file", path="docs/new/y.md", content="y\r\n"),
        call("read_file", path="docs/new/y.md"),
        allow=["docs/"],
        deny=["x.md"],
    )
    assert [result.is_error for result in results] == [True, True, False, False]
    assert "outside the allowed paths (docs/)" in results[0].text
    assert office.read("docs/new/y.md") == b"y\r\n"


async def test_a_forbidden_file_shows_through_no_tool(office):
    write(office.tree, {"k.pem": "hush\n"})
    results = await office.use(
        call("read_file", path="k.pem"),
        call("search_text", pattern="h.sh"),
        call("git_diff"),
        replace("k.pem", "hus h", ""),
        call("apply_patch", patch="*** Update File: k.pem\n*** Move to: k.txt\n"),
        forbid=["read:*.pem"],
    )
    assert not any("hush" in result.text for result in results)
    assert [result.is_error for result in results] == [True, False, False, True, True]


async def test_secrets_are_hidden_and_survive_being_written_back(make_repo):
    original = f"token = '{TOKEN}'\nsize = 1\n{KEY}end\n"
    async with office_on(make_repo({"conf": original, "old": KEY})) as office:

        def shown():
            return model.messages[2].text

        async def write_back():
            return call("write_file", path="conf", content=shown().replace("size = 1", "size = 2"))

        async def copy_elsewhere():
            return call("write_file", path="copy", content=shown())

        model = Scripted(
            *(call("read_file", path="conf"), write_back, copy_elsewhere, replace("conf", "end", "END")),
            *(call("search_text", pattern="ghp_|MIIE|token|^END"), call("delete_file", path="old")),
            *(call("git_diff"), call("read_file", path="conf", offset=6), "Done."),
        )
        await office.run(model)

        assert office.read("conf").decode() == original.replace("= 1", "= 2").replace("end", "END")
        assert not (office.tree / "copy").exists()
        told = "\n".join(message.text for message in model.messages)
        assert "conf:1:token = '[redacted:" in told and "conf:14:END" in told and "+size = 2" in told
        for text in (told, repr(office.events), (office.journal / "journal.jsonl").read_text()):
            assert TOKEN not in text and "Bg9w" not in text


async def test_listing(office):
    write(office.tree, {"x.log": "", "src/a.js": "", "src/b.ts": "", "src/c.py": "", "docs/x.md": None})
    everything, some, ignored, absent = await office.use(
        call("list_files"),
        call("list_files", path="src", glob="*.{js,ts}"),
        call("list_files", path="x.log"),
        call("list_files", path="nope"),
    )
    assert everything.text.split() == [".gitignore", "a.txt", "src/a.js", "src/b.ts", "src/c.py"]
    assert (some.text, ignored.text, absent.is_error) == ("src/a.js\nsrc/b.ts", "x.log", True)

    write(office.tree, {f"many/{'n' * 200}{number}": "" for number in range(200)} | {".git/HEAD": "broken"})
    (crowded,) = await office.use(call("list_files"))
    assert crowded.text.startswith("many/ (200 files)\nsrc/ (3 files)\n.gitignore\n")


async def test_an_argument_that_changes_what_a_call_means_is_not_ignored(office):
    results = await office.use(
        call("write_file", path="a.txt", content="four\n", append=True),
        call("write_file", path="a.txt", content="four\n", mode="a"),
        call("write_file", path="a.txt", content="2\n", start_line=2),
        call("delete_file", path="a.txt", dry_run=True),
        call("run_command", command="rm a.txt", workdir="docs"),
        call("write_file", path="b.txt", content="b\n", append=False, mode="w", why="It is needed."),
        permit=["execute"],
    )
    assert ["nothing was done" in each.text for each in results] == [True] * 5 + [False]
    assert (office.read("a.txt"), office.read("b.txt")) == (b"one\ntwo\nthree\n", b"b\n")
