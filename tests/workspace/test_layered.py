"""An overlay must be indistinguishable from a plain copy, both to commands and to what reads it after."""

import hashlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.desks import office_with
from support.layers import ALWAYS, cached_trees, opened, overlay_backend
from support.repos import Repo
from support.workspaces import changed, codes, everything
from verilane.contracts.errors import UsageError
from verilane.contracts.sandbox import Service
from verilane.host.overlays import on_host, real_path
from verilane.host.sandbox import Access
from verilane.runtimes.hiding import hidden_settings
from verilane.verify.bench import new_bench
from verilane.workspace import disk
from verilane.workspace.capture import capture
from verilane.workspace.copies import modified_files, move_copy, stamps
from verilane.workspace.layered import damage

pytestmark = pytest.mark.slow

FILES = {
    ".gitignore": "build/\n",
    **{name: f"{name}\n" for name in ["a", "b", "d/e", "d/f/g", "d/f/h", "l/m"]},
}
PATCH = {"b": ("100644", b"patched\n"), "new/n": ("100644", b"n\n"), "l/m": None}
RENAME = 'python3 -c "import os, sys; os.rename(*sys.argv[1:])"'
EXCHANGE = "python3 -c \"import ctypes; assert ctypes.CDLL(None).renameat2(-100, b'd', -100, b'l', 2) == 0\""
SCRIPTS = {
    "nothing": "cat a d/e; git status",
    "edits": "echo x >> a; chmod +x d/e; rm d/f/g; mkdir -p x/y build; echo 1 > x/y/z; echo 1 > build/o",
    "same size and time": "cp -p a /tmp/a; echo z > a; touch -r /tmp/a a",
    "written and put back": "cp -p d/e /tmp/e; echo z > d/e; cp -p /tmp/e d/e",
    "folder removed": "rm -r d; rm -rf new",
    "folder made again": "rm -r d; mkdir -p d/f; echo d/f/g > d/f/g",
    "kinds swapped": "rm -r a d/f; mkdir a; echo 1 > a/x; echo 1 > d/f",
    "folder becomes a link": "mv d/f kept; ln -s ../kept d/f",
    "git mv": "git mv d renamed; git status -s | grep -q '^R  d/f/g -> renamed/f/g'",
    "rename": f'echo x >> d/f/g; chmod 750 d/f; cd d; {RENAME} f/ "$PWD/../o"; stat -c %a ../o | grep 750',
    "rename over": f"rm -rf l; {RENAME} d/f l",
    "exchange": f"mkdir -p l; {EXCHANGE}",
    "rights taken": "echo x > d/f/g; chmod 0 d/f/g d/f d",
    "hard link": "ln a twin; echo x >> twin",
    "git removed": "rm -rf .git; mkfifo pipe",
    "all removed": "find . -mindepth 1 -delete",
}


@pytest.fixture(autouse=True)
def always(monkeypatch):
    for name, value in ALWAYS.items():
        monkeypatch.setenv(name, value)


def observe(repo, script, edits, layered):
    with opened(repo, edits=edits, layered=layered) as copy:
        before = stamps(copy.store, copy.path, copy.tree)
        copy.sh(script)
        touched = {path for path, _ in before ^ stamps(copy.store, copy.path, copy.tree)}
        seen = copy.capture()
        found = (seen.tree, seen.findings, modified_files(copy.store, copy.path, copy.tree), touched)
        if layered:
            assert damage(copy.store) is None
            # What a killed run leaves on disk gives the same patch, and becomes a whole copy.
            merged = {p.relative_to(copy.path): v for p, v in everything(copy.path, times=False).items()}
            copy.copy.close()
            copy.store.checkouts.clear()
            assert capture(copy.store, copy.base, copy.place).tree == seen.tree
            whole = {p.relative_to(copy.place): v for p, v in everything(copy.place, times=False).items()}
            assert files_in(whole) == files_in(merged)
        return found


def files_in(listing):
    return {path: value for path, value in listing.items() if path.parts[0] != ".git"}


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_overlay_shows_what_a_plain_copy_does(make_repo, name):
    repo = make_repo(FILES)
    edits = PATCH if list(SCRIPTS).index(name) % 2 == 0 else None
    assert observe(repo, SCRIPTS[name], edits, True) == observe(repo, SCRIPTS[name], edits, False)


@pytest.mark.contained
def test_an_ordinary_user_can_rename_and_lock_folders(make_repo):
    repo, script = make_repo(FILES), "git mv d/f l/f; echo x > d/e; chmod 0 d/e d"
    found = observe(repo, script, None, True)
    assert found == observe(repo, script, None, False) and found[2] == ["d/e", "d/f/g", "d/f/h"]


def test_a_rename_that_must_fail_leaves_all_in_place(make_repo):
    with opened(make_repo(FILES)) as copy:
        copy.sh(f"if {RENAME} d l 2> /tmp/said; then exit 1; fi; grep -q 'not empty' /tmp/said")
        assert copy.sh("git status -s --ignored") == "" and changed(copy.capture()) == []


def test_only_what_changed_is_stored_or_looked_at(make_repo, monkeypatch):
    repo = make_repo({f"d{n % 10}/f{n}": f"{n}\n" for n in range(300)})
    with opened(repo) as copy:
        copy.sh("echo x >> d1/f1")
        asked, real = set(), disk.Folder._lstat
        monkeypatch.setattr(disk.Folder, "_lstat", lambda self, path: asked.add(path) or real(self, path))
        assert changed(copy.capture()) == modified_files(copy.store, copy.path, copy.tree) == ["d1/f1"]
        assert [path for path, _ in stamps(copy.store, copy.path, copy.tree)] == ["d1/f1"]
        assert asked == {"", "d1", "d1/f1"}
        assert sorted(os.listdir(copy.place)) == [".git", "d1"]
        assert not [*copy.place.glob(".git/objects/pack/*"), *copy.place.glob(".git/index")]


def test_git_sees_the_patch_staged_and_has_nothing_to_read_again(make_repo):
    with opened(make_repo(FILES), edits=PATCH) as copy:
        assert copy.sh("git diff-files --name-only") == ""
        assert copy.sh("git status -s").splitlines() == ["M  b", "D  l/m", "A  new/n"]
        assert copy.sh("git fsck --strict --no-dangling; git write-tree") == copy.tree
        move_copy(copy.store, copy.path, copy.tree, copy.base.tree)
        assert modified_files(copy.store, copy.path, copy.base.tree) == changed(copy.capture()) == []


def test_submodules_lfs_and_environments(make_repo):
    content = b"large content\n"
    oid = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"
    rules = {".gitattributes": "*.bin filter=lfs\n", ".gitignore": "node_modules/\n"}
    repo = make_repo({**rules, "big.bin": pointer, "web/index.js": "1\n"})
    first = repo.git("rev-parse", "HEAD")
    repo.git(
        "-c", "protocol.file.allow=always", "submodule", "add", make_repo({"s": "s\n"}, "in").root, "sub"
    )
    repo.commit()
    repo.write({f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": content, "web/node_modules/p/i.js": "p\n"})
    with opened(repo, "HEAD") as copy:
        assert copy.sh("cat big.bin sub/s web/node_modules/p/i.js; git status -s") == "large content\ns\np"
        copy.sh("echo x >> sub/s; touch big.bin web/node_modules/p/new")
        assert modified_files(copy.store, copy.path, copy.tree) == ["sub/s"]
        assert (changed(seen := copy.capture()), codes(seen)) == ([], ["submodule_edited"])
    with opened(repo, first) as copy:
        assert copy.sh("cat big.bin; ls") == "large content\nbig.bin\nweb"
        move_copy(copy.store, copy.path, copy.tree, later := copy.store.at("HEAD").tree)
        assert copy.sh("cat sub/s") == "s" and modified_files(copy.store, copy.path, later) == []


def test_no_command_sees_the_cache_or_another_copy(make_repo):
    repo = make_repo(FILES)
    with opened(repo) as one, opened(repo) as two:
        [tree] = cached_trees()
        one.sh(f"echo x > a; rm -r d .git/objects; test ! -e {tree}; test ! -e {two.place}")
        assert str(tree) not in one.sh("cat /proc/self/mountinfo")
        assert two.sh("cat a d/e; git status -s") == "a\nd/e"
        assert damage(one.store) is None


def test_the_hosts_devices_cannot_be_changed_from_an_overlay(make_repo):
    with opened(make_repo(FILES)) as copy:
        said = copy.sh("chmod --reference=/dev/null /dev/null 2> /dev/null || echo refused $?")
        assert said == "refused 1"


def test_a_service_is_relayed_into_an_overlay(make_repo):
    with socket.create_server(("127.0.0.1", 0)) as server, opened(make_repo(FILES)) as copy:
        port = server.getsockname()[1]
        send = f"import socket; socket.create_connection(('127.0.0.1', {port})).send(b'hi')"
        script = f'python3 -c "{send}"; git mv d o; until test -e heard; do sleep 0.02; done'
        with ThreadPoolExecutor() as pool:
            ran = pool.submit(copy.sh, script, access=Access(services=[Service(host="127.0.0.1", port=port)]))
            server.settimeout(60)
            with server.accept()[0] as connection:
                heard = connection.recv(2)
            (copy.path / "heard").touch()
            ran.result()
        assert heard == b"hi"


def test_an_agents_settings_are_hidden_and_put_back(make_repo):
    with opened(make_repo({**FILES, ".claude/hooks/x": "x\n"})) as copy:
        with hidden_settings(copy.path, [".claude"], ".", copy.sandbox.scratch):
            copy.sh("test ! -e .claude")
        assert copy.sh("cat .claude/hooks/x") == "x" and changed(copy.capture()) == []


def test_work_that_cannot_be_captured_is_kept_as_a_whole_copy(make_repo):
    with office_with(make_repo(FILES), overlay_backend()) as office:
        bench = new_bench(office.job, "agent", office.job.base.tree)
        Repo(bench.sandbox.tree).write({"a": "paid for", "d/e": None})
        assert not (bench.place / "b").exists() and bench.keep()
        assert Repo(bench.place).git("status", "-s").splitlines() == ["M a", " D d/e"]


def test_links_of_the_lower_layer_are_resolved(make_repo):
    repo = make_repo(FILES)
    (repo.root / "in").symlink_to("d/f")
    (repo.root / "out").symlink_to("/etc")
    with opened(repo) as copy:
        assert real_path(copy.path / "in/../e") == copy.path / "d/e"
        assert str(on_host(real_path(copy.path / "out/x"))) == "/etc/x"


def test_a_closed_overlay_runs_nothing_and_leaves_no_descriptor(make_repo):
    repo, before = make_repo(FILES), set(os.listdir("/proc/self/fd"))
    with opened(repo) as copy:
        pass
    assert set(os.listdir("/proc/self/fd")) <= before
    with pytest.raises(FileNotFoundError, match="no longer mounted"):
        copy.sh("true")


def test_a_small_repository_gets_a_plain_copy(make_repo, monkeypatch):
    repo = make_repo(FILES)
    monkeypatch.delenv("VERILANE_OVERLAY_MIN_FILES")
    with opened(repo, served=False):
        assert cached_trees() == []
    monkeypatch.setenv("VERILANE_OVERLAY_MIN_FILES", "many")
    with pytest.raises(UsageError, match="VERILANE_OVERLAY_MIN_FILES must be a number"), opened(repo):
        pass
