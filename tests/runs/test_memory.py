import json
import os
import shlex
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support.command import CALC, CHECK, FIXED, verilane
from support.desks import TOKEN, Scripted, office_on
from support.fake_cli import install_fake_codex
from support.manual import examples
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.runs.memory.database import memory_file
from verilane.runs.memory.notes import NOTE_CHARACTERS, add_note, find_notes, forget_notes
from verilane.runs.memory.recall import PROMPT_CHARACTERS, PROMPT_NOTES, as_section, recall

HERE, THERE = Path("/projects/a/.git"), Path("/projects/b/.git")


def texts(notes):
    return [note.text for note in notes]


class TestNotes:
    def test_a_project_sees_its_own_and_the_users(self):
        for text, project in (("one", HERE), ("two", THERE), ("three", None)):
            add_note(text, project)
        assert texts(find_notes(HERE)) == ["three", "one"]
        assert texts(find_notes(None)) == ["three"]
        assert texts(find_notes(HERE, "two")) == []
        assert texts(find_notes(HERE, everywhere=True)) == ["three", "two", "one"]

    def test_reading_makes_no_file(self):
        assert recall(HERE, "anything") == []
        assert not memory_file().exists()

    @pytest.mark.parametrize("again", ["use café names", " Use  CAFÉ\nnames. ", "Use cafe\u0301\u00a0names"])
    def test_the_same_note_is_kept_once(self, again):
        first = add_note("Use café names", HERE)
        second = add_note(again, HERE)
        assert (first.duplicate, second.duplicate, second.note) == (False, True, first.note)

    @pytest.mark.parametrize(
        "pair",
        [
            ("Prefer C", "Prefer C++"),
            ("keep x < 1", "keep x > 1"),
            ("test ./", "test ./..."),
            ("No git add", "No git add ."),
        ],
    )
    def test_a_sign_makes_another_note(self, pair):
        assert [add_note(text, HERE).duplicate for text in pair] == [False, False]

    @pytest.mark.parametrize("text", ["日付はUTCで扱う。", "तारीख़ UTC में है।"])
    def test_the_full_stop_of_another_script_counts_as_one(self, text):
        assert [add_note(each, HERE).duplicate for each in (text, text[:-1])] == [False, True]

    def test_a_note_in_both_scopes_is_said_once(self):
        add_note("No tabs", HERE)
        assert not add_note("no tabs", None).duplicate
        assert add_note("No tabs", THERE).duplicate
        assert len(recall(HERE, "tabs")) == 1

    @pytest.mark.parametrize(
        ("text", "cause"),
        [(" \n", "empty"), ("x" * 1001, "1,001"), (f"use {TOKEN}", "GitHub token"), ("a\udcffb", "UTF-8")],
    )
    def test_a_bad_note_is_refused(self, text, cause):
        with pytest.raises(UsageError, match=cause):
            add_note(text, HERE)

    def test_forgetting_leaves_no_trace_and_frees_no_id(self):
        add_note("stays", HERE)
        gone = add_note("zanzibar", HERE).note
        assert forget_notes([gone.id, gone.id]) == [gone]
        assert b"zanzibar" not in memory_file().read_bytes()
        assert add_note("next", HERE).note.id > gone.id

    @pytest.mark.parametrize("unknown", [7, -1, 10**30])
    def test_one_unknown_id_forgets_nothing(self, unknown):
        note = add_note("stays", HERE).note
        with pytest.raises(UsageError, match=f"no note {unknown}"):
            forget_notes([note.id, unknown])
        assert find_notes(HERE, "stays") == [note]

    def test_writers_at_once_lose_nothing_and_double_nothing(self):
        with ThreadPoolExecutor(6) as pool:
            added = list(pool.map(lambda number: add_note(f"note {number % 6}", HERE), range(12)))
        assert sum(not each.duplicate for each in added) == len(find_notes(HERE)) == 6


class TestRanking:
    def test_the_relevant_come_before_the_new(self):
        for text in ("Dates are parsed in UTC", "Dates print as ISO", "The logo is in the assets folder"):
            add_note(text, HERE)
        wanted = ["Dates are parsed in UTC", "Dates print as ISO", "The logo is in the assets folder"]
        assert texts(recall(HERE, "Fix parsing of the date in the header")) == wanted

    @pytest.mark.parametrize(
        ("note", "task"),
        [
            ("parseDate is slow", "parse_date"),
            ("Keep the résumé", "resume"),
            ("日付はUTCで扱う", "日付を直す"),
            ("We use TypeScript", "typescript"),
            ("github is slow", "GitHub"),
            ("Keep HTTPServer small", "server"),
            ("Die Größe zählt", "GRÖSSE"),
            ("날짜는 UTC로 처리한다", "날짜를 고쳐"),
            ("วันที่ใช้เวลาสากล", "แก้วันที่"),
            ("テストは速く", "ﾃｽﾄ"),
            ("锁要尽快释放", "锁"),
            ("Dates are UTC", " ".join(f"w{number}" for number in range(500)) + " dates"),
        ],
        ids=lambda text: text[:20],
    )
    def test_a_word_is_found_in_another_spelling(self, note, task):
        add_note(note, HERE)
        add_note("unrelated", HERE)
        assert texts(find_notes(HERE, task)) == [note]

    @pytest.mark.parametrize(("note", "task"), [("किताब", "कुत्ता"), ("ログを残す", "テストを直せ")])
    def test_a_shared_letter_is_no_shared_word(self, note, task):
        add_note(note, HERE)
        assert find_notes(HERE, task) == []

    def test_other_projects_do_not_weigh_the_words(self):
        for text in ("cache rules", "date rules", "logo", "tabs", "tests"):
            add_note(text, HERE)
        for number in range(4):
            add_note(f"date {number}", THERE)
        assert texts(find_notes(HERE, "cache date")) == ["date rules", "cache rules"]

    @pytest.mark.parametrize(
        "task", ['"', "\u0301", "NEAR(x y) AND * OR ^text: -z", "", "\0\udcff", "the of"]
    )
    def test_a_task_is_never_read_as_a_query(self, task):
        add_note("the end of something", HERE)
        assert find_notes(HERE, task) == []

    def test_the_prompt_is_bounded_in_notes(self):
        add_note("An old note on timezones", HERE)
        for number in range(PROMPT_NOTES + 1):
            add_note(f"note {number}", HERE)
        notes = recall(HERE, "fix the timezone")
        assert len(notes) == PROMPT_NOTES and notes[0].id == 1

    def test_the_prompt_is_bounded_in_characters_and_cuts_no_note(self):
        add_note("short", HERE)
        for letter in "bcdef":
            add_note(letter * NOTE_CHARACTERS, HERE)
        notes = recall(HERE, "")
        assert len(as_section(notes)) <= PROMPT_CHARACTERS
        assert [len(text) for text in texts(notes)] == [1000, 1000, 1000, 5]


class TestTheFile:
    def test_only_its_owner_can_read_it(self):
        add_note("mine", None)
        assert memory_file().stat().st_mode & 0o777 == 0o600

    def test_the_first_format_opens(self):
        memory_file().parent.mkdir(parents=True)
        shutil.copy(Path(__file__).parent / "stored/memory-v1.db", memory_file())
        assert texts(recall(HERE, "parsing")) == ["Dates are parsed in UTC", "Write in British English"]
        assert memory_file().read_bytes() == (Path(__file__).parent / "stored/memory-v1.db").read_bytes()
        assert add_note("dates are parsed in utc", HERE).duplicate
        assert add_note("more", HERE).note.id == 4

    def test_the_second_format_opens(self):
        memory_file().parent.mkdir(parents=True)
        shutil.copy(Path(__file__).parent / "stored/memory-v2.db", memory_file())
        assert texts(recall(HERE, "parsing")) == ["Dates are parsed in UTC", "Write in British English"]
        assert add_note("dates are parsed in utc", HERE).duplicate

    def spoil(self, change):
        add_note("one", None)
        with closing(sqlite3.connect(memory_file(), isolation_level=None)) as database:
            database.execute(f"UPDATE notes SET {change}")

    def test_a_note_with_a_stray_byte_can_be_read_and_forgotten(self):
        self.spoil("text = CAST(x'41ff' AS TEXT)")
        assert texts(recall(HERE, "any")) == texts(forget_notes([1])) == ["A\ufffd"]

    @pytest.mark.parametrize("change", ["added_at = 'soon'", "project = 7", "text = x'ff'"])
    def test_a_damaged_note_is_named(self, change):
        self.spoil(change)
        with pytest.raises(VerilaneError, match=r"note 1 is damaged\. Restore it"):
            find_notes(HERE, everywhere=True)

    def test_a_lock_is_named(self, monkeypatch):
        monkeypatch.setattr("verilane.runs.memory.database._READER_SECONDS", 0)
        add_note("one", None)
        with closing(sqlite3.connect(memory_file())) as database:
            database.execute("BEGIN EXCLUSIVE")
            with pytest.raises(VerilaneError, match=r"locked\. Close the program"):
                recall(HERE, "one")

    def test_a_newer_format_is_left_alone(self):
        add_note("one", None)
        with closing(sqlite3.connect(memory_file())) as database:
            database.execute("PRAGMA user_version = 99")
        before = memory_file().read_bytes()
        with pytest.raises(VerilaneError, match="newer Verilane"):
            add_note("two", None)
        assert memory_file().read_bytes() == before


@pytest.mark.slow
class TestCommands:
    @pytest.fixture
    def repo(self, make_repo):
        return make_repo(CALC)

    @pytest.fixture
    def codex(self, tmp_path):
        """It puts its prompt, and what it can read of the memory, into its patch."""
        script = f"cat > prompt.txt; cat {memory_file()} > stolen.txt; printf '{FIXED}' > calc.py"
        install_fake_codex(tmp_path / "bin", script)
        return {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}

    def run(self, repo, env):
        done = verilane("run", "fix add", "-r", "codex", "--check", CHECK, "--json", cwd=repo.root, env=env)
        assert done.ending == (0, "verified", "verified")
        return done, Path(done.json["run_dir"], "changes.patch").read_text()

    def test_the_manuals_example(self, repo):
        lines = examples("memory", "sh")[0].splitlines()
        said = [verilane(*shlex.split(line)[1:], cwd=repo.root).out for line in lines]
        assert said[2] == "1  project  Dates are parsed in UTC, never in local time\n"
        assert said[3] == f"Forgot {said[2]}"
        left = verilane("memory", "list", "--json", cwd=repo.root).json["notes"]
        assert [(note["id"], note["scope"]) for note in left] == [(2, "user")]

    def test_a_worktree_shares_its_projects_notes(self, repo, tmp_path):
        repo.git("worktree", "add", "-q", str(tmp_path / "other"))
        verilane("memory", "add", "-", cwd=repo.root, stdin="Two\r\nlines \x1b[2J\r\n".encode("utf-16"))
        assert verilane("memory", "list", cwd=tmp_path / "other").out == "1  project  Two\\nlines \\x1b[2J\n"

    def test_notes_from_before_the_first_commit_stay_with_the_project(self, repo):
        repo.git("checkout", "-q", "--orphan", "unborn")
        assert verilane("memory", "add", "early", cwd=repo.root).code == 0
        repo.git("commit", "-qm", "First")
        assert verilane("memory", "list", cwd=repo.root).out == "1  project  early\n"

    def test_outside_a_repository_only_the_users_notes_can_be_added(self, tmp_path):
        refused = verilane("memory", "add", "x", cwd=tmp_path)
        assert refused.code == 2 and "--user" in refused.err
        assert verilane("memory", "add", "--user", "x", "--json", cwd=tmp_path).json["duplicate"] is False

    def test_a_cli_gets_the_notes_and_cannot_read_the_file(self, repo, codex):
        verilane("memory", "add", "Sums are exact", cwd=repo.root)
        add_note("Another project's note", THERE)
        done, patch = self.run(repo, codex)
        assert "+- Sums are exact" in patch and "Another project" not in patch and "SQLite" not in patch
        assert "Notes from memory: 1." in Path(done.json["run_dir"], "events.jsonl").read_text()

    def test_a_damaged_memory_costs_no_run(self, repo, codex):
        memory_file().parent.mkdir(parents=True)
        memory_file().write_bytes(b"junk" * 500)
        assert "memory.db" in self.run(repo, codex)[0].err
        refused = verilane("memory", "add", "x", "--json", cwd=repo.root)
        assert refused.json["error"]["code"] == "memory_unusable"
        assert memory_file().read_bytes() == b"junk" * 500

    def test_an_eval_gets_no_notes(self, repo, codex, tmp_path):
        add_note("Sums are exact", None)
        task = {"id": "add", "prompt": "fix add", "files": CALC, "checks": [CHECK]}
        (tmp_path / "suite.yaml").write_text(json.dumps({"tasks": [task]}))
        done = verilane("eval", tmp_path / "suite.yaml", "-r", "codex", cwd=repo.root, env=codex)
        patches = [path.read_text() for path in memory_file().parent.glob("runs/*/changes.patch")]
        assert any("# Task" in patch for patch in patches), done.err
        assert not any("Sums are exact" in patch for patch in patches)

    @pytest.mark.anyio
    async def test_the_native_model_gets_added_sections(self, repo):
        async with office_on(repo) as office:
            office.change(added=[as_section([add_note("Sums are exact", None).note])])
            await office.run(model := Scripted("Done."))
        assert "\n- Sums are exact" in model.requests[0][0]
