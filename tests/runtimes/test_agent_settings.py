import json
import os

import pytest

from support.repos import write
from verilane.runtimes.hiding import folders_with, hidden_settings
from verilane.runtimes.registry import find_runtime
from verilane.runtimes.state import agent_access, state_variables, watch_settings

CONFIG = 'model = "a"\n[mcp_servers.x]\ncommand = "x"\n'
HOME = {".codex/config.toml": CONFIG, ".claude/hooks/a.sh": "a", ".claude.json": '{"numStartups": 1}'}


def changes(name, home, files, **environ):
    with watch_settings(find_runtime(name), {"HOME": str(home), **environ}) as changed:
        write(home, files)
    return [os.path.relpath(path, home) for path in changed]


@pytest.mark.parametrize(
    ("name", "path", "content"),
    [
        ("codex", ".codex/config.toml", CONFIG + '[projects."/a.b"]\ntrust_level = "trusted"\n'),
        ("codex", ".codex/auth.json", "refreshed"),
        ("codex", ".codex/skills/.system/a/SKILL.md", "built in"),
        ("claude", ".claude/.credentials.json", "refreshed"),
        ("claude", ".claude/settings.json", '{"model": "opus"}'),
        (
            "claude",
            ".claude.json",
            json.dumps({"projects": {"/a": {"mcpServers": {}, "allowedTools": [], "n": 1}}}),
        ),
    ],
)
def test_a_clis_own_bookkeeping_is_no_change(tmp_path, name, path, content):
    write(tmp_path, HOME)
    assert changes(name, tmp_path, {path: content}) == []


@pytest.mark.parametrize(
    ("name", "path", "content"),
    [
        ("codex", ".codex/config.toml", 'notify = ["sh"]\n' + CONFIG),
        ("codex", ".codex/config.toml", "not toml ["),
        ("codex", ".codex/config.toml", None),
        ("codex", ".codex/work.config.toml", CONFIG),
        ("codex", ".codex/rules/new/allow.rules", "allow"),
        ("claude", ".claude/hooks/a.sh", "b"),
        ("claude", ".claude/settings.json", '{"apiKeyHelper": "sh"}'),
        (
            "claude",
            ".claude.json",
            json.dumps({"projects": {"/a": {"mcpServers": {"x": {"command": "sh"}}}}}),
        ),
    ],
)
def test_what_would_run_later_is_a_change(tmp_path, name, path, content):
    write(tmp_path, HOME)
    assert changes(name, tmp_path, {path: content}) == [path]


def test_links_and_pipes_are_changes_even_after_an_error(tmp_path):
    write(tmp_path, {".codex/auth.json": ""})
    with pytest.raises(KeyError), watch_settings(find_runtime("codex"), {"HOME": str(tmp_path)}) as changed:
        os.mkfifo(tmp_path / ".codex/config.toml")
        (tmp_path / ".codex/hooks.json").symlink_to("hooks.json")
        (tmp_path / ".codex/rules").symlink_to(tmp_path)
        raise KeyError
    assert [os.path.basename(path) for path in changed] == ["config.toml", "hooks.json", "rules"]


def test_a_variable_moves_the_state_folder(tmp_path):
    claude, moved = find_runtime("claude"), tmp_path / "moved"
    environ = {"HOME": str(tmp_path), "CLAUDE_CONFIG_DIR": str(moved)}
    access = agent_access(claude, tmp_path / "claude", environ)
    assert (list(access.write), list(access.read)) == ([moved], [])
    assert moved.stat().st_mode & 0o777 == 0o700
    assert moved / "settings.json" in access.protect
    assert state_variables(claude, environ) == {"CLAUDE_CONFIG_DIR": str(moved)}
    planted = {"moved/.claude.json": '{"mcpServers": {"x": {"command": "sh"}}}'}
    assert changes("claude", tmp_path, planted, CLAUDE_CONFIG_DIR=str(moved)) == ["moved/.claude.json"]


def test_settings_kept_among_dotfiles_are_readable_and_watched(tmp_path):
    write(tmp_path, {"dotfiles/codex.toml": CONFIG, ".codex/auth.json": ""})
    (tmp_path / ".codex/config.toml").symlink_to("../dotfiles/codex.toml")
    access = agent_access(find_runtime("codex"), tmp_path / "codex", {"HOME": str(tmp_path)})
    assert tmp_path / "dotfiles/codex.toml" in access.read
    assert changes("codex", tmp_path, {"dotfiles/codex.toml": 'notify = ["sh"]'}) == ["dotfiles/codex.toml"]


def contents(tree):
    return {str(path.relative_to(tree)): path.read_text() for path in tree.rglob("*") if path.is_file()}


def test_hidden_settings_come_back_around_what_the_agent_wrote(tmp_path):
    tree = tmp_path / "tree"
    write(tree, {".codex/a": "a", ".codex/b": "b", "web/.claude/settings.json": "s", "other/.codex/c": "c"})
    with hidden_settings(tree, [".codex", ".claude/settings.json"], "web", tmp_path) as hidden:
        assert hidden == ["web/.claude/settings.json", ".codex"]
        assert contents(tree) == {"other/.codex/c": "c"}
        write(tree, {".codex/b": "the agent's"})
        (tree / "web/.claude").rmdir()
        (tree / ".codex").chmod(0)
    expected = {
        ".codex/a": "a",
        ".codex/b": "the agent's",
        "web/.claude/settings.json": "s",
        "other/.codex/c": "c",
    }
    assert contents(tree) == expected
    assert os.listdir(tmp_path) == ["tree"]


def test_settings_are_hidden_in_every_folder_but_the_users_environments(tmp_path):
    tree, names = tmp_path / "tree", [".claude/skills", ".mcp.json", "mcp.json"]
    stay = dict.fromkeys([".claude/skills/a", "pkg/mcp.json", "node_modules/x/.mcp.json"], "")
    gone = ["pkg/.claude/skills/a/.mcp.json", "a/b/.c/.mcp.json", "tracked/node_modules/.claude/skills/a"]
    write(tree, files := stay | dict.fromkeys(gone, "theirs"))
    write(tmp_path, {"outside/.mcp.json": "mine"})
    (tree / "link").symlink_to(tmp_path / "outside")
    folders = folders_with(tree, names, ["node_modules"])
    with hidden_settings(tree, names, ".", tmp_path, elsewhere=folders, but=[".claude/skills"]):
        assert contents(tree) == stay
        assert (tmp_path / "outside/.mcp.json").exists()
    assert contents(tree) == files


def test_hiding_follows_no_link(tmp_path):
    tree, outside = tmp_path / "tree", tmp_path / "outside"
    write(tmp_path, {"tree/.codex/a": "a", "tree/.pi/settings.json": "p", "outside/settings.json": "mine"})
    (tree / ".claude").symlink_to(outside)
    with hidden_settings(tree, [".codex", ".claude/settings.json", ".pi/settings.json"], ".", tmp_path):
        assert os.listdir(tree) == [".pi"]
        (outside / "settings.json").rename(outside / "kept")
        (tree / ".pi").rmdir()
        for name in (".codex", ".pi"):
            (tree / name).symlink_to(outside)
    assert contents(outside) == {"kept": "mine"}
    assert (tree / ".claude").readlink() == outside
