"""Several commands at once, on one run or one repository."""

import pytest

from support.command import FIXED, WRONG
from support.faults import LONG, dice
from verilane.runs.bundle import Bundle
from verilane.runs.replay import load_log

pytestmark = pytest.mark.slow
rounds = pytest.mark.parametrize("_round", range(4 if LONG else 1))


def outcomes(dones):
    return sorted(
        done.json.get("verdict") or done.json.get("status") or done.json["error"]["code"] for done in dones
    )


def count(bundle, kind):
    return [event.type for event in load_log(bundle).events].count(kind)


def killed_run(world):
    at = ["os.rename in runs/bundle.py:replace_file", 7]
    assert world.verilane("run", "Fix add.", "-r", world.native, at=at, reach="alone").killed
    (bundle,) = world.bundles()
    assert not (bundle / "result.json").exists()
    return bundle


@rounds
def test_of_two_resumes_one_goes_on_and_gc_spoils_neither(world, _round):
    bundle = killed_run(world)
    *resumes, first, second = world.at_once(["resume"], ["resume"], ["gc"], ["gc"])
    assert outcomes(resumes) in (["run_active", "verified"], ["not_resumable", "verified"])
    assert (first.code, second.code, count(bundle, "run.resumed")) == (0, 0, 1)
    assert world.require_plain_bundles() == []
    world.require_nothing_left()


@rounds
def test_a_run_is_resumed_or_removed_and_never_both(world, _round):
    bundle = killed_run(world)
    resumed, collected = world.at_once(["resume", bundle.name], ["gc", "--keep", "0"])
    assert collected.code == 0
    assert outcomes([resumed])[0] in (
        ["verified"] if bundle.exists() else ["verified", "unknown_run", "bundle_damaged"]
    )
    assert world.require_plain_bundles() == []
    world.require_nothing_left()


def test_a_run_that_has_a_writer_is_neither_resumed_nor_removed(world):
    bundle = killed_run(world)
    writer = Bundle.reopen(bundle)
    resumed, collected = world.at_once(["resume"], ["gc", "--keep", "0"])
    writer.close()
    assert (outcomes([resumed]), collected.json["running"]) == (["run_active"], [bundle.name])


@rounds
def test_two_approvals_at_once_are_one(world, _round):
    world.leave_for_review()
    first, second = world.at_once(["approve", "last"], ["approve", "last"])
    assert (first.ending, first.json["approval"]) == ((0, "verified", "approved"), second.json["approval"])
    assert (count(world.bundles()[0], "run.approved"), world.require_plain_bundles()) == (1, [])


@pytest.mark.parametrize("rename", [1, 2])
def test_an_approval_that_was_killed_can_be_given_again(world, rename):
    world.leave_for_review()
    at = ["os.rename in runs/bundle.py:replace_file", rename]
    assert world.verilane("approve", "last", at=at, reach="alone").killed
    assert outcomes([world.verilane("apply")]) == ["not_verified"]
    assert world.verilane("approve", "last").ending == (0, "verified", "approved")
    assert (count(world.bundles()[0], "run.approved"), world.require_plain_bundles()) == (1, [])


@rounds
def test_of_two_applies_of_one_run_one_writes(world, _round):
    after = world.verify_wide_change()
    dones = world.at_once(["apply"], ["apply"])
    assert outcomes(dones) in (["already_applied", "applied"], ["applied", "apply_active"])
    assert world.source() == after


def test_two_patches_that_pass_only_apart_are_never_both_applied(world):
    world.repo.commit({"verilane.yaml": "checks: test ! -e a.txt -o ! -e b.txt\n"})
    runs = []
    for name in "ab":
        (world.root / f"{name}.patch").write_bytes(world.repo.patch({f"{name}.txt": name}))
        runs.append(world.gate(name).json["run_id"])
    dones = world.at_once(*(["apply", run] for run in runs))
    assert outcomes(dones) in (["applied", "not_verified"], ["applied", "apply_active"])
    assert len(list(world.repo.root.glob("[ab].txt"))) == 1


def test_gates_at_once_on_cold_caches_each_get_their_own_verdict(world):
    world.use_overlays()
    good = [n % 2 == 0 for n in range(32 if LONG else 6)]
    dice("crowd").shuffle(good)
    patches = [world.root / f"{n}.patch" for n in range(len(good))]
    for n, patch in enumerate(patches):
        patch.write_bytes(world.repo.patch({"calc.py": FIXED if good[n] else WRONG, f"{n}.txt": "Mine.\n"}))
    before = world.source()
    dones = world.at_once(*(["gate", "--patch", patch] for patch in patches))
    for n, done in enumerate(dones):
        assert done.ending == ((0, "verified", "verified") if good[n] else (1, "failed", "checks_failed")), (
            done.out
        )
        assert sorted(done.json["changed_files"]) == [f"{n}.txt", "calc.py"]
    assert (len(world.bundles()), world.source()) == (len(good), before)
    assert list(world.temp.iterdir()) == []
    assert world.require_plain_bundles() == []
    world.require_right_verdicts()
    world.require_nothing_left()
