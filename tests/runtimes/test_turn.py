"""What every runtime gets from the framework, shown with a shell script in the place of the CLI."""

import os

import anyio
import pytest

from support.fake_cli import COMPLETED, STARTED, install_fake_codex, install_raw_codex, printing
from support.repos import write
from support.turns import all_but_forbidden, copy_into_sandbox, take_turns
from verilane.contracts.agent import Outcome
from verilane.contracts.errors import UsageError
from verilane.contracts.matrix import Capabilities, Login, RetryLog
from verilane.contracts.verdicts import Failure
from verilane.host.backends import select_backend
from verilane.runtimes import conversation
from verilane.runtimes.registry import find_runtime
from verilane.runtimes.turn import Turn, locate, run_turn

pytestmark = pytest.mark.anyio

BEGIN, END = printing(*STARTED), printing(COMPLETED)
FAILED = {"type": "turn.failed", "error": {"message": "high demand"}}
GO = Turn("Go.", timeout=30)


def said(text):
    return {"type": "item.completed", "item": {"id": "i", "type": "agent_message", "text": text}}


def retry(text):
    return {"type": "error", "message": f"Reconnecting... ({text})"}


class Bench:
    def __init__(self, folder, repo):
        self.folder, self.repo = folder, repo
        self.bin, self.home, self.tree = folder / "bin", folder / "home", folder / "tree"
        self.home.mkdir()
        self.environ = {"PATH": f"{self.bin}{os.pathsep}{os.defpath}", "HOME": str(self.home)}
        self.runtime = find_runtime("codex")

    async def sandbox(self, backend=None):
        return copy_into_sandbox(
            backend or await select_backend("none"), self.repo.root, self.folder, self.environ
        )

    async def take(self, body=None, *turns, backend=None):
        if body is not None:
            install_raw_codex(self.bin, body)
        return (await take_turns(self.runtime, turns or [GO], await self.sandbox(backend), self.environ))[-1]


@pytest.fixture
def bench(tmp_path, make_repo):
    return Bench(tmp_path, make_repo({"a.txt": "a", ".codex/config.toml": "# the repository's"}))


@pytest.mark.contained
async def test_a_turn_in_the_sandbox(bench, backend):
    install_fake_codex(bench.bin, "cat > prompt; ls -A > seen; touch ~/.codex/session", say="Did it.")
    taken = await bench.take(backend=backend)
    outcome = taken.outcome
    assert (outcome.failure, outcome.message, outcome.version) == (None, "Did it.", "0.177.3")
    assert (outcome.usage.billing, outcome.usage.cost_usd, outcome.settings_changed) == (
        "subscription",
        None,
        [],
    )
    assert (bench.tree / "prompt").read_text() == "Go."
    assert ".codex" not in (bench.tree / "seen").read_text()
    assert (bench.tree / ".codex/config.toml").exists()
    assert (bench.home / ".codex/session").exists()


@pytest.mark.parametrize(
    ("body", "failure", "words"),
    [
        (BEGIN + END + "exit 1", None, ""),
        (printing("Welcome!", "[info] hello", "42") + BEGIN + END, None, ""),
        (BEGIN + printing({"type": "item.completed", "item": {"type": "new_kind"}}) + END, None, ""),
        (
            BEGIN + printing(retry("status 401"), retry("status 401"), said("Refreshed.")) + END,
            None,
            "Refreshed",
        ),
        (BEGIN + printing(said("Begun."), *[retry("status 429")] * 9) + END, None, "Begun"),
        (BEGIN + printing(said("Do not say GIVE_UP: yet")) + END, None, ""),
        (BEGIN + printing(said("GIVE_UP: no"), said("Found a way.")) + END, None, "Found"),
        (
            BEGIN + printing(said("Sorry.\nGIVE_UP: it cannot be done")) + END,
            Failure.GAVE_UP,
            "cannot be done",
        ),
        (BEGIN + printing(FAILED), Failure.PROVIDER_ERROR, "high demand"),
        (BEGIN + printing(*[retry("status 401")] * 3) + "sleep 600", Failure.AUTH, "codex login"),
        (BEGIN + printing(*[retry("status 429")] * 5) + "sleep 600", Failure.USAGE_LIMIT, "429"),
        ("echo 'Not logged in' >&2; exit 1", Failure.AUTH, "Not logged in"),
        ("echo 'Model \"x\" not found.' >&2; exit 1", Failure.PROVIDER_ERROR, '"x" not found'),
        ("printf 'a.json is not valid JSON\\nkey' >&2; exit 1", Failure.PROVIDER_ERROR, "valid JSON. Try"),
        ("exec /no/such/node", Failure.NOT_INSTALLED, "npm install"),
        ("echo 'unknown option --json' >&2; exit 2", Failure.PROTOCOL_DRIFT, "unknown option --json"),
        (BEGIN, Failure.PROTOCOL_DRIFT, "code 0 before the event that ends a turn"),
        (END, Failure.PROTOCOL_DRIFT, "never began"),
        (BEGIN + END + printing(FAILED), Failure.PROTOCOL_DRIFT, "`turn.failed` after"),
        (BEGIN + printing('{"type": "turn.sta') + END, Failure.PROTOCOL_DRIFT, "broken JSON"),
        (
            BEGIN + printing({"type": "turn.paused"}) + END,
            Failure.PROTOCOL_DRIFT,
            "0.177.3 sent the undeclared",
        ),
        (BEGIN + printing({"type": ["x"]}) + END, Failure.PROTOCOL_DRIFT, "no `type`"),
        (BEGIN + printing(said(7)) + END, Failure.PROTOCOL_DRIFT, "$.item.text"),
    ],
    ids=range(23),
)
async def test_endings(bench, body, failure, words):
    outcome = (await bench.take(body)).outcome
    assert outcome.failure is failure, outcome.message
    assert words in outcome.message


async def test_an_event_can_be_declared_harmless_unless_it_is_declared(bench):
    body = BEGIN + printing({"type": "turn.paused"}, FAILED)
    outcome = (await bench.take(body, Turn("Go.", harmless_events=["turn.*"]))).outcome
    assert outcome.failure is Failure.PROVIDER_ERROR


@pytest.mark.parametrize(
    ("beat", "turn", "words"),
    [
        (retry("status 500"), Turn("Go.", idle_timeout=0.4), "no progress"),
        ("a banner", Turn("Go.", idle_timeout=0.4), "no progress"),
        (said("Working."), Turn("Go.", timeout=0.4), "--timeout"),
    ],
)
async def test_deadlines(bench, beat, turn, words):
    outcome = (await bench.take(f"{BEGIN}while sleep 0.05; do\n{printing(beat)}done", turn)).outcome
    assert outcome.failure is Failure.TIMEOUT
    assert words in outcome.message


@pytest.mark.slow
async def test_a_running_tool_is_not_idleness(bench):
    install_fake_codex(bench.bin, "sleep 600")
    outcome = (await bench.take(None, Turn("Go.", timeout=1.5, idle_timeout=1))).outcome
    assert "--timeout" in outcome.message


async def test_the_handshake_has_its_own_deadline(bench):
    bench.runtime = bench.runtime.model_copy(update={"handshake_seconds": 0.2})
    assert "did not start" in (await bench.take("sleep 600")).outcome.message


async def test_a_cli_that_lingers_is_killed_and_its_result_kept(bench, monkeypatch):
    monkeypatch.setattr(conversation, "_GRACE_SECONDS", 0.1)
    assert (await bench.take(BEGIN + END + "sleep 600")).outcome.failure is None


async def test_a_long_prompt_and_a_full_pipe_do_not_block_each_other(bench):
    prompt = "-" + "\u00e9" * 1_000_000
    chatter = "head -c 1000000 /dev/zero | tr '\\0' x; echo\n"
    outcome = (await bench.take(f"{chatter}cat > prompt\n{BEGIN}{END}", Turn(prompt, timeout=30))).outcome
    assert outcome.failure is None
    assert (bench.tree / "prompt").read_text() == prompt


async def test_cancelling_stops_the_cli_and_brings_hidden_settings_back(bench):
    os.mkfifo(pipe := bench.folder / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    install_raw_codex(bench.bin, f"exec 9> {pipe}\nsleep 600 &\n{BEGIN}wait")
    sandbox = await bench.sandbox()
    with anyio.CancelScope() as scope:

        def emit(event):
            if event.type == "agent.started":
                scope.cancel()

        await run_turn(bench.runtime, GO, sandbox, emit=emit, log_dir=bench.folder, environ=bench.environ)
    assert scope.cancelled_caught
    assert os.read(reader, 1) == b"", "a process still holds the pipe"
    os.close(reader)
    assert (bench.tree / ".codex/config.toml").exists()


async def test_keys_pass_only_on_request_and_are_never_logged(bench):
    bench.environ |= {"CODEX_API_KEY": "sk-made-up-for-a-test", "OPENAI_BASE_URL": "http://127.0.0.1:1"}
    body = f'env > env; echo "key $CODEX_API_KEY"; echo "key $CODEX_API_KEY" >&2\n{BEGIN}{END}'
    taken = await bench.take(body, Turn("Go.", pass_env=["CODEX_API_KEY"]))
    assert "sk-made-up" in (bench.tree / "env").read_text()
    assert taken.outcome.usage.billing == "api_key"
    for text in (str(taken.events), *(log.read_text() for log in (bench.folder / "logs").iterdir())):
        assert "key [CODEX_API_KEY]" in text
        assert "sk-made-up" not in text


async def test_what_a_cli_reads_as_it_starts_is_back_for_its_work(bench):
    bench.runtime = bench.runtime.model_copy(update={"startup_settings": ["a.txt"]})
    body = f"ls > early\n{BEGIN}until [ -e a.txt ]; do sleep 0.01; done\n{END}"
    assert (await bench.take(body)).outcome.failure is None
    assert "a.txt" not in (bench.tree / "early").read_text()


async def test_a_retry_that_is_only_logged_ends_a_hopeless_turn(bench):
    bench.runtime = bench.runtime.model_copy(update={"retry_log": RetryLog(pattern="failed: (.*)")})
    outcome = (
        await bench.take(f"{BEGIN}while sleep 0.05; do echo 'failed: quota exceeded' >&2; done")
    ).outcome
    assert outcome.failure is Failure.USAGE_LIMIT


async def test_settings_that_choose_the_login_outrank_a_passed_key(bench):
    login = Login(settings_say={"auth.kind": {"account": "subscription"}})
    bench.runtime = bench.runtime.model_copy(update={"login": login})
    write(bench.home, {".codex/config.toml": 'auth.kind = "account"'})
    bench.environ["CODEX_API_KEY"] = "made-up"
    taken = await bench.take(BEGIN + END, Turn("Go.", pass_env=["CODEX_API_KEY"]))
    assert taken.outcome.usage.billing == "subscription"


async def test_a_withheld_key_is_named_after_a_refused_login(bench):
    bench.environ |= {"CODEX_API_KEY": "sk-made-up-for-a-test", "OPENAI_BASE_URL": "http://127.0.0.1:1"}
    outcome = (await bench.take("env > env; echo Unauthorized >&2; exit 1")).outcome
    assert "--pass-env CODEX_API_KEY" in outcome.message
    assert "sk-made-up" not in (bench.tree / "env").read_text()
    assert "OPENAI_BASE_URL" in (bench.tree / "env").read_text()


async def test_the_stored_login_says_nothing_about_another_provider(bench):
    (bench.home / ".codex").mkdir()
    (bench.home / ".codex/config.toml").write_text('model_provider = "local"')
    assert (await bench.take(BEGIN + END)).outcome.usage.billing == "unknown"


async def test_a_follow_up_must_continue_its_conversation(bench):
    outcome = (await bench.take(BEGIN + END, Turn("More.", resume=Outcome(conversation_id="other")))).outcome
    assert outcome.failure is Failure.PROTOCOL_DRIFT


async def test_an_untested_version_is_a_notice_and_is_asked_once(bench):
    install_raw_codex(bench.bin, BEGIN + END, version="9.9.9$(echo >> asked)")
    taken = await bench.take(None, GO, GO)
    assert (taken.outcome.failure, taken.outcome.version) == (None, "9.9.9")
    assert any("9.9.9 is untested" in event.text for event in taken.of("agent.notice"))
    assert (bench.tree / "asked").read_text() == "\n"


async def test_a_missing_cli_and_a_missing_capability(bench, monkeypatch):
    install_raw_codex(bench.repo.root, "")
    monkeypatch.chdir(bench.repo.root)
    assert locate(bench.runtime, {"PATH": f".{os.pathsep}{os.pathsep}"}) is None
    bench.environ["PATH"] = str(bench.bin)
    sandbox = await bench.sandbox()
    (taken,) = await take_turns(bench.runtime, [GO], sandbox, bench.environ)
    assert taken.outcome.failure is Failure.NOT_INSTALLED
    unable = bench.runtime.model_copy(update={"capabilities": Capabilities(model_choice="no")})
    with pytest.raises(UsageError, match="model choice"):
        await take_turns(unable, [Turn("Go.", model="m")], sandbox, bench.environ)
    with pytest.raises(UsageError, match="approvals"):
        await take_turns(find_runtime("pi"), [Turn("Go.", approve=all_but_forbidden)], sandbox, bench.environ)
