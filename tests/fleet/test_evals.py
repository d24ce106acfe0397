"""Evals on a real Temporal server with real workers. Only the agents are scripted."""

import json
import shlex
import signal
from pathlib import Path
from subprocess import PIPE

import pytest

from support import suites
from support.crews import crew_in, scripted
from support.fleets import until
from support.judging import BROKEN, FIXED, SUITE, TESTS, UNITTEST
from support.manual import examples
from support.repos import write
from support.suites import FIX, HELD, HIDDEN, QUOTA, TASK, YAML
from verilane.host.files import remove_tree
from verilane.host.places import state_dir

pytestmark = pytest.mark.real
folder = suites.folder


@pytest.fixture(scope="module")
def crew(tmp_path_factory):
    with crew_in(tmp_path_factory.mktemp("crew")) as made:
        yield made


@pytest.fixture
def history(make_repo):
    old = TESTS.replace("add(2, 3), 5", "add(2, 0), 2")
    repo = make_repo(
        {**SUITE, "calc.py": BROKEN, "test_calc.py": old, "verilane.yaml": f"checks: {UNITTEST}\n"}
    )
    repo.commit({"calc.py": FIXED, "test_calc.py": TESTS}, "Make add add")
    repo.git("tag", "answer")
    return repo


def steady(value):
    """Without ids and times."""
    if isinstance(value, dict):
        varying = ("run_id", "eval_id", "eval_dir", "fingerprint", "started_at", "finished_at")
        return {k: steady(v) for k, v in value.items() if k not in varying and not k.endswith("seconds")}
    return list(map(steady, value)) if isinstance(value, list) else value


def run_file(trial, name):
    return (state_dir() / "runs" / trial["run_id"] / name).read_text()


def reasons(record):
    return [each["terminal_reason"] for each in record["trials"]]


def test_trials_and_predictions_score_as_they_do_at_home(crew, folder, tmp_path):
    crew.agents(cheat=FIX.replace("a + b", "5"), broke=QUOTA)
    honest = scripted(tmp_path / "honest.json", {"calc.py": FIXED})
    command = ["eval", "suite.yaml", "-rcodex:cheat", "-rcodex:broke", "-r", honest, "--repair", 2]
    far = crew.remote(*command, "--write-predictions", "far.jsonl", cwd=folder)
    assert (far.code, reasons(far.json)) == (0, ["hidden_tests_failed", "usage_limit", "verified"])
    assert crew.paid == ["broke", "cheat"], "a failing hidden test gets no repair"
    workers = [json.loads(run_file(each, "result.json"))["worker"] for each in far.json["trials"]]
    assert workers == ["w1", "w1", "w2"]
    assert crew.on_laptop("report", "-o", tmp_path / "page.html", cwd=folder).code == 0
    assert "codex:cheat" in (tmp_path / "page.html").read_text()
    near = crew.at_home(*command, "--jobs", 2, "--write-predictions", "near.jsonl", cwd=folder)
    assert steady(far.json) == steady(near.json)
    assert (folder / "far.jsonl").read_text() == (folder / "near.jsonl").read_text()

    more = TASK.replace("id: add", "id: other").replace("calc.py", "docs/x") + TASK.replace(
        "id: add", "id: absent"
    )
    write(folder, {"suite.yaml": YAML + more})
    patch = json.loads((folder / "far.jsonl").read_text().splitlines()[-1])["model_patch"]
    rows = [
        ("add", patch),
        ("add", "No."),
        ("add", ""),
        ("add", patch.replace("a - b", "?")),
        ("other", patch),
    ]
    write(folder, {"p.json": json.dumps([{"instance_id": task, "model_patch": text} for task, text in rows])})
    command = ["eval", "suite.yaml", "--predictions", "p.json"]
    far = crew.remote(*command, cwd=folder).json
    assert reasons(far) == [
        *("verified", "unreadable_patch", "no_changes", "patch_does_not_apply"),
        *("expected_file_missing", "no_prediction"),
    ]
    assert steady(far) == steady(crew.at_home(*command, "--jobs", 2, cwd=folder).json)


def test_tasks_from_history_are_validated_by_workers_whose_agent_finds_no_answer(crew, history):
    idle = history.commit({"calc.py": FIXED + "\n\nX = 1\n", "test_more.py": HIDDEN}, "Tidy up")
    look = "git cat-file --batch-all-objects --batch; git for-each-ref; cat test*; "
    look += f"cat {crew.cluster.fleet.store}/blobs/*/*"
    wanted = "-e 'a + b' -e 'tags/answer$' -e '3), 5' -e 'a - b'"
    crew.agents(spy=f'seen=$({look}); {FIX}; echo "$seen" | grep -a -o {wanted} | sort -u > seen.txt')
    command = ["eval", "--from-history", 2, "-rcodex:spy"]
    far = crew.remote(*command, cwd=history.root).json
    [dropped], [trial] = far["dropped"], far["trials"]
    assert (dropped["task"], dropped["reason"], trial["verdict"]) == (idle[:12], "passes_on_base", "verified")
    assert json.loads(run_file(dropped, "result.json"))["worker"] in ("w1", "w2")
    assert run_file(trial, "changes.patch").endswith("@@ -0,0 +1 @@\n+a - b\n")
    assert steady(far) == steady(crew.at_home(*command, cwd=history.root).json)


def test_an_answer_that_is_installed_on_the_agents_worker_drops_the_task(crew, history):
    crew.agents(one=FIX)
    write(crew.packages, {"calc.py": FIXED})
    try:
        done = crew.remote("eval", "--from-history", 1, "-rcodex:one", cwd=history.root)
    finally:
        (crew.packages / "calc.py").unlink()
    [dropped] = done.json["dropped"]
    assert (done.code, dropped["reason"], crew.paid) == (6, "answer_installed", [])
    assert str(crew.packages / "calc.py") in dropped["message"]


def test_an_answer_that_turns_up_after_admission_keeps_the_agent_from_starting(crew, folder):
    write(folder, {"suite.yaml": f"{YAML}    solution: fixed\n", "fixed/calc.py": FIXED})
    crew.agents(one=HELD)
    with crew.started("eval", "suite.yaml", "-rcodex:one", "--trials", 2, "--jobs", 1, cwd=folder) as client:
        until(lambda: crew.paid, "the first trial")
        write(crew.packages, {"calc.py": FIXED})
        (crew.codex_home / "go").touch()
        record = json.loads(client.communicate()[0])
    (crew.packages / "calc.py").unlink()
    assert (record["state"], len(record["trials"]), crew.paid) == ("paused", 1, ["one"])
    assert "On worker w1: An agent could read the solution" in record["notes"][-1]


def test_an_agent_cannot_read_a_suite_in_a_folder_that_its_worker_shows(crew):
    shown = crew.packages / "suite"
    write(shown / "base", SUITE)
    write(shown, {"suite.yaml": YAML, "hidden/test_more.py": HIDDEN, "other.txt": "visible\n"})
    crew.agents(
        spy=f"cat {shown}/other.txt {shown}/suite.yaml {shown}/hidden/* > seen.txt 2>/dev/null; {FIX}"
    )
    [trial] = crew.remote("eval", "suite.yaml", "-rcodex:spy", cwd=shown).json["trials"]
    remove_tree(shown)
    assert run_file(trial, "changes.patch").endswith("@@ -0,0 +1 @@\n+visible\n")


def test_a_killed_client_attaches_to_its_jobs_and_pays_for_none_twice(crew, folder):
    crew.agents(one=HELD)
    command = ["eval", "suite.yaml", "-rcodex:one", "--trials", 3]
    with crew.started(*command, cwd=folder) as client:
        until(lambda: len(crew.paid) == 2, "two trials at work")
        until(lambda: len(list(state_dir().glob("evals/*/tickets/*.json"))) == 3, "one in the queue")
        client.kill()
    [stored] = state_dir().glob("evals/*")
    with crew.started(*command, cwd=folder) as client:
        (crew.codex_home / "go").touch()
        record = json.loads(client.communicate()[0])
    assert (record["eval_id"], record["state"], record["unfinished"]) == (stored.name, "finished", [])
    assert (reasons(record), crew.paid) == (["verified"] * 3, ["one"] * 3)


def test_ctrl_c_cancels_the_jobs_and_the_same_command_starts_them_over(crew, folder):
    crew.agents(one=HELD)
    command = ["eval", "suite.yaml", "-rcodex:one", "--trials", 3]
    with crew.started(*command, cwd=folder) as client:
        until(lambda: len(crew.paid) == 2, "two trials at work")
        until(lambda: len(list(state_dir().glob("evals/*/tickets/*.json"))) == 3, "one in the queue")
        client.send_signal(signal.SIGINT)
        stopped = json.loads(client.communicate()[0])
    assert (client.returncode, stopped["state"], stopped["trials"]) == (130, "stopped", [])
    assert [json.loads(run_file(each, "result.json"))["verdict"] for each in stopped["unfinished"]] == [
        "cancelled"
    ] * 3
    crew.agents(one=FIX)
    record = crew.remote(*command, cwd=folder).json
    assert (record["eval_id"], reasons(record)) == (stopped["eval_id"], ["verified"] * 3)


def test_an_outage_costs_three_trials_however_many_are_in_flight(crew, folder):
    crew.agents(one=QUOTA)
    command = ["eval", "suite.yaml", "-rcodex:one", "--trials", 5]
    first = crew.remote(*command, cwd=folder)
    assert (first.code, first.json["state"], reasons(first.json)) == (6, "paused", ["usage_limit"] * 3)
    crew.agents(one=FIX)
    second = crew.remote(*command, cwd=folder).json
    assert (second["eval_id"], second["state"], second["unfinished"]) == (
        first.json["eval_id"],
        "finished",
        [],
    )
    assert sorted(reasons(second)) == ["usage_limit"] * 3 + ["verified"] * 2


def test_a_workers_refusal_scores_nothing_and_drops_no_task(crew, folder):
    crew.agents(one=FIX)
    command = ["eval", "suite.yaml", "-rcodex:one", "--setup", "true"]
    done = crew.remote(*command, cwd=folder)
    assert (done.code, done.json["state"], done.json["trials"], crew.paid) == (6, "paused", [], [])
    assert "does not allow --setup" in done.json["notes"][0]
    assert (
        "does not allow --setup" in crew.remote(*command, "--validate", cwd=folder).json["error"]["message"]
    )
    assert [json.loads(each.read_text())["dropped"] for each in state_dir().glob("evals/*/eval.json")] == [
        [],
        [],
    ]


def test_a_result_that_the_store_has_damaged_is_run_again_and_not_scored(crew, folder):
    crew.agents(one=HELD)
    command = ["eval", "suite.yaml", "-rcodex:one"]
    with crew.started(*command, cwd=folder):
        until(lambda: crew.paid, "the trial")
    (crew.codex_home / "go").touch()
    [ticket] = state_dir().glob("evals/*/tickets/*.json")
    store = Path(crew.cluster.fleet.store)
    result = store / "results" / json.loads(ticket.read_text())["job_id"]
    until(result.exists, "its result")
    [blob] = store.glob(f"blobs/*/{json.loads(result.read_text())['bundle']}")
    blob.write_bytes(b"rot")
    paused = crew.remote(*command, cwd=folder).json
    assert (paused["state"], paused["trials"], blob.name in paused["notes"][0]) == ("paused", [], True)
    record = crew.remote(*command, cwd=folder).json
    assert (record["eval_id"], reasons(record), record["notes"]) == (paused["eval_id"], ["verified"], [])


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ([], "no_runtime"),
        (["-rcodex", "--check-env", "A=1"], "bad_variable"),
        (["-rcodx"], "unknown_runtime"),
        (["-rcodex", "--repo-url", "../project"], "bad_repo_url"),
    ],
)
def test_bad_input_is_refused_before_any_job(crew, folder, flags, code):
    done = crew.remote("eval", "suite.yaml", *flags, cwd=folder)
    assert (done.code, done.json["error"]["code"], list(state_dir().glob("evals/*"))) == (2, code, [])


def test_the_manuals_example_runs(crew, folder):
    [line] = [each for each in examples("fleet", "sh") if each.startswith("verilane eval")]
    ours = {"localhost:7233": crew.cluster.address, "/srv/verilane": crew.cluster.fleet.store}
    crew.agents(**{"gpt-5": FIX})
    done = crew.on_laptop(*(ours.get(word, word) for word in shlex.split(line)[1:]), cwd=folder)
    assert (done.code, "2/2 (100%)" in done.out) == (0, True)


def test_trials_that_no_worker_can_take_say_so_once(crew, folder):
    with crew.started("eval", "suite.yaml", "-rclaude", "--trials", 2, cwd=folder, stderr=PIPE) as client:
        assert client.stderr.readline().startswith(b"No worker is polling for claude")
        client.send_signal(signal.SIGINT)
        out, err = client.communicate()
    assert (client.returncode, json.loads(out)["trials"], b"No worker" in err) == (130, [], False)
