import json
import os
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

from support.command import CALC, CHECK, FIXED, VERILANE, environment, gate, verilane
from support.needs import missing

ROOT = Path(__file__).parents[2]
GATE = ["gate", "--patch", "-", "--check", "true"]


@pytest.fixture
def repo(make_repo):
    return make_repo(CALC)


def refusal(*args, cwd, **how):
    done = verilane(*args, "--json", cwd=cwd, **how)
    assert done.code == 2
    assert done.err.startswith("error: ") and "Traceback" not in done.err
    return done.json["error"]


@pytest.mark.parametrize(
    ("args", "code", "said"),
    [
        (["run", "x", "-r", "codx"], "unknown_runtime", "codex"),
        (["run", " ", "-r", "codex"], "empty_task", "empty"),
        (["run", "x", "-r", "codex"], "no_checks", "--check"),
        (["gate", "--patch", "absent.patch"], "unreadable_patch", "absent.patch: No such file"),
        (["gate", "--patch", "calc.py", "--check", "true"], "unreadable_patch", "patch"),
        ([*GATE, "--base", "nope"], None, "nope"),
        ([*GATE, "--service", "db"], "bad_service", "HOST:PORT"),
        ([*GATE, "--timeout", "-1"], "bad_usage", "--timeout"),
        ([*GATE, "--check", ""], "bad_usage", "--check"),
        ([*GATE, "--frobnicate"], "bad_usage", "--frobnicate"),
        ([*GATE, "-C", "absent"], None, "absent"),
        (["show", "zzz"], "unknown_run", "zzz"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_named(repo, args, code, said):
    error = refusal(*args, cwd=repo.root)
    assert said in error["message"]
    assert code in (None, error["code"])


def test_outside_a_repository_and_before_the_first_commit(tmp_path):
    assert refusal(*GATE, cwd=tmp_path)["code"] == "not_a_repository"
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    assert refusal(*GATE, cwd=tmp_path)["code"] == "no_commits"


def test_a_repository_cannot_weaken_the_sandbox(repo):
    repo.commit({"verilane.yaml": "checks: [a]\nsandbox: none\n"})
    assert (
        "line 2: unknown setting `sandbox`. A repository may not" in refusal(*GATE, cwd=repo.root)["message"]
    )


@pytest.mark.parametrize(
    ("variable", "size"), [("XDG_STATE_HOME", "4k"), ("XDG_STATE_HOME", "16k"), ("TMPDIR", "32k")]
)
def test_a_full_disk_is_named(repo, tmp_path, variable, size):
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        missing("user namespaces")
    small = tmp_path / "small"
    small.mkdir()
    mounted = ["unshare", "-Urm", "sh", "-c", f'mount -t tmpfs -o size={size} none "$0" && exec "$@"', small]
    done = subprocess.run(
        [*mounted, *VERILANE, *GATE],
        cwd=repo.root,
        input=repo.patch({"calc.py": FIXED}),
        env=environment({variable: str(small)}),
        capture_output=True,
    )
    assert done.returncode in (2, 6)
    assert b"space" in done.stderr and b"bug in" not in done.stderr
    assert repo.git("status", "--porcelain") == ""


@pytest.mark.slow
def test_init_writes_a_file_that_gate_reads_and_never_overwrites_it(repo):
    assert verilane("init", "--check", CHECK, cwd=repo.root).code == 0
    written = repo.read("verilane.yaml")
    assert refusal("init", cwd=repo.root)["code"] == "config_exists"
    assert repo.read("verilane.yaml") == written
    assert "Commit it" in refusal("gate", "--patch", "-", cwd=repo.root)["message"]
    repo.commit()
    assert gate(repo, {"calc.py": FIXED}, check=None).code == 0


@pytest.mark.parametrize("no_color", ["", "1"])
@pytest.mark.slow
def test_a_terminal_gets_colour_but_no_escape_from_a_check_or_a_name(repo, tmp_path, no_color):
    (tmp_path / "p").write_bytes(repo.patch({"[red]a\x1b[2J.txt": "\x1b]0;title\x07\n"}))

    def on_terminal(*args):
        env = environment({"TERM": "xterm", "NO_COLOR": no_color})
        return pexpect.run(
            f"{' '.join(VERILANE)} {' '.join(args)}", cwd=repo.root, env=env, timeout=60
        ).decode()

    for shown in (on_terminal(f"gate --patch {tmp_path}/p --check 'cat *.txt; false'"), on_terminal("diff")):
        assert "\\x1b]0;title\\x07" in shown and "[red]a" in shown
        assert "\x1b]" not in shown and "\x1b[2J" not in shown
        assert ("\x1b[" in shown) is not bool(no_color)


def test_demo(tmp_path):
    done = verilane("demo", cwd=tmp_path)
    assert done.code == 0
    assert "prepared examples" in done.out and "\x1b" not in done.out
    assert "\nverified\n" in done.out and "\nrejected (path_denied)\n" in done.out


@pytest.mark.real
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_demo_works_when_installed(tmp_path, origin):
    def call(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    package = f"verilane[all] @ git+{ROOT.as_uri()}"
    if origin == "wheel":
        call("uv", "build", "--quiet", "--out-dir", "dist", ROOT)
        package = f"{next(tmp_path.glob('dist/*.whl'))}[all]"
    call("uv", "venv", "--quiet", "--python", sys.executable, "env")
    call("uv", "pip", "install", "--quiet", "--python", "env/bin/python", package)
    (site,) = tmp_path.glob("env/lib/python*/site-packages")
    record = next(site.glob("verilane-*.dist-info")) / "RECORD"
    tops = {line.split(os.sep)[0] for line in record.read_text().splitlines()}
    assert tops == {"..", "verilane", record.parent.name}
    assert (site / "verilane/capability_matrix.yaml").is_file()
    assert "\nverified\n" in call(tmp_path / "env/bin/verilane", "demo")


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", ""], ids=["closed", "full", "unread pipe"])
def test_progress_that_cannot_be_written_changes_nothing(repo, redirection):
    (repo.root / "calc.py").write_text(FIXED)
    unread, pipe = os.pipe()
    os.close(unread)
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh", *VERILANE]
    with open(pipe, "wb") as stderr:
        how = {"cwd": repo.root, "env": environment(), "stdout": subprocess.PIPE, "stderr": stderr}
        judged = subprocess.run([*shell, "gate", "--worktree", "--check", CHECK, "--json"], **how)
        refused = subprocess.run([*shell, "gate", "--json"], **how)
    assert (judged.returncode, json.loads(judged.stdout)["verdict"]) == (0, "verified")
    assert (refused.returncode, json.loads(refused.stdout)["error"]["code"]) == (2, "bad_usage")
