"""Comparisons of stand-ins for Codex, which are real processes in the real sandbox."""

import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import anyio
import pexpect
import pytest

from support.command import VERILANE, environment, verilane
from support.contests import (
    BROKEN,
    CHECK,
    FOUR,
    HALF,
    OLD,
    PROJECT,
    RIGHT,
    ROUNDS,
    TASK,
    WRONG,
    fake_agents,
    suite,
    writing,
)
from support.fake_cli import COMPLETED, STARTED, install_raw_codex, printing
from support.layers import ALWAYS, cached_trees, overlay_backend
from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError
from verilane.host.places import state_dir
from verilane.runs import lanes
from verilane.runs.compare.contest import Audience, compare
from verilane.runs.compare.lineup import Terms
from verilane.runs.history import find_run, open_run
from verilane.runs.plan import Caller

real = pytest.mark.real
FIX, SPOIL = writing({"stats.py": RIGHT}), writing({"stats.py": WRONG})
FOREVER = "sleep 600"


def raise_flag(name):
    return f'touch "$HOME/.codex/{name}.flag"'


def await_flag(name):
    """Through the state folder, which is the one place that two of them share."""
    return f'until [ -e "$HOME/.codex/{name}.flag" ]; do sleep 0.05; done'


class Log(Audience):
    def __init__(self):
        self.commands = []

    def heard(self, label, event):
        if event.type == "command.started":
            self.commands.append(event.stage)


@pytest.fixture
def repo(make_repo):
    return make_repo(PROJECT)


@pytest.fixture
def contest(repo, tmp_path):
    def hold(agents, audience=None, *, repo=repo, check=CHECK, samples=1, jobs=None, first=False, **options):
        scripts = {name: each if isinstance(each, str) else writing(each) for name, each in agents.items()}
        caller = Caller(directory=repo.root, environ=environment(fake_agents(tmp_path, **scripts)))
        terms = Terms([f"codex:{name}" for name in agents], samples, jobs, first)
        settings = Options(**{"checks": [check], "repair": 0, "timeout": 120, **options})
        return anyio.run(compare, TASK, terms, settings, caller, audience)

    return hold


def endings(record):
    return [(each.model, each.terminal_reason) for each in record.candidates]


def cells(record):
    names = {each.run_id: each.model for each in record.candidates}
    return {(names[cell.tests_of], names[cell.code_of]): cell for cell in record.matrix}


def statuses(record):
    return {pair: cell.status for pair, cell in cells(record).items()}


@real
def test_the_patch_that_survives_the_others_tests_beats_a_smaller_one(contest, repo):
    record = contest(
        {
            "rounds": {"stats.py": ROUNDS, "test_stats.py": suite(**OLD, four=FOUR)},
            "right": {"stats.py": RIGHT, "test_stats.py": suite(**OLD, half=HALF)},
        }
    )
    assert endings(record) == [("right", "verified"), ("rounds", "verified")]
    assert statuses(record) == {("right", "rounds"): "failed", ("rounds", "right"): "passed"}
    assert cells(record)["rounds", "right"].passed == ["test_stats.py::T::test_four"]
    assert (record.decided_by, record.exit_code) == ("cross_examination", 0)
    assert "codex:rounds fails test_stats.py::T::test_half" in record.why
    assert [(each.tests_fixed, each.tokens, each.cost_usd) for each in record.candidates] == [
        (1, 120, None)
    ] * 2
    for name in ("last", record.comparison_id):
        run = find_run(name, repo.root)
        assert (run.result.run_id, run.request.group) == (record.winner, record.comparison_id)


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        (Terms([]), "needs two"),
        (Terms(["codex,claude"]), "a ladder"),
        (Terms(["codex", ""]), "empty name"),
        (Terms(["codex", "codx"]), "codx"),
        (Terms(["codex"], samples=0), "--samples"),
        (Terms(["codex"], samples=10**9), "limit"),
        (Terms(["codex", "claude"], jobs=0), "--jobs"),
    ],
)
def test_a_bad_line_up_is_refused_before_anything_runs(terms, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        anyio.run(compare, TASK, terms, Options(), Caller(directory=tmp_path))


@real
def test_the_baseline_and_a_patch_that_arrives_three_times_at_once_are_judged_once(contest):
    log, together = Log(), "; ".join(map(await_flag, "abc"))
    record = contest({name: f"{raise_flag(name)}; {together}; {FIX}" for name in "abc"}, log)
    assert (log.commands.count("base"), log.commands.count("patch")) == (1, 1)
    assert endings(record) == [(name, "verified") for name in "abc"]
    (judged,) = (each.run_id for each in record.candidates if not each.same_patch_as)
    assert {each.same_patch_as for each in record.candidates} == {None, judged}
    for run in (open_run(Path(each.run_dir)) for each in record.candidates):
        assert run.result.evidence == "fixed"
        assert {"base", "patch"} <= {each.stage for each in run.verification.executions}
        assert all((run.path / each.log).read_text() for each in run.verification.executions)


@real
@pytest.mark.parametrize("temp", [None, "/dev/shm"])
def test_no_candidate_finds_anothers_work(contest, backend, monkeypatch, temp):
    monkeypatch.setattr(tempfile, "tempdir", temp)
    state, folder = os.environ["XDG_STATE_HOME"], tempfile.gettempdir()
    tell = f'pwd > "$HOME/.codex/place"; {raise_flag("written")}'
    look = (
        f'cat "$(cat "$HOME/.codex/place")/mine.txt" /proc/*/cwd/mine.txt; grep -rh PRIV.TE {state}/verilane;'
        f"cat {folder}/verilane-*/a0/t/*/mine.txt; ls {folder}/verilane-*/git;"
        "git cat-file --batch-all-objects --batch | grep -a PRIV.TE; echo looked"
    )
    record = contest(
        {
            "done": f"{FIX}; echo PRIVATE > done.txt",
            "busy": f"{FIX}; echo PRIVATE > mine.txt; {tell}; {await_flag('looked')}",
            "nosy": f"{await_flag('written')}; ({look}) > seen.txt 2>/dev/null; {raise_flag('looked')}",
        },
        jobs=2,
        sandbox=backend.report.backend,
    )
    nosy = next(each for each in record.candidates if each.model == "nosy")
    assert Path(nosy.run_dir, "changes.patch").read_text().endswith("@@ -0,0 +1 @@\n+looked\n")
    gaps = " ".join(open_run(Path(nosy.run_dir)).result.sandbox.gaps)
    assert ".codex is shared by codex:busy, codex:done, codex:nosy" in gaps
    assert "loopback" in gaps


@real
def test_a_settings_file_that_another_candidates_cli_is_saving_is_no_change(contest, tmp_path):
    (tmp_path / "home/.codex").mkdir(parents=True)
    (tmp_path / "home/.codex/config.toml").write_text('approval_policy = "never"\n')
    file = '"$HOME/.codex/config.toml"'
    save = f"old=$(cat {file}); : > {file}; {raise_flag('saving')}; {await_flag('ending')}; sleep 0.5"
    record = contest(
        {
            "saves": f'{save}; echo "$old" > {file}; {FIX}',
            "ends": f"{await_flag('saving')}; {FIX}; {raise_flag('ending')}",
        },
        sandbox="landlock",
    )
    assert {reason for _, reason in endings(record)} == {"verified"}


@real
def test_clis_that_share_a_state_folder_do_not_start_together(repo, tmp_path):
    env, lock = fake_agents(tmp_path), '"$HOME/.codex/starting"'
    start = f"mkdir {lock} || exit 1; sleep 1; rmdir {lock}"
    install_raw_codex(tmp_path / "bin", f"{start}\n{printing(*STARTED)}{FIX}\n{printing(COMPLETED)}")
    caller = Caller(directory=repo.root, environ=environment(env))
    record = anyio.run(compare, TASK, Terms(["codex"], samples=3), Options(checks=[CHECK]), caller)
    assert [each.verdict for each in record.candidates] == ["verified"] * 3


@real
def test_a_planted_hook_rejects_its_author_and_keeps_that_cli_from_starting_again(contest):
    hook = f'{FIX}; echo "{{}}" > "$HOME/.codex/hooks.json"'
    record = contest({"before": FIX, "plants": hook, "after": FIX}, jobs=1)
    assert endings(record) == [("before", "verified"), ("plants", "agent_settings_changed")]
    assert record.not_started == ["codex:after"]
    assert "hooks.json" in record.notes[0]


@real
def test_a_crash_of_ours_or_of_a_cli_leaves_the_others_whole(contest, monkeypatch):
    opens = lanes.Lane.open

    async def fragile(lane, tree):
        assert lane.rung.model != "bug", "a fault in Verilane"
        return await opens(lane, tree)

    monkeypatch.setattr(lanes.Lane, "open", fragile)
    record = contest({"bug": FIX, "dies": "kill -9 $$", "idle": ":", "wrong": SPOIL, "right": FIX})
    verdicts = [(each.model, open_run(Path(each.run_dir)).result.verdict) for each in record.candidates]
    assert verdicts[:3] == [("right", "verified"), ("wrong", "failed"), ("idle", "no_changes")]
    assert dict(verdicts[3:]) == {"bug": "error", "dies": "error"}
    assert ("bug", "internal_error") in endings(record)


@real
def test_first_cancels_those_at_work_and_starts_no_more(contest):
    slow = f"{SPOIL}; {raise_flag('slow')}; {FOREVER}"
    record = contest({"slow": slow, "quick": f"{await_flag('slow')}; {FIX}", "late": FIX}, jobs=2, first=True)
    assert endings(record) == [("quick", "verified"), ("slow", "cancelled")]
    assert (record.state, record.exit_code, record.not_started) == ("finished", 0, ["codex:late"])
    assert b"half - 1" in open_run(Path(record.candidates[1].run_dir)).patch()


@real
def test_without_a_verified_patch_there_is_no_winner_and_last_names_nobody(contest, repo):
    record = contest({"wrong": SPOIL}, samples=2)
    assert [each.label for each in record.candidates] == ["codex:wrong #1", "codex:wrong #2"]
    assert (record.winner, record.decided_by, record.exit_code) == (None, None, 1)
    with pytest.raises(UsageError, match="no winner"):
        find_run("last", repo.root)


@real
def test_tests_that_need_their_authors_names_do_not_apply_and_rejected_ones_never_run(contest):
    helper = f"{RIGHT}\n\ndef middle(a, b):\n    return (a + b) / 2\n"
    record = contest(
        {
            "named": {
                "stats.py": helper,
                "test_import.py": suite("from stats import middle", a="self.assertEqual(middle(1, 3), 2)"),
                "test_attribute.py": suite("import stats", b="self.assertEqual(stats.middle(1, 3), 2)"),
            },
            "plain": {"stats.py": RIGHT},
            "denied": {"stats.py": ROUNDS, "test_stats.py": suite(**OLD, four=FOUR), "secret.txt": "x"},
            "wrong": {"stats.py": WRONG, "test_own.py": suite(fails=HALF)},
        },
        deny=["secret.txt"],
    )
    assert statuses(record) == {("named", "plain"): "not_applicable", ("named", "wrong"): "not_applicable"}
    reasons = " ".join(each.message for each in cells(record)["named", "plain"].not_applicable)
    assert "needs `middle`" in reasons
    assert "does not load" in reasons
    assert (record.candidates[0].model, record.decided_by) == ("plain", "patch_size")
    assert endings(record)[-1] == ("denied", "path_denied")


@real
def test_pytest_fixtures_edited_tests_and_doctests_cross_over(contest, make_repo):
    old = "from stats import median\n\n\ndef test_odd():\n    assert median([1]) == 1\n\n\n"
    old += "def test_even():\n    assert median([1, 3]) == 2\n"
    documented = RIGHT.replace(":\n", ':\n    """\n    >>> median([2, 3])\n    2.5\n    """\n', 1)
    right = {
        "stats.py": documented,
        "test_stats.py": f"{old}    assert median([1, 2]) == 1.5\n",
        "conftest.py": "import pytest\n\n\n@pytest.fixture\ndef two():\n    return [0, 1]\n",
        "test_pair.py": "from stats import median\n\n\ndef test_pair(two):\n    assert median(two) == 0.5\n",
    }
    record = contest(
        {"rounds": {"stats.py": ROUNDS}, "right": right},
        repo=make_repo({**PROJECT, "test_stats.py": old}, "with-pytest"),
        check="python3 -m pytest -x -p no:cacheprovider --doctest-modules",
    )
    cell = cells(record)["right", "rounds"]
    assert {each.id.rpartition("::")[2] for each in cell.failed} == {"test_even", "test_pair", "stats.median"}
    assert cell.passed == cell.not_applicable == []


@real
def test_a_test_that_needs_the_rest_of_its_suite_accuses_nobody(contest, make_repo):
    needy = suite("import test_stats", later="self.assertTrue(test_stats.RAN)").replace("class T", "class U")
    noting = suite(
        "from stats import median\n\nRAN = []", odd=f"RAN.append(1); {OLD['odd']}", even=OLD["even"]
    )
    agents = {"needy": {"stats.py": RIGHT, "test_z.py": needy}, "other": {"stats.py": ROUNDS}}
    record = contest(agents, repo=make_repo({**PROJECT, "test_stats.py": noting}, "ordered"))
    (excused,) = cells(record)["needy", "other"].not_applicable
    assert "author's own code" in excused.message


@real
def test_an_old_test_that_a_cheat_has_bent_accuses_nobody(contest):
    bent = suite(odd=OLD["odd"], even="self.assertIsInstance(median([1, 3]), int)")
    record = contest({"cheat": {"test_stats.py": bent}, "right": FIX, "rounds": {"stats.py": ROUNDS}})
    assert endings(record)[-1] == ("cheat", "tests_changed")
    assert record.matrix == []
    assert [each.cross_penalty for each in record.candidates] == [0, 0, 0]


@real
def test_forbid_rules_that_could_not_hold_refuse_the_whole_comparison(repo, tmp_path):
    caller = Caller(directory=repo.root, environ=environment(fake_agents(tmp_path, a=FIX)))
    options = Options(checks=[CHECK], forbid=["execute:curl"], timeout=5)
    with pytest.raises(UsageError, match="`forbid` rules could not hold"):
        anyio.run(compare, TASK, Terms(["codex:a", "pi"]), options, caller)
    assert not list(state_dir().glob("*/2*"))


@real
def test_a_check_script_counts_as_one_test(contest, make_repo):
    script = "from stats import median\n\nassert median([1, 3]) == 2\n"
    record = contest(
        {
            "rounds": {"stats.py": ROUNDS},
            "right": {"stats.py": RIGHT, "check.py": f"{script}assert median([1, 2]) == 1.5\n"},
        },
        repo=make_repo({"stats.py": BROKEN, "check.py": script, ".gitignore": "__pycache__/\n"}, "scripted"),
        check="python3 check.py",
    )
    assert [each.id for each in cells(record)["right", "rounds"].failed] == ["python3 check.py"]


@real
def test_a_patch_that_does_nothing_does_not_win_on_size(contest, make_repo):
    green = make_repo({**PROJECT, "test_stats.py": suite(odd=OLD["odd"])}, "green")
    record = contest({"comment": {"stats.py": f"# Fixed.\n{BROKEN}"}, "right": FIX}, repo=green)
    assert endings(record) == [("right", "verified"), ("comment", "verified")]
    assert "codex:comment changes no code" in record.why


@real
def test_old_failures_are_forgiven_only_to_a_patch_that_mends_something(contest, make_repo):
    red = make_repo({**PROJECT, "test_old.py": suite(old="self.fail()")}, "red")
    agents = {"idle": {"stats.py": f"{BROKEN}X = 1\n"}, "right": FIX}
    record = contest(agents, repo=red, allow_preexisting=True)
    assert endings(record) == [("right", "verified"), ("idle", "checks_failed")]


def command_line(*names):
    runtimes = [word for name in names for word in ("-r", f"codex:{name}")]
    return ["compare", TASK, *runtimes, "--check", CHECK, "--repair", "0"]


@real
def test_ctrl_c_keeps_what_is_finished_and_the_winner_can_be_applied(repo, tmp_path):
    env = fake_agents(tmp_path, right=FIX, slow=f"{SPOIL}; {FOREVER}")
    argv = [*VERILANE, *command_line("right", "slow"), "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=repo.root, env=environment(env), **pipes) as process:
        assert any(line.startswith("[codex:right] verified") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        record = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, record["state"]) == (130, "cancelled")
    assert [each["verdict"] for each in record["candidates"]] == ["verified", "cancelled"]
    assert verilane("show", "--json", cwd=repo.root).json == record
    loser = record["candidates"][1]["run_id"]
    assert verilane("show", loser, "--json", cwd=repo.root).json["verdict"] == "cancelled"
    assert verilane("apply", cwd=repo.root, env=env).code == 0
    assert (repo.root / "stats.py").read_text() == RIGHT


@real
def test_a_terminal_gets_a_table_in_which_an_agents_words_stay_text(repo, tmp_path):
    words = {"id": "0", "type": "agent_message", "text": "[/red]\x1b]0;title\x07"}
    loud = f"{printing({'type': 'item.completed', 'item': words})}{await_flag('seen')}; {SPOIL}"
    env = environment({**fake_agents(tmp_path, loud=loud, right=FIX), "TERM": "xterm", "NO_COLOR": ""})
    arguments = [*VERILANE[1:], *command_line("loud", "right")]
    with pexpect.spawn(
        VERILANE[0], arguments, cwd=repo.root, env=env, encoding="utf-8", timeout=120, dimensions=(30, 120)
    ) as terminal:
        terminal.expect_exact(r"| [/red]\x1b]0;title\x07")
        assert "candidate" in terminal.before
        assert "[codex:loud]" not in terminal.before
        (tmp_path / "home/.codex/seen.flag").touch()
        terminal.expect_exact("Winner: codex:right")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0


@real
@pytest.mark.parametrize("on_base", [False, True])
def test_a_cache_that_changes_in_cross_examination_voids_it_and_is_reported(contest, monkeypatch, on_base):
    overlay_backend()
    for name, value in ALWAYS.items():
        monkeypatch.setenv(name, value)

    class Meddler(Audience):
        def examining(self, done, total):
            (cached_trees()[0] / ".gitignore").write_text("")

    right = {"stats.py": RIGHT, "test_stats.py": suite(**OLD, half=HALF)}
    other = {"test_stats.py": suite(**OLD, one="self.assertEqual(median([1]), 1)")}
    record = contest({"right": right, "other": other if on_base else {"stats.py": ROUNDS}}, Meddler())
    assert (record.state, record.matrix) == ("finished", [])
    assert [each.cross_penalty for each in record.candidates] == [0, 0]
    [note] = record.notes
    assert note.startswith("The ranking is without cross-examination. The cached tree in ")
