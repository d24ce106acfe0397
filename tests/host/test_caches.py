import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from verilane.host.caches import DAY, Cache

CACHE = Cache("things", max_bytes=100)


def fill(key, text="content", cache=CACHE):
    with cache.draft(key) as draft:
        (draft.path / "sub").mkdir()
        (draft.path / "sub/file").write_text(text)
        return cache.publish(draft, {"note": key})


def text_of(key, cache=CACHE):
    return (entry := cache.take(key)) and (entry.path / "sub/file").read_text()


def names():
    return sorted(path.name.partition(".")[0] for path in CACHE.folder.iterdir())


def test_an_entry_in_use_outlasts_its_successor():
    assert CACHE.take("a") is None
    old = fill("a", "old")
    fill("a", "new").release()
    assert (text_of("a"), CACHE.take("a").facts) == ("new", {"note": "a"})
    assert (CACHE.prune(), (old.path / "sub/file").read_text()) == ([], "old")
    old.release()
    assert (CACHE.prune(), names()) == ([old.folder], ["a"])


def test_a_draft_is_one_maker_s_and_unseen():
    with CACHE.draft("a") as draft:
        (draft.path / "half").touch()
        assert (CACHE.take("a"), CACHE.prune()) == (None, [])
        with pytest.raises(BlockingIOError), CACHE.draft("a"):
            pass
        assert (draft.path / "half").exists()
    assert names() == []


def flip(path):
    before = path.stat()
    time.sleep(0.02)  # Longer than a tick of the file system's clock.
    path.write_text("CONTENT")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("reads_content", [True, False])
@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: flip(entry.path / "sub/file"),
        lambda entry: (entry.path / "sub/file").unlink(),
        lambda entry: (entry.path / "sub/file").chmod(0o755),
        lambda entry: (entry.path / "more").touch(),
        lambda entry: entry.path.rename(entry.folder / "elsewhere"),
        lambda entry: (entry.folder / "record.json").write_text("[]"),
        lambda entry: (entry.folder / "record.json").write_text('{"bytes": 1'),
    ],
)
def test_a_damaged_entry_is_removed(damage, reads_content):
    cache = replace(CACHE, reads_content=reads_content)
    (entry := fill("a", cache=cache)).release()
    assert text_of("a", cache) == "content"
    damage(entry)
    assert (cache.take("a"), names()) == (None, [])


def test_the_longest_unused_go_first():
    for days, key in enumerate("ba", 1):
        (entry := fill(key, "x" * 40)).release()
        os.utime(entry.folder, (0, time.time() - days * DAY))
    CACHE.take("a").release()
    fill("c", "x" * 40).release()
    assert names() == ["a", "c"]
    with pytest.raises(OSError, match="more than"):
        fill("d", "x" * 101)
    assert names() == ["a", "c"]
    assert len(replace(CACHE, max_entries=1).surplus()) == 1
    os.utime(next(CACHE.folder.glob("a.*")), (0, time.time() - 31 * DAY))
    CACHE.prune()
    assert names() == ["c"]


@pytest.mark.slow
def test_a_killed_maker_leaves_nothing_in_the_way():
    code = """if True:
        import os
        from verilane.host.caches import Cache
        with Cache("things", 100).draft("a") as one, Cache("things", 100).draft("b"):
            (one.path / "half").touch()
            os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert (CACHE.take("a"), len(CACHE.surplus())) == (None, 2)
    assert (os.listdir(fill("a").path), names()) == (["sub"], ["a"])


@pytest.mark.slow
def test_makers_and_users_at_once_see_only_whole_entries():
    def work(number):
        seen = set()
        for _ in range(40):
            with suppress(BlockingIOError):
                fill("a", str(number) * 9).release()
            seen.add(text_of("a"))
        return seen

    with ThreadPoolExecutor(6) as pool:
        seen = set().union(*pool.map(work, range(6))) - {None}
    assert seen and seen <= {str(number) * 9 for number in range(6)}
