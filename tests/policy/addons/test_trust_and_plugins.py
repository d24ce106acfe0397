"""Trust in exact content, and installing plugins."""

import os
import shlex

import pytest

from support.addons import FIX, hook, outputs, run_native, skill
from support.command import CALC, verilane
from support.manual import examples
from support.repos import write
from verilane.contracts.errors import UsageError
from verilane.host.places import config_dir
from verilane.policy.addons.gathering import gather
from verilane.policy.addons.installing import install_plugin
from verilane.policy.addons.plugins import list_plugins, remove_plugin
from verilane.runs.addons import grant_trust, review, revoke_trust, survey

GUARD = ".verilane/hooks/guard"
PLUGIN = {"skills/style/SKILL.md": skill("style"), **hook("hooks/guard", "exit 2", "effects: modify")}


def states(root):
    return {each.name: each.state for each in survey(root)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda folder: write(folder, {"lib/util.sh": "b"}),
        lambda folder: write(folder, {"more": ""}),
        lambda folder: (folder / "lib/util.sh").rename(folder / "lib/other.sh"),
        lambda folder: (folder / "run.sh").chmod(0o755),
    ],
)
def test_any_change_withdraws_trust(make_repo, change):
    root = make_repo({**hook(GUARD, "true"), f"{GUARD}/lib/util.sh": "a"}).root
    shown = review(root).digest
    grant_trust(root, shown)
    assert states(root) == {"guard": "active"}
    change(root / GUARD)
    assert states(root) == {"guard": "changed"}
    with pytest.raises(UsageError, match="nothing was trusted"):
        grant_trust(root, shown)


@pytest.mark.slow
def test_trust_is_for_one_folder_of_one_repository(make_repo):
    files = {**hook(GUARD, "true"), ".agents/skills/a/SKILL.md": skill("a")}
    repo, other = make_repo(files), make_repo(files, "other")
    grant_trust(repo.root, review(repo.root).items[0].digest)
    assert states(repo.root) == {"guard": "active", "a": "untrusted"}
    assert states(other.root) == {"guard": "untrusted", "a": "untrusted"}
    repo.git("rm", "-rq", GUARD)
    (missing,) = [each for each in survey(repo.root) if each.guards]
    assert "it is missing" in missing.problem
    revoke_trust(repo.root, "guard")
    assert states(repo.root) == {"a": "untrusted"}


def test_a_broken_hook_that_nobody_trusted_holds_up_nothing(make_repo):
    (found,) = survey(make_repo({f"{GUARD}/hook.yaml": "comand: x"}).root)
    assert (found.guards, found.awaits_trust) == (False, False)


@pytest.mark.slow
def test_the_command_shows_all_of_the_content_as_text(make_repo):
    script = "true\x1b[8m hidden\x1b[0m\rover\U000e0041\n" + "#\n" * 500 + "x" * 900
    root = make_repo(hook(GUARD, script)).root
    read, grant, listing, revoke = (line.split()[1:] for line in examples("hooks", "sh")[0].splitlines())
    shown = verilane(*read, cwd=root).out
    assert "  | true\\x1b[8m hidden\\x1b[0m\\rover\\U000e0041\n" in shown
    assert "x" * 900 in shown
    assert shown.split()[-3:-1] == grant[:-1]
    assert "Trusted the hook guard" in verilane(*shown.split()[-3:], cwd=root).out
    assert verilane(*listing, cwd=root).json["hooks"][0]["state"] == "active"
    assert verilane(*revoke, cwd=root).json["items"][0]["name"] == "guard"
    assert states(root) == {"guard": "untrusted"}


@pytest.mark.slow
def test_the_manuals_plugin(make_repo, tmp_path):
    write(tmp_path / "team-rules", PLUGIN)
    dry, install, listing, remove = (
        shlex.split(line)[1:] for line in examples("hooks", "sh")[1].splitlines()
    )
    assert "runs: sh run.sh" in verilane(*dry, cwd=tmp_path).out
    assert list_plugins() == []
    assert "verilane trust" in verilane(*install, cwd=tmp_path).out
    (plugin,) = verilane(*listing, cwd=tmp_path).json["plugins"]
    assert [(each["name"], each["state"]) for each in plugin["items"]] == [
        ("style", "active"),
        ("guard", "untrusted"),
    ]
    grant_trust(tmp_path, plugin["items"][1]["digest"])
    done = run_native(make_repo(CALC), [{"tool": "read_skill", "args": {"skill": "style"}}, FIX])
    assert outputs(done.json)[0] == "The body."
    assert "`guard` refused" in outputs(done.json)[1]
    assert verilane(*remove, cwd=tmp_path).code == 0
    assert os.listdir(config_dir() / "plugins") == []
    assert install_plugin(str(tmp_path / "team-rules")).items[1].state == "untrusted"


@pytest.mark.slow
def test_a_git_url_is_read_without_a_checkout(make_repo, tmp_path, monkeypatch):
    repo = make_repo({**PLUGIN, ".gitattributes": "* filter=mark\n", "commands/a.md": ""}, "Rules.git")
    tagged = repo.git("rev-parse", "HEAD")
    repo.git("tag", "v1")
    repo.commit({"skills/later/SKILL.md": skill("later")})
    write(tmp_path, {"gitconfig": f'[filter "mark"]\nsmudge = touch {tmp_path}/ran\n'})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    plugin = install_plugin(repo.root.as_uri(), ref="v1")
    assert (plugin.name, plugin.commit, plugin.ignored) == ("rules", tagged, ["commands"])
    assert [each.name for each in gather(None)] == ["style", "guard"]
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UsageError, match="Cannot fetch the plugin"):
        install_plugin(repo.root.as_uri(), ref="v2")


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (
            lambda at: (at / "skills/style/key").symlink_to("../../../private"),
            "key is a link that leads outside",
        ),
        (lambda at: (at / "hooks/out").symlink_to(at.parent), "out is a link that leads outside"),
        (lambda at: (at / "skills/style/loop").symlink_to("."), "a link to itself"),
        (lambda at: os.mkfifo(at / "hooks/guard/pipe"), "special file"),
        (lambda at: write(at, {"hooks/guard/hook.yaml": None}), "hook hooks/guard: it has no hook.yaml"),
    ],
)
def test_a_bad_update_leaves_the_installed_plugin(tmp_path, spoil, problem):
    write(tmp_path, {"private": "secret"})
    write(tmp_path / "rules", PLUGIN)
    install_plugin(str(tmp_path / "rules"))
    before = list_plugins()
    spoil(tmp_path / "rules")
    with pytest.raises(UsageError, match=problem):
        install_plugin(str(tmp_path / "rules"), replace=True)
    assert list_plugins() == before


def test_replacing_is_asked_for_and_leaves_nothing_behind(tmp_path):
    source = tmp_path / "rules"
    write(source, PLUGIN)
    grant_trust(tmp_path, install_plugin(str(source)).items[1].digest)
    write(source, {"hooks/guard/run.sh": "true"})
    with pytest.raises(UsageError, match="Pass --replace"):
        install_plugin(str(source))
    assert states(tmp_path)["guard"] == "active"
    install_plugin(str(source), replace=True)
    assert states(tmp_path)["guard"] == "changed"
    assert len(os.listdir(config_dir() / "plugins")) == 2


def test_a_name_is_never_a_path(tmp_path):
    write(tmp_path / "rules", PLUGIN)
    with pytest.raises(UsageError, match="cannot name a plugin"):
        install_plugin(str(tmp_path / "rules"), name="../skills")
    with pytest.raises(UsageError, match="No plugin is named"):
        remove_plugin("..")


def test_a_lone_skill_is_told_where_it_goes(tmp_path):
    write(tmp_path / "style", {"SKILL.md": skill("style")})
    with pytest.raises(UsageError, match=r"is one skill, and not a plugin. Put its folder in .*/skills"):
        install_plugin(str(tmp_path / "style"))
