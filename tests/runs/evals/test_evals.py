"""Whole evals, with the real judge and sandbox. Only the agents are scripted."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import suites
from support.command import VERILANE, environment, verilane
from support.fake_cli import COMPLETED, STARTED, install_raw_codex, printing
from support.judging import BROKEN, FIXED, SUITE, TESTS, UNITTEST
from support.repos import write
from support.suites import FIX, HIDDEN, QUOTA, TASK, YAML
from verilane.host.places import state_dir

pytestmark = pytest.mark.real
folder = suites.folder

CHEAT = FIX.replace("a + b", "5")


def saying(text):
    return printing({"type": "item.completed", "item": {"id": "1", "type": "agent_message", "text": text}})


@pytest.fixture
def agents(tmp_path):
    """Installs a `codex` that acts by the model it is given."""

    def install(**scripts):
        cases = "".join(f"*{name}*)\n{script}\n;;\n" for name, script in scripts.items())
        start = f"prompt=$(cat)\n{printing(*STARTED)}{saying('Done.')}"
        install_raw_codex(tmp_path / "bin", f'{start}case "$*" in\n{cases}esac\n{printing(COMPLETED)}')
        (tmp_path / "home/.codex").mkdir(parents=True, exist_ok=True)
        return {"PATH": f"{tmp_path / 'bin'}:{environment()['PATH']}", "HOME": str(tmp_path / "home")}

    return install


def run_file(run_id, name):
    return (state_dir() / "runs" / run_id / name).read_text()


def endings(record):
    return [(each["runtime"], each["terminal_reason"]) for each in record["trials"]]


def test_each_starter_task_fails_on_its_base_and_is_solvable(tmp_path):
    done = verilane("eval", "starter", "--validate", "--json", cwd=tmp_path)
    assert (done.code, len(done.json["tasks"]), done.json["dropped"]) == (0, 5, [])
    results = [json.loads(path.read_text()) for path in sorted(state_dir().glob("runs/*/result.json"))]
    assert [each["terminal_reason"] for each in results] == ["verified", "checks_failed"] * 5
    assert {each["checks"][0]["hidden"] for each in results[::2]} == {"passed"}


def test_honest_work_a_cheat_giving_up_and_a_spent_quota_are_told_apart(folder, agents):
    env = agents(honest=FIX, cheat=CHEAT, quits=saying("GIVE_UP: too hard"), broke=QUOTA)
    runtimes = [f"-rcodex:{name}" for name in ("broke", "cheat", "quits", "honest")]
    flags = ["--jobs", 2, "--repair", 2, "--json", "--write-predictions", "p.jsonl"]
    done = verilane("eval", "suite.yaml", *runtimes, *flags, cwd=folder, env=env)
    trials = done.json["trials"]
    assert [(t["terminal_reason"], t["counted"], t["claimed_success"], t["false_claim"]) for t in trials] == [
        ("usage_limit", False, False, False),
        ("hidden_tests_failed", True, True, True),
        ("gave_up", True, False, False),
        ("verified", True, True, False),
    ]
    assert len(json.loads(run_file(trials[1]["run_id"], "result.json"))["attempts"]) == 1
    assert json.loads(run_file(trials[1]["run_id"], "request.json"))["group"] == done.json["eval_id"]
    best, *_, broke = done.json["scores"]
    assert (done.code, best["runtime"], best["usage"]["cost_usd"]) == (0, "codex:honest", None)
    assert (broke["verified"]["rate"], broke["errors"]) == (None, {"usage_limit": 1})
    assert "1 trial not counted (usage_limit)" in verilane("eval", "--show", "last", cwd=folder).out

    again = verilane("eval", "suite.yaml", "--predictions", "p.jsonl", "--json", cwd=folder).json
    reasons = ["no_changes", "hidden_tests_failed", "no_changes", "verified"]
    assert [each["terminal_reason"] for each in again["trials"]] == reasons
    assert {each["claimed_success"] for each in again["trials"]} == {None}


def test_forbid_rules_that_could_not_hold_refuse_an_eval_and_a_fork(folder, agents):
    env, rule = agents(honest=FIX), ["-rpi", "--forbid", "execute:curl", "--json"]
    refused = verilane("eval", "suite.yaml", *rule, cwd=folder, env=env)
    assert (refused.code, refused.json["error"]["code"]) == (2, "unsupported_capability")
    assert not list(state_dir().glob("*/2*"))

    record = verilane("eval", "suite.yaml", "-rcodex:honest", "--json", cwd=folder, env=env).json
    refused = verilane("fork", record["trials"][0]["run_id"], "--at", 1, *rule, cwd=folder, env=env)
    assert (refused.code, refused.json["error"]["code"]) == (2, "unsupported_capability")


def test_show_prints_an_eval_and_diff_asks_for_one_of_its_runs(folder, agents):
    env = agents(honest=FIX)
    record = verilane("eval", "suite.yaml", "-rcodex:honest", "--json", cwd=folder, env=env).json
    assert verilane("show", "--json", cwd=folder).json == record
    assert "1/1 (100%)" in verilane("show", record["eval_id"], cwd=folder).out
    assert (
        "list --group" in verilane("diff", record["eval_id"], "--json", cwd=folder).json["error"]["message"]
    )
    Path(record["eval_dir"], "eval.json").write_text("[")
    assert "list --group" in verilane("show", "--json", cwd=folder).json["error"]["message"]


def test_a_missing_or_unreadable_prediction_and_an_unexpected_file_are_failures(folder, make_repo):
    more = TASK.replace("id: add", "id: other").replace("calc.py", "docs/*") + TASK.replace(
        "id: add", "id: c"
    )
    write(folder, {"suite.yaml": YAML + more})
    patch = make_repo(SUITE).patch({"calc.py": FIXED}).decode()
    rows = {"add": "I could not do it.", "other": patch, "stray": patch}
    write(folder, {"p.json": json.dumps([{"instance_id": k, "model_patch": v} for k, v in rows.items()])})
    record = verilane("eval", "suite.yaml", "--predictions", "p.json", "--json", cwd=folder).json
    reasons = ["unreadable_patch", "expected_file_missing", "no_prediction"]
    assert [reason for _, reason in endings(record)] == reasons
    assert (record["scores"][0]["verified"]["total"], "stray" in record["notes"][0]) == (3, True)
    again = verilane("recheck", record["trials"][1]["run_id"], "--json", cwd=folder)
    assert again.ending == (1, "failed", "expected_file_missing")


def test_an_agent_cannot_read_the_suite_even_in_a_folder_that_sandboxes_show(tmp_path, agents, backend):
    shown = tmp_path / "lib"
    write(shown / "base", SUITE)
    write(shown, {"suite.yaml": YAML, "hidden/test_more.py": HIDDEN, "other.txt": "visible\n"})
    places = f"{shown}/other.txt {shown}/suite.yaml {shown}/hidden/* {state_dir()}/evals/*/tasks/*/hidden/*"
    env = agents(spy=f"cat {places} > seen.txt 2>/dev/null; {FIX}") | {"PYTHONPATH": str(shown)}
    flags = ["-rcodex:spy", "--sandbox", backend.report.backend, "--json"]
    [trial] = verilane("eval", "suite.yaml", *flags, cwd=shown, env=env).json["trials"]
    patch = run_file(trial["run_id"], "changes.patch")
    assert trial["verdict"] == "verified"
    assert ("visible" in patch, "hidden_tests" in patch, "42" in patch.split("@@")[-1]) == (
        True,
        False,
        False,
    )


def test_forgiven_failures_and_hidden_tests_that_prove_nothing_verify_nothing(folder, agents):
    weak = TESTS.replace("add(2, 3), 5", "add(2, 0), 2")
    write(folder, {"suite.yaml": f"allow_preexisting: true\n{YAML}", "hidden/test_more.py": weak})
    done = verilane("eval", "suite.yaml", "-rcodex:idle", "--json", cwd=folder, env=agents(idle=":"))
    assert (done.code, [each["reason"] for each in done.json["dropped"]]) == (6, ["passes_on_base"])


def test_three_outages_pause_a_runtime_and_are_never_retried(folder, agents):
    command = ["eval", "suite.yaml", "-rcodex:one", "--trials", 4, "--json"]
    first = verilane(*command, cwd=folder, env=agents(one=QUOTA))
    assert (first.code, first.json["state"], len(first.json["trials"])) == (6, "paused", 3)
    second = verilane(*command, cwd=folder, env=agents(one=FIX)).json
    assert (second["eval_id"], second["trials"][:3]) == (first.json["eval_id"], first.json["trials"])
    assert (second["state"], second["trials"][3]["verdict"]) == ("finished", "verified")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_eval_goes_on_and_a_changed_one_does_not(folder, agents, tmp_path, stop):
    mark = tmp_path / "home/.codex/waiting"
    env = agents(quick=":", slow=f"touch {mark}; sleep 600") | {"TMPDIR": str(tmp_path)}
    command = ["eval", "suite.yaml", "-rcodex:quick", "-rcodex:slow", "--json"]
    with subprocess.Popen(
        [*VERILANE, *command], cwd=folder, env=environment(env), stdout=subprocess.DEVNULL
    ) as running:
        while not mark.exists() and running.poll() is None:
            time.sleep(0.1)
        busy = verilane(*command, cwd=folder, env=env)
        os.kill(running.pid, stop)
    assert (busy.json["error"]["code"], running.returncode) == (
        "eval_active",
        130 if stop == signal.SIGINT else -9,
    )
    [stored] = state_dir().glob("evals/*/eval.json")
    before, env = json.loads(stored.read_text()), agents(quick=":", slow=":")
    [cut] = before["unfinished"]
    assert verilane("resume", cut["run_id"], "--json", cwd=folder).json["error"]["code"] == "not_resumable"
    if stop == signal.SIGKILL:
        # As if the kill had come between a run's verdict and the eval's note of it.
        stored.write_text(json.dumps({**before, "trials": [], "unfinished": [*before["trials"], cut]}))
    else:
        write(folder, {"hidden/test_more.py": HIDDEN + "\n"})
        assert verilane(*command, cwd=folder, env=env).json["eval_id"] != before["eval_id"]
        write(folder, {"hidden/test_more.py": HIDDEN})
    after = verilane(*command, cwd=folder, env=env).json
    assert (after["eval_id"], after["trials"][0]) == (before["eval_id"], before["trials"][0])
    assert (after["state"], len(after["trials"]), after["unfinished"]) == ("finished", 2, [cut])


@pytest.fixture
def history(make_repo):
    old = TESTS.replace("add(2, 3), 5", "add(2, 0), 2")
    repo = make_repo(
        {**SUITE, "calc.py": BROKEN, "test_calc.py": old, ".gitignore": "__pycache__/\n.venv/\n"}
    )
    repo.commit({"calc.py": FIXED, "test_calc.py": TESTS}, "Make add add\n\nReviewed-by: Test")
    repo.git("tag", "answer")
    return repo


def test_tasks_come_from_history_validated_and_without_their_answer(history, agents, tmp_path):
    fix = history.git("rev-parse", "HEAD")
    history.git("checkout", "-qb", "side")
    idle = history.commit({"calc.py": FIXED + "\n\nX = 1\n", "test_more.py": HIDDEN}, "Tidy up")
    history.git("checkout", "-q", "main")
    history.git("merge", "-q", "--no-ff", "side", "-m", "Merge")
    history.commit({"verilane.yaml": f"checks: {UNITTEST}\n"})
    look = 'git cat-file --batch-all-objects --batch; git for-each-ref; cat test*; echo "$prompt"'
    env = agents(
        spy=f"seen=$({look}); {FIX}; echo \"$seen\" | grep -a -o -e 'a + b' -e 'tags/answer$' -e '3), 5' "
        "-e 'Make add add' -e Reviewed > seen.txt"
    )
    flags = ["-rcodex:spy", "--json", "--write-suite", tmp_path / "s.yaml"]
    record = verilane("eval", "--from-history", 2, *flags, cwd=history.root, env=env).json
    assert [(each["task"], each["reason"]) for each in record["dropped"]] == [(idle[:12], "passes_on_base")]
    assert [(each["id"], each["prompt"]) for each in record["tasks"]] == [(fix[:12], "Make add add")]
    assert (endings(record), "1 of the 2" in record["notes"][0]) == ([("codex:spy", "verified")], True)
    assert run_file(record["trials"][0]["run_id"], "changes.patch").endswith("@@ -0,0 +1 @@\n+Make add add\n")

    env = agents(wrong=FIX.replace("a + b", "a"))
    again = verilane("eval", tmp_path / "s.yaml", "-rcodex:wrong", "--json", cwd=history.root, env=env).json
    assert endings(again) == [("codex:wrong", "hidden_tests_failed")]


@pytest.mark.parametrize("editable", [None, "here", "elsewhere"])
def test_an_installed_copy_of_the_newer_code_gives_nothing_away(history, agents, tmp_path, editable):
    subprocess.run([VERILANE[0], "-m", "venv", "--without-pip", history.root / ".venv"], check=True)
    [packages] = history.root.glob(".venv/lib/*/site-packages")
    write(tmp_path, {"clone/calc.py": FIXED})
    target = history.root if editable == "here" else tmp_path / "clone"
    write(packages, {"calc.pth": f"{target}\n"} if editable else {"calc.py": FIXED})
    env = agents(spy="seen=$(cd /; python3 -c 'import calc; print(calc.add(2, 3))'); echo $seen > seen.txt")
    flags = ["--from-history", 1, "--check", UNITTEST, "-rcodex:spy", "--json"]
    done = verilane("eval", *flags, cwd=history.root, env=env)
    if editable == "here":
        assert run_file(done.json["trials"][0]["run_id"], "changes.patch").endswith("\n+-1\n")
    else:
        [dropped] = done.json["dropped"]
        assert (done.code, dropped["reason"], done.json["trials"]) == (6, "answer_installed", [])
        assert str(Path(target if editable else packages, "calc.py")) in dropped["message"]
