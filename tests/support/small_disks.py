"""Trials on a real tmpfs that is full, and on read-only mounts. Each needs a mount namespace of its own:

unshare --map-root-user --mount python -m support.small_disks TRIAL FOLDER NUMBER
"""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.command import FIXED
from support.faults import dice, new_world
from verilane.host.files import remove_tree

PAGE = 4096
NO_ROOM = {"disk_full", "state_unwritable", "temp_unwritable"}
_MOST_PAGES = {"state": 16, "cache": 64, "temp": 256, "disk": 10}
"""About what one command needs there."""
_NEEDS_ROOM = """import os, tempfile, unittest

from size import MEGABYTES


class Room(unittest.TestCase):
    def test_room(self):
        with tempfile.TemporaryFile() as file:
            os.posix_fallocate(file.fileno(), 0, MEGABYTES << 20)
            self.assertEqual(os.fstat(file.fileno()).st_size, 64 << 20)
"""


def _mount(*arguments):
    subprocess.run(["mount", *map(str, arguments)], check=True)


@contextmanager
def _world_with_small(folder):
    root = Path(tempfile.mkdtemp(prefix="w")).resolve()
    (root / folder).mkdir()
    _mount("-t", "tmpfs", "-o", "size=2g,mode=700", "small", root / folder)
    try:
        with new_world(root) as world:
            yield world
    finally:
        subprocess.run(["umount", "--lazy", root / folder], check=True)
        remove_tree(root)


@contextmanager
def _nearly_full(disk, number):
    """Trial 0 leaves no room. Later ones leave a seeded amount, small ones more often."""
    pages = number and round(_MOST_PAGES[disk.name] ** dice("room", disk.name, number).random())
    print(f"{pages} pages are free in {disk.name}")
    facts = os.statvfs(disk)
    _mount("-o", f"remount,size={(facts.f_blocks - facts.f_bfree + pages + 1) * PAGE}", disk)
    (disk / "filler").write_bytes(b"x" * PAGE)
    yield
    (disk / "filler").unlink()
    _mount("-o", "remount,size=2g", disk)


def _outcome(done):
    print(outcome := done.json.get("verdict") or done.json.get("status") or done.json["error"]["code"])
    return done.json["terminal_reason"] if outcome == "error" else outcome


def full(folder, number):
    """No room is a reason to stop, and never a reason for a verdict on the patch."""
    with _world_with_small(folder) as world:
        if number % 4 >= 2:
            world.use_overlays()
        before = world.source()
        with _nearly_full(world.root / folder, number):
            done = world.verilane("run", "Fix add.", "-r", world.native) if number % 2 else world.gate("good")
            assert _outcome(done) in {"verified"} | (NO_ROOM if folder != "cache" else set()), done.out
            done = world.gate("bad")
            assert _outcome(done) in {"failed"} | (NO_ROOM if folder != "cache" else set()), done.out
        assert world.source() == before
        world.require_plain_bundles()
        world.require_right_verdicts()
        world.require_nothing_left()


def full_during_a_check(folder, number):
    """A test that had no room must not count as one that fails on the base, then or later."""
    with _world_with_small(folder) as world:
        world.repo.commit({"test_room.py": _NEEDS_ROOM, "size.py": "MEGABYTES = 64\n"})
        (world.root / "shrink.patch").write_bytes(
            world.repo.patch({"calc.py": FIXED, "size.py": "MEGABYTES = 63\n"})
        )
        _mount("-o", "remount,size=8m", world.root / folder)
        for patch, flags in (("shrink", ["--allow-preexisting"]), ("good", [])):
            done = world.gate(patch, *flags)
            assert _outcome(done) == "disk_full" or "checks_over_limit" in done.codes, done.out
            assert done.code != 0
        _mount("-o", "remount,size=2g", world.root / folder)
        assert world.gate("shrink", "--allow-preexisting").ending == (1, "failed", "checks_failed")


def full_source(folder, number):
    with _world_with_small(folder) as world:
        after, before = world.verify_wide_change(), world.source()
        with _nearly_full(world.root / folder, number):
            done = world.verilane("apply")
        assert (_outcome(done), world.source()) in [("disk_full", before), ("applied", after)], done.out
        assert (world.verilane("apply").code, world.source()) == (0, after)
        world.require_nothing_left()


def full_approval(folder, number):
    with _world_with_small(folder) as world:
        world.leave_for_review()
        with _nearly_full(world.root / folder, number):
            assert _outcome(world.verilane("approve", "last")) in ("verified", "disk_full")
        assert world.verilane("approve", "last").ending == (0, "verified", "approved")
        assert world.require_plain_bundles() == []


def read_only(folder, number):
    """Trial 0 finds the folder empty, and trial 1 in use."""
    with _world_with_small(folder) as world:
        after = number and world.verify_wide_change()
        _mount("-o", "remount,ro", world.root / folder)
        if folder == "cache":
            world.require_right_verdicts()
        else:
            for done in (
                world.gate("good"),
                world.verilane("compare", "Fix.", "-r", "codex", "-r", world.native),
            ):
                assert (done.code, done.json["error"]["code"]) == (2, "state_unwritable"), done.out
                assert "XDG_STATE_HOME" in done.json["error"]["message"]
        assert (world.verilane("list").code, world.verilane("gc").code) == (0, 0)
        if after:
            assert world.verilane("show", world.wide_run).code == 0
            assert (world.verilane("apply", world.wide_run).code, world.source()) == (0, after)
        assert list(world.temp.iterdir()) == []


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
