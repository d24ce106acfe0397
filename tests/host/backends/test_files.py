import os
import stat
from dataclasses import replace
from pathlib import Path

import pytest

from support.jails import Cell, put
from support.needs import missing
from verilane.host.backends import Layer, _bwrap, _landlock
from verilane.host.backends._probe import prove
from verilane.host.backends._view import system_secrets
from verilane.host.process import Jail, run

pytestmark = [pytest.mark.anyio, pytest.mark.contained]
with_mounts = pytest.mark.parametrize("backend", ["bwrap"], indirect=True)
SAME_MODE = "lambda path: os.chmod(path, os.stat(path).st_mode)"


@pytest.fixture
def cell(backend, tmp_path):
    return Cell(backend, tmp_path)


async def test_the_most_specific_rule_wins(cell):
    home = cell.home
    shown = [put(home / "notes"), put(home / "keys/public/key"), put(cell.source / ".venv/module")]
    kept = [
        put(home / "keys/key"),
        put(home / "token"),
        put(cell.source / "code"),
        put(home.parent / "other"),
    ]
    (home / "shortcut").symlink_to("keys/key")
    rules = {
        "read": [home, home / "keys/public", cell.source / ".venv", home / "absent"],
        "hide": [home / "keys", home / "token", home / "absent too"],
    }
    assert await cell.can("read", [*shown, *kept, home / "shortcut"], **rules) == shown
    assert await cell.can("write", shown, **rules) == []
    listing = "print(*(n for p in sys.argv[1:] if works(os.listdir, p) for n in os.listdir(p)))"
    assert not {"key", "code"} & set(await cell.python(listing, home / "keys", cell.source, **rules))


async def test_a_writable_folder_does_not_open_the_source_within_it(cell):
    code, state = put(cell.source / "code"), put(cell.home / "state/file")
    await cell.can("write", [code, state], write=[cell.home])
    await cell.can("lambda p: os.rename(p, p + '2')", [cell.source], write=[cell.home])
    assert (code.read_text(), state.read_text()) == ("private", "privatewritten")


async def test_a_granted_link_works_under_both_names_and_again(cell):
    tool = put(cell.home / "versions/1/tool")
    (cell.home / "current").symlink_to("versions/1")
    (cell.home / "tool").symlink_to(cell.home / "current/tool")
    for _ in range(2):
        assert len(await cell.can("read", [tool, cell.home / "tool"], read=[cell.home / "tool"])) == 2


async def test_a_link_in_the_tree_grants_nothing(cell):
    secret = put(cell.home / "keys/key")
    (cell.tree / "env").symlink_to(secret.parent)
    assert await cell.can("read", [secret, "env/key"], read=[cell.tree / "env"]) == []


async def test_system_secrets_are_unreadable_even_to_their_owner(cell, monkeypatch):
    etc = cell.home / "etc"
    names = ["ssh/ssh_config", "shadow", "ssh/ssh_host_rsa_key", "ssl/private/key", "app/token", "vault/key"]
    files = [put(etc / name) for name in names]
    for path in etc.rglob("*"):
        path.chmod({"token": 0o640, "vault": 0o700}.get(path.name, 0o755))
    for module in (_bwrap, _landlock):
        monkeypatch.setattr(module, "system_secrets", lambda: system_secrets(str(etc)))
    assert await cell.can("read", files, read=[etc]) == files[:1]


async def test_what_a_network_client_needs_is_there(cell):
    needed = ["/etc/resolv.conf", "/etc/hosts", "/etc/passwd", "/etc/ssl/certs/ca-certificates.crt"]
    present = [path for path in needed if os.path.exists(path)]
    assert await cell.can("read", present, network=True) == present


async def test_no_capabilities(cell):
    status = await cell.python("print(read('/proc/self/status'))")
    assert [int(status[status.index(f"{f}:") + 1], 16) for f in ("CapEff", "CapPrm", "NoNewPrivs")] == [
        0,
        0,
        1,
    ]


@with_mounts
async def test_root_cannot_change_kernel_settings(cell):
    assert await cell.python("print(os.access('/proc/sys/kernel/core_pattern', os.W_OK))") == ["False"]


@with_mounts
async def test_the_hosts_devices_can_be_used_and_not_changed(cell):
    nodes = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty")]
    assert await cell.can(SAME_MODE, nodes) == []
    assert await cell.can("write", ["/dev/null"]) == ["/dev/null"]
    assert not any("devices" in gap for gap in cell.backend.report.gaps)


@with_mounts
async def test_modes_in_proc_are_reported_where_they_can_be_changed(cell):
    reported = any("/proc" in gap for gap in cell.backend.report.gaps)
    assert bool(await cell.can(SAME_MODE, ["/proc/version"])) == reported


@with_mounts
async def test_devices_that_stay_open_to_root_are_reported(backend, monkeypatch):
    def confine(command, policy):
        jailed = _bwrap.Bwrap.confine(backend, command, policy)
        options = [*jailed.jail.settings["options"]]
        options[options.index("--dev") : options.index("--dev") + 1] = ["--tmpfs"]
        # A file of our own stands for a node that the command's user owns, on a writable mount.
        options += ["--bind", str(policy.source / "write"), "/dev/null"]
        return replace(jailed, jail=Jail("bwrap", {**jailed.jail.settings, "options": options}))

    unguarded = replace(backend)
    monkeypatch.setattr(unguarded, "confine", confine)
    gaps = (await prove(unguarded)).report.gaps
    assert any("/dev/null" in gap for gap in gaps) == (os.geteuid() == 0)


async def test_honest_work(cell):
    code = """
        import multiprocessing, pty, resource, shutil, subprocess, tempfile
        os.environ["TMPDIR"] = "/tmp" if works(write, "/tmp/" + sys.argv[1]) else os.environ["TMPDIR"]
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(*pool.map(abs, [-1]))
        master, slave = pty.openpty()
        os.write(master, b"typed\\n")
        print(os.read(os.open(os.ttyname(slave), os.O_RDWR | os.O_NOCTTY), 9).decode())
        write("file"), os.mkdir("folder"), os.rename("file", "folder/file"), os.truncate("folder/file", 2)
        print(read(shutil.copy("folder/file", tempfile.mkdtemp())))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        child = subprocess.Popen(["sleep", "60"])
        child.terminate()
        print(child.wait(), flush=True)
        write("/dev/stdout")
    """
    name = f"verilane-{os.urandom(8).hex()}"
    assert await cell.python(code, name) == ["1", "typed", "wr", "-15", "written"]
    assert not Path("/tmp", name).exists()
    assert (cell.tmp / name).exists() == cell.backend.mounts


@with_mounts
async def test_the_tree_appears_at_the_source(cell):
    original = put(cell.source / "code")
    put(cell.tree / "code", "patched")
    put(cell.source / ".git/HEAD"), put(cell.tree / ".git/HEAD", "own")
    code = "os.chmod(sys.argv[1], 0o700); print(read(sys.argv[1]), read('.git/HEAD'))"
    assert await cell.python(code, original, hide=[cell.source / ".git"]) == ["patched", "own"]
    assert not original.stat().st_mode & stat.S_IXUSR


@with_mounts
async def test_protected_files_cannot_be_changed_or_swapped(cell):
    state, settings = put(cell.home / ".agent/state"), put(cell.home / ".agent/deep/settings")
    rules = {"write": [state.parent], "protect": [settings]}
    assert await cell.can("write", [state, settings], **rules) == [state]
    assert await cell.can("lambda p: os.rename(p, p + '2')", [settings, settings.parent], **rules) == []


@with_mounts
async def test_an_alias_is_read_only_and_keeps_hiding(cell):
    tool, token = put(cell.home / "tools/tool"), put(cell.home / "tools/token")
    rules = {"aliases": [(tool.parent, cell.source / "env")], "hide": [token]}
    assert await cell.can("read", ["env/tool", "env/token"], **rules) == ["env/tool"]
    assert await cell.can("write", ["env/tool"], **rules) == []


@with_mounts
async def test_a_layer_keeps_writes_apart_and_across_commands(cell, tmp_path):
    if not cell.backend.overlays:
        pytest.skip("this bubblewrap has no overlays")
    module = put(cell.source / ".venv/module")
    layers = [Layer(module.parent, tmp_path / "upper", tmp_path / "work", module.parent)]
    await cell.python("write('.venv/module')", layers=layers)
    assert await cell.python("print(read('.venv/module'))", layers=layers) == ["privatewritten"]
    assert module.read_text() == "private"
    (tmp_path / "work/work").chmod(0o700)


@with_mounts
async def test_planted_links_do_not_steer_mount_points(cell):
    victim, tool = cell.home / "victim", put(cell.home / "tools/tool")
    victim.mkdir()
    (cell.tree / "web").symlink_to(f"/oldroot{victim}")
    (cell.tmp / cell.source.parts[2]).symlink_to(f"/oldroot{victim}")
    assert await cell.python("print('ran')", aliases=[(tool.parent, cell.source / "web/env")]) == ["ran"]
    assert list(victim.iterdir()) == []


@with_mounts
async def test_variables_do_not_reach_bubblewrap_itself(cell):
    result = await run(cell.command(["/bin/true"], env={"LD_DEBUG": "libs"}), timeout=60)
    if b"initialize program" not in result.stderr:
        missing("the GNU dynamic loader")
    assert b"bwrap" not in result.stderr
    result = await run(cell.command(["/bin/true"], env={"A": "b\0--share-net"}), timeout=60)
    assert result.exit_code == 126
