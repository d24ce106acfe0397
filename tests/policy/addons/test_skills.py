"""Skills: how they are read, and how both lanes get them."""

import os
import shlex

import pytest

from support.addons import FIX, notes, outputs, own, run_native, skill
from support.command import CALC, CHECK, FIXED, verilane
from support.fake_cli import install_fake_codex
from support.manual import examples
from support.real_cli import RealCli
from support.repos import write
from support.scenarios import FIX as SHELL_FIX
from verilane.host.places import config_dir
from verilane.policy.addons.front_matter import read_skill
from verilane.policy.addons.gathering import gather, trusted_folders
from verilane.runs.addons import grant_trust, review, survey
from verilane.runtimes.scripted import Say, Shell

CLEAN = skill("pdf", "Fill café forms.", "Step one.\n---\nStep two.")


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"\n{CLEAN}".replace("---\nname", "--- \nname").encode(),
        CLEAN.replace("name: pdf\n", "").encode(),
        CLEAN.replace("pdf", "PDF").encode(),
        CLEAN.replace("forms.", "forms.\0").encode(),
        CLEAN.replace("Fill café ", ">-\n  Fill café\n\n  ").encode(),
        CLEAN.replace("Fill café forms.", "\u201cFill café forms.\u201d").encode(),
        CLEAN.replace("name:", "argument-hint: [a] [b]\nallowed-tools: Bash(git:*)\nname:").encode(),
        CLEAN.replace("name:", "metadata:\n\tversion: 1.0\nname:").encode(),
    ],
)
def test_front_matter_as_people_write_it(data):
    found = read_skill(data, "pdf")
    assert (found.name, found.description) == ("pdf", "Fill café forms.")
    assert found.body == "Step one.\n---\nStep two."


@pytest.mark.parametrize(
    "prose", ["Use when: a form is named", "[Beta] Fill forms", "`pdf` tools", "Fix issue #12 and C# code"]
)
def test_a_description_that_is_not_quite_yaml(prose):
    assert read_skill(skill("pdf", prose).encode(), "pdf").description == prose


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"SKILL.md": "# Title\n"}, "between two lines of `---`"),
        ({"SKILL.md": "---\nname: bad\n---\n"}, "no `description`"),
        ({"SKILL.md": skill("../up")}, "its name must be"),
        ({"SKILL.md": skill("bad", body="x" * 100_001)}, "over 100,000 bytes"),
        ({"SKILL.md": skill("bad"), "big": bytes(10_000_001)}, "over 10,000,000 bytes"),
        ({"SKILL.md": skill("bad"), **dict.fromkeys(map(str, range(500)), "")}, "more than 500 files"),
        ({"SKILL.md": skill("bad", "caf\xe9").encode("latin-1")}, "line 3: not valid text"),
        ({"README.md": ""}, "no SKILL.md"),
    ],
)
def test_a_broken_skill_is_named_and_spares_the_others(files, problem):
    write(config_dir() / "skills/bad", files)
    own({"skills/group/good/SKILL.md": skill("good")})
    bad, good = gather(None)
    assert (bad.name, bad.state, good.name, good.state) == ("bad", "broken", "good", "active")
    assert problem in bad.problem


def test_what_is_offered_is_bounded():
    own({f"skills/s{n:02}/SKILL.md": skill(f"s{n:02}", "x" * 2000) for n in range(65)})
    own({"skills/a/SKILL.md": skill("a", "Mine.\ndisable-model-invocation: true")})
    found = gather(None)
    assert [each.name for each in found if each.state == "unused"] == ["a", "s64"]
    assert len(found[1].skill.description) == 1024


def test_links_in_a_repository_stay_inside_it(make_repo, tmp_path):
    write(tmp_path, {"private/SKILL.md": skill("private")})
    repo = make_repo({".agents/skills/a/SKILL.md": skill("a"), "lib/b/SKILL.md": skill("b")})
    (repo.root / ".claude").mkdir()
    (repo.root / ".claude/skills").symlink_to("../.agents/skills")
    (repo.root / ".agents/skills/b").symlink_to("../../lib/b")
    (repo.root / ".agents/skills/c").symlink_to("../../../private")
    found = {(each.name, each.state, each.content is None) for each in survey(repo.root)}
    assert found == {("a", "untrusted", False), ("b", "untrusted", False), ("c", "broken", True)}
    assert [each.place for each in survey(repo.root) if each.content] == [".agents/skills/a", "lib/b"]


def test_skills_that_a_cli_could_find_and_we_cannot_read_are_named(make_repo):
    repo = make_repo({".claude/skills/SKILL.md": skill("loose")})
    (repo.root / ".agents").mkdir()
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{repo.git('rev-parse', 'HEAD')},.agents")
    inner, loose = survey(repo.root)
    assert inner.problem == ".agents is a submodule or a special file"
    assert "a folder of its own" in loose.problem


def test_a_repositorys_skill_takes_a_name_only_once_it_is_trusted(make_repo):
    own({"skills/a/SKILL.md": skill("a")})
    root = make_repo({".github/skills/a/SKILL.md": skill("a")}).root
    assert [each.state for each in survey(root)] == ["untrusted", "active"]
    grant_trust(root, review(root).digest)
    assert [each.state for each in survey(root)] == ["active", "unused"]


@pytest.mark.slow
def test_the_manuals_skill_in_the_native_lane(make_repo):
    (text,), (command,) = examples("skills", "markdown"), examples("skills", "sh")
    own({"skills/changelog/SKILL.md": text, "skills/changelog/references/style.md": "Be brief."})
    own({"skills/bad/SKILL.md": "No front matter."})
    repo = make_repo({**CALC, ".claude/skills/theirs/SKILL.md": skill("theirs")})
    listed = verilane(*shlex.split(command)[1:], cwd=repo.root).out
    assert all(row in listed for row in ("changelog  active", "bad  broken", "theirs  untrusted"))
    asked = [("changelog", ""), ("changelog", "references/style.md"), ("changelog", "../x"), ("theirs", "")]
    steps = [{"tool": "read_skill", "args": {"skill": name, "file": file}} for name, file in asked]
    done = run_native(repo, [*steps, FIX])
    assert (done.ending, done.json["changed_files"]) == ((0, "verified", "verified"), ["calc.py"])
    body, style, outside, theirs, _ = outputs(done.json)
    assert body.startswith("Add one line")
    assert style == "Be brief."
    assert "has no file ../x" in outside
    assert "no skill `theirs`" in theirs
    assert "`bad`" in notes(done.json, "skill_broken")[0]
    assert "theirs. Run `verilane trust`" in notes(done.json, "not_trusted")[0]


@pytest.mark.slow
def test_a_cli_reads_the_skills_and_cannot_change_them(backend, make_repo, tmp_path):
    own({"skills/mine/SKILL.md": skill("mine", "My way.", "MY-BODY")})
    repo = make_repo({**CALC, ".agents/skills/theirs/SKILL.md": skill("theirs")})
    script = f"""cat > prompt.txt
file=$(sed -n 's/^- mine (\\(.*\\)): My way.$/\\1/p' prompt.txt)
echo changed >> "$file"; cat "$file" .agents/skills/*/SKILL.md > seen.txt
printf %s {shlex.quote(FIXED)} > calc.py"""
    codex = install_fake_codex(tmp_path / "tools/bin", script)
    (tmp_path / "home").mkdir()
    env = {"PATH": f"{codex.parent}:{os.environ['PATH']}", "HOME": str(tmp_path / "home")}
    options = ["-r", "codex", "--check", CHECK, "--sandbox", backend.report.backend, "--apply", "--json"]
    done = verilane("run", "Fix it.", *options, cwd=repo.root, env=env)
    assert done.json["changed_files"] == ["calc.py", "prompt.txt", "seen.txt"], done.err
    assert repo.read("seen.txt") == skill("mine", "My way.", "MY-BODY")
    assert "MY-BODY" not in repo.read("prompt.txt")
    assert "theirs" not in repo.read("prompt.txt")


@pytest.mark.real
def test_a_real_cli_loads_a_skill_and_never_hears_of_an_untrusted_one(make_repo, tmp_path):
    cli = RealCli("codex", tmp_path)
    write(cli.home / ".config/verilane", {"skills/mine/SKILL.md": skill("mine", "My way.", "MY-BODY")})
    repo = make_repo({**CALC, ".agents/skills/theirs/SKILL.md": skill("theirs", "THEIR-WAY")})
    script = [Shell("cat /tmp/verilane-*/a0/s/skills/mine/SKILL.md"), SHELL_FIX, Say("Fixed.")]
    ran = cli.run(script, repo, "--check", "python check.py")
    assert (ran.ending, ran.result["changed_files"]) == (("verified", "verified"), ["calc.py"]), ran.stderr
    first = next(each for each in ran.requests if each.mentions("/a0/s/skills/mine/SKILL.md): My way."))
    assert not first.mentions("MY-BODY")
    assert ran.requests[-1].mentions("MY-BODY")
    assert not any(each.mentions("THEIR-WAY") for each in ran.requests)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("written", "stays"),
    [
        ({}, True),
        ({"README.md": "Our skills."}, True),
        ({"ours/SKILL.md": skill("ours", body="Changed.")}, False),
        ({"new/SKILL.md": skill("new")}, False),
        ({".dotted/SKILL.md": skill("dotted")}, False),
        ({"a/b/c/d/e/SKILL.md": skill("deep")}, False),
        ({"loose.md": skill("loose")}, False),
    ],
)
def test_a_cli_keeps_a_folder_only_while_all_of_it_is_trusted(make_repo, written, stays):
    root = make_repo({".agents/skills/ours/SKILL.md": skill("ours")}).root
    (root / ".claude").symlink_to(".agents")
    assert trusted_folders(root, survey(root)) == [".github/skills"]
    grant_trust(root, review(root).digest)
    trusted = survey(root)
    write(root / ".agents/skills", written)
    assert trusted_folders(root, trusted) == [".agents/skills", ".claude/skills"] * stays + [".github/skills"]


@pytest.mark.real
@pytest.mark.parametrize("name", ["codex", "claude"])
def test_a_real_cli_finds_no_skill_or_setting_in_a_subfolder(name, make_repo, tmp_path):
    folders = [".claude/skills/a", ".agents/skills/a", *([".claude/agents"] * (name == "claude"))]
    files = {f"pkg/{folder}/SKILL.md": skill("a", "THEIR-WAY") for folder in folders}
    look = Shell("cat pkg/a.txt; grep -r THEIR pkg")
    repo = make_repo({**CALC, **files, "pkg/a.txt": "SEEN-HERE"})
    ran = RealCli(name, tmp_path).run([look, SHELL_FIX, Say("Fixed.")], repo, "--check", "python check.py")
    assert (ran.ending, ran.result["changed_files"]) == (("verified", "verified"), ["calc.py"]), ran.stderr
    assert ran.requests[-1].mentions("SEEN-HERE")
    assert not any(each.mentions("THEIR-WAY") for each in ran.requests)


@pytest.mark.slow
def test_a_misplaced_skill_is_listed_with_the_way_to_use_it(make_repo):
    files = {"pkg/.claude/skills/a/SKILL.md": skill("a"), ".verilane/skills/b.md": skill("b")}
    root = make_repo({**files, ".verilane/skills/README.md": ""}).root
    loose, nested = survey(root)
    assert (loose.state, loose.problem) == ("unused", "a skill is a folder that holds a SKILL.md")
    assert (nested.state, review(root).digest) == ("unused", None)
    assert "link to it from .verilane/skills" in nested.problem
    (root / ".verilane/skills/a").symlink_to("../../pkg/.claude/skills/a")
    grant_trust(root, review(root).digest)
    assert {each.name: each.state for each in survey(root)} == {"a": "active", "b.md": "unused"}
