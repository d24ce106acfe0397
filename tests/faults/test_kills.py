"""SIGKILL of the real command at seeded points: Verilane alone, its process group, or all that it started.

The last stands for a power cut, except that nothing written is lost.
"""

import json
from collections import defaultdict
from functools import cache
from itertools import zip_longest

import pytest

from support.faults import LONG, dice, new_world
from support.saboteur import SPAWNS
from verilane.runs.history import open_run
from verilane.runs.integrity import confirm_files

pytestmark = pytest.mark.slow

POINTS = {  # In the quick suite, and in a soak.
    "run_cli": (1, 20),
    "run_cli_overlay": (0, 15),
    "run_native": (1, 25),
    "gate_cold": (1, 25),
    "gate_warm_overlay": (1, 20),
    "gate_landlock": (0, 10),
    "compare_overlay": (1, 30),
    "apply": (0, 15),
    "apply_writing": (3, 40),
}
REACHES = ("alone", "everything", "group")


def prepare(world, scenario):
    """The command's arguments."""
    gate = ["gate", "--patch", world.root / "good.patch"]
    if scenario.startswith("apply"):
        world.applied = world.verify_wide_change()
        return ["apply", world.wide_run]
    if scenario.endswith("_overlay"):
        world.use_overlays()
        scenario = scenario.removesuffix("_overlay")
    if scenario == "gate_warm":
        assert world.gate("bad").code == 1
        world.repo.commit({"later.txt": "The caches are a commit behind.\n"})
    if not scenario.startswith("gate"):
        world.repo.write({"draft.txt": "Uncommitted work.\n"})
    return {
        "run_cli": ["run", "Fix add.", "-r", "codex"],
        "run_native": ["run", "Fix add.", "-r", world.native],
        "compare": ["compare", "Fix add.", "-r", "codex", "-r", world.native],
        "gate_landlock": [*gate, "--sandbox", "landlock"],
    }.get(scenario, gate)


@cache
def points(scenario):
    """Every operation of an undisturbed command, shuffled so that each kind comes once before any twice."""
    with new_world() as world:
        done = world.verilane(*prepare(world, scenario))
    assert done.code == 0, done.out
    kinds, chance = defaultdict(list), dice(scenario)
    for name, count, _ in done.operations:
        kinds[name].append([name, count])
    if scenario == "apply_writing":
        steps = sorted(each for name in kinds if "workspace/swap.py" in name for each in kinds[name])
        chance.shuffle(steps)
        return sorted(steps, key=lambda step: not step[0].startswith("os.rename")) * 2
    groups = [
        chance.sample(kinds[name], len(kinds[name])) for name in chance.sample(sorted(kinds), len(kinds))
    ]
    return [point for turn in zip_longest(*groups) for point in turn if point]


def phase_of(world, scenario, operation, earlier):
    if scenario.startswith("apply"):
        moving = operation.endswith("swap.py:make")
        return "between renames" if moving else "around renames" if "swap.py" in operation else "elsewhere"
    bundles = [bundle for bundle in world.bundles() if bundle not in earlier]
    going = [bundle for bundle in bundles if not (bundle / "result.json").exists()]
    if not going:
        return "after the verdict" if bundles else "before the bundle"
    return json.loads((going[0] / "session.json").read_text())["phase"] or "set-up"


def kill(world, scenario, number, arguments):
    at, chance = points(scenario)[number % len(points(scenario))], dice(scenario, number)
    orders = {"at": at, "reach": REACHES[(number + list(POINTS).index(scenario)) % 3]}
    if at[0].split()[0] in SPAWNS:
        # While the new process is starting or at work.
        orders["delay"] = chance.choice([0.001, 0.005, 0.02, 0.05])
    print("Killing:", orders)
    return orders, world.verilane(*arguments, **orders)


def cases():
    """Interleaved, so that a soak that is stopped early has tried every scenario."""
    every = [(name, n) for name, counts in POINTS.items() for n in range(counts[LONG])]
    return sorted(every, key=lambda case: case[1] / POINTS[case[0]][LONG])


@pytest.mark.parametrize("scenario, number", cases())
def test_a_kill_loses_nothing_and_leaves_nothing(scenario, number, record_property):
    # Where threads or caches race, an operation may not come again. Then a later point takes its place.
    for spare in range(5):
        with new_world() as world:
            arguments = prepare(world, scenario)
            before, earlier = world.source(), world.bundles()
            orders, done = kill(world, scenario, number + spare * 41, arguments)
            if done.killed:
                facts = {"scenario": scenario, "reach": orders["reach"], "operation": orders["at"][0]}
                facts["phase"] = phase_of(world, scenario, orders["at"][0], earlier)
                for fact in facts.items():
                    record_property(*fact)
                assert world.mounts() == []
                if scenario.startswith("apply"):
                    return after_apply(world, arguments, before, orders["reach"])
                return after_judging(world, scenario, number, before, record_property)
    pytest.fail("No point was reached.")


def after_apply(world, arguments, before, reach):
    if reach == "everything":
        assert world.gate("bad").code == 1
    assert world.source() in (before, world.applied)
    status = "applied" if world.source() == before else "already_applied"
    assert world.verilane(*arguments).json["status"] == status
    assert world.source() == world.applied
    assert world.require_plain_bundles() == []
    world.require_nothing_left()


def after_judging(world, scenario, number, before, record_property):
    assert world.source() == before
    chance = dice(scenario, number, "afterwards")
    for bundle in world.bundles():
        if not (bundle / "result.json").exists() and chance.random() < 0.5:
            with open(bundle / "events.jsonl", "ab") as log:
                log.write(b'{"type":"phase.started","seq":99,"pha')
    for row in world.require_plain_bundles():
        resumed = world.verilane("resume", row["run_id"])
        outcome = resumed.json.get("verdict") or resumed.json["error"]["code"]
        record_property("resumed", outcome)
        allowed = ["verified", "resume_unsafe", "not_resumable"] if row["task"] else ["not_resumable"]
        assert outcome in allowed, resumed.out
        if outcome == "verified":
            confirm_files(open_run(world.state / "verilane/runs" / row["run_id"]))
    # Before `gc` or after it, the caches must be fit for use.
    steps = [
        lambda: world.require_right_verdicts([chance.choice(["good", "bad"])]),
        world.require_nothing_left,
    ]
    for step in chance.sample(steps, 2):
        step()
    assert world.source() == before


def test_what_is_edited_after_a_power_cut_in_apply_is_kept_and_so_is_the_earlier_file(world):
    world.verify_wide_change()
    before = world.source()
    # Seven files and a folder leave, and calc.py is the first to come.
    at = ["os.rename in workspace/swap.py:make", 9]
    assert world.verilane("apply", at=at, reach="everything").killed
    assert "a + b" in world.repo.read("calc.py") and not (world.repo.root / "tool.txt").exists()
    world.repo.write({"calc.py": "mine\n"})
    error = world.gate("bad").json["error"]
    (kept,) = world.repo.root.glob(".verilane-*/old-*-calc.py")
    assert (error["code"], str(kept.parent) in error["message"]) == ("apply_failed", True)
    assert (world.repo.read("calc.py"), "a - b" in kept.read_text()) == ("mine\n", True)
    assert [path.name for path, facts in before.items() if world.source().get(path) != facts] == ["calc.py"]
    assert world.gate("bad").code == 1


@pytest.mark.parametrize("step", range(1, 9) if LONG else [4])
def test_a_power_cut_while_an_apply_is_being_undone(world, step):
    world.verify_wide_change()
    before = world.source()
    for function, count in (("make", 11), ("_undo", step)):
        at = [f"os.rename in workspace/swap.py:{function}", count]
        assert world.verilane("apply", world.wide_run, at=at, reach="everything").killed
        assert world.source() != before
    assert world.gate("bad").code == 1
    assert world.source() == before
