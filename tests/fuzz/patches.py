"""Patch intake, beside git itself."""

import os
import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from fuzz import target
from support.repos import GIT_ENV, Repo
from support.workspaces import Bench, codes
from verilane.contracts.errors import UsageError
from verilane.workspace import intake
from verilane.workspace.names import forbidden
from verilane.workspace.patch_endings import fit
from verilane.workspace.patch_parser import parse
from verilane.workspace.patch_text import patch_lines

_TEXT = b"one\ntwo\n\nthree\nfour\nfive\nsix\nseven\neight\nnine\nten\n"
_FILES = {"a.txt": _TEXT, "dos/b c.txt": _TEXT.replace(b"\n", b"\r\n"), "é": b"no end", "bin": b"\0\1"}
_EDITS = [
    {"a.txt": _TEXT.replace(b"one", b"1").replace(b"ten", b"10")},
    {"dos/b c.txt": _FILES["dos/b c.txt"].replace(b"two", b"2"), "new": b"x\n"},
    {"é": b"an end\n", "empty": b""},
    {"bin": b"\0\2"},
    {"a.txt": None, "moved.txt": _TEXT + b"more\n"},
    {"é": None},
]
_WORDS = [
    *(b"diff --git a/a.txt b/a.txt\n", b"--- a/a.txt\n", b"+++ b/a.txt\n", b"/dev/null", b"@@ -1 +1 @@\n"),
    *(b"@@ -0,0 +1 @@\n", b"\\ No newline at end of file\n", b"```\n", b"\r\n", b"\x1b[1m", b"-- \n", b"\t"),
    *(
        b"new file mode 100644\n",
        b"deleted file mode 100644\n",
        b"old mode 100644\nnew mode 100755\n",
        b"120000",
    ),
    *(
        b"rename from a.txt\nrename to z\n",
        b"copy from a.txt\ncopy to z\n",
        b"Subject: ",
        b'"',
        b"../",
        b"> ",
    ),
    *(
        b"Content-Transfer-Encoding: base64\n\n",
        b"\xef\xbb\xbf",
        b"\xff\xfe",
        b"Binary files a and b differ\n",
    ),
]
_SEPARATOR = b"\n====\n"


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


@cache
def _bench():
    return Bench(Repo.create(Path(_scratch().name, "repo"), _FILES))


def _git(*arguments, stdin=b""):
    """In the source repository, with an index of its own, and sight of the store's objects."""
    bench = _bench()
    env = GIT_ENV | {
        "PATH": os.environ["PATH"],
        "GIT_INDEX_FILE": str(bench.folder / "index"),
        "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(bench.folder / "store/objects"),
    }
    return subprocess.run(["git", *arguments], cwd=bench.repo.root, env=env, input=stdin, capture_output=True)


@cache
def _from_git():
    repo = Repo.create(Path(_scratch().name, "seeds"), _FILES)
    found = [repo.patch(files) for files in _EDITS]
    repo.commit(_EDITS[0])
    plain = found[0][found[0].index(b"--- ") :]
    mail = repo.git_bytes("format-patch", "-1", "--stdout")
    return [*found, plain, mail, b"Here:\n```diff\n%s```\n" % plain, plain.replace(b"\n", b"\r\n")]


@target(lambda: [*_from_git(), _from_git()[0].decode().encode("utf-16")], _WORDS)
def patch_text(data):
    """Only a clear refusal may come of it, and what we write for git reads back as the same change."""
    try:
        for edit in intake._resolve(parse(patch_lines(data, []), []), {}, []):
            hunks = fit(edit.diff, _TEXT, "sha1", [])
            if hunks and not any(forbidden(path) or "\0" in path for path in (edit.old, edit.new)):
                _reads_back(hunks)
    except UsageError as error:
        assert error.code in ("unreadable_patch", "patch_too_large")


def _reads_back(hunks):
    written = b"--- a/x\n+++ b/x\n" + b"".join(map(intake._hunk, hunks))
    try:
        (again,) = parse(written.split(b"\n"), [])
    except UsageError:
        return  # Lines that look like a header in mid-hunk are refused, which git does not do.
    assert [hunk.rows for hunk in again.hunks] == [hunk.rows for hunk in hunks]


def _pairs():
    return [
        _SEPARATOR.join([b"3" + name.encode(), _FILES.get(name, b""), new or b""])
        for files in _EDITS
        for name, new in files.items()
    ] + [_SEPARATOR.join([b"0sql", b"-- a\nb\n\r\n", b"++ a\nb \n@@ -1 +1 @@\n"])]


@target(_pairs, [*_WORDS, _SEPARATOR, b"-- a/x\n", b"++ b/x\n", b" ", b"\r"])
def patch_from_git(data):
    """Whatever `git diff` makes of two files is taken, and gives exactly the second."""
    name, old, new = [*data[1:].split(_SEPARATOR, 2), b"", b""][:3]
    path, context = os.fsdecode(name), sum(data[:1]) % 4
    if old == new or "\0" in path or forbidden(path) or ".git" in path.lower():
        return
    store, base = _bench().store, _bench().base
    cleared = dict.fromkeys(_FILES)
    before, after = (
        store.edit(base.tree, cleared | {path: ("100644", text) if text else None}) for text in (old, new)
    )
    patch = _git("diff", "--binary", f"-U{context}", before, after).stdout
    assert patch
    taken = intake.take_patch(store, replace(base, tree=before), patch)
    assert taken.tree == after, (patch, taken.findings)


@target(_from_git, _WORDS)
def patch_beside_git(data):
    """A patch that both take as it is gives both the same tree."""
    bench = _bench()
    try:
        taken = intake.take_patch(bench.store, bench.base, data)
    except UsageError:
        return
    if codes(taken) or not data.strip():
        return
    assert _git("read-tree", "HEAD").returncode == 0
    if _git("apply", "--cached", stdin=data).returncode == 0:
        assert taken.tree == _git("write-tree").stdout.decode().strip()
