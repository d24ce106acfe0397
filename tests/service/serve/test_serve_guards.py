"""What a real server turns away, at its start and at its door."""

import json
import shutil
import signal
import ssl
import stat
import subprocess
from pathlib import Path

import anyio
import httpx
import pytest

from support.addons import hook, own, skill
from support.command import CALC, CHECK, FIXED, verilane
from support.fake_cli import install_fake_codex
from support.needs import missing
from support.served import PATIENCE, refusal, serving
from support.servers import configure
from verilane.contracts.config import UserConfig
from verilane.service import listening
from verilane.service.listening import Listener, listen

pytestmark = pytest.mark.slow

JSON = {"Content-Type": "application/json"}


def test_every_path_needs_the_token(shared):
    file = shared.state / "served/default/token"
    assert (stat.S_IMODE(file.stat().st_mode), file.read_text().strip()) == (0o600, shared.token)
    wrong = [None, "Bearer", f"Basic {shared.token}", f"Bearer {shared.token[:-1]}", b"Bearer \xe9"]
    with httpx.Client(base_url=shared.url, trust_env=False) as stranger:
        for path in ("/v1/runs", "/v1/openapi.json", "/v1/approvals", "/", f"/v1/runs?token={shared.token}"):
            for value in wrong:
                answer = stranger.get(path, headers={"Authorization": value} if value else {})
                assert (*refusal(answer), answer.headers["www-authenticate"]) == (
                    401,
                    "unauthorized",
                    "Bearer",
                )


def test_host_and_origin(shared):
    def ask(**headers):
        answer = shared.http.get("/v1/server", headers=headers)
        return answer.json().get("error", {}).get("code")

    assert shared.url.startswith("http://127.0.0.1:")
    assert {ask(Host=name) for name in ("localhost:9", "[::1]", "Verilane.test:443")} == {None}
    others = ("other.test", "127.0.0.1.other.test", "localhost@other.test", "")
    assert {ask(Host=name) for name in others} == {"host_refused"}
    assert ask(Origin=shared.url) is None
    assert {ask(Origin=name) for name in ("null", "http://other.test", "http://127.0.0.1:1")} == {
        "origin_refused"
    }


def test_bodies_are_bounded_and_named_when_bad(shared):
    def post(content, headers=JSON):
        return shared.http.post("/v1/runs", content=content, headers=headers)

    for content in (b" " * 1_000_001, iter([b" " * 100_000] * 11)):
        assert refusal(post(content)) == (413, "body_too_large")
    assert refusal(post(b"{}", {"Content-Type": "text/plain"})) == (415, "not_json")
    surrogate = b'{"kind": "run", "repository": "\\ud800", "task": "x", "\\ud800": 1}'
    for content in (b"", b"{", b"[]", b"{}", b"\xff", b"[" * 100_000, surrogate):
        assert refusal(post(content)) == (422, "bad_request"), content[:20]
    text = json.dumps({"kind": "gate", "repository": "elsewhere", "patch": "x"})
    for encoding in ("utf-8-sig", "utf-16"):
        assert refusal(post(text.encode(encoding))) == (404, "unknown_repository")
    assert shared.http.delete("/v1/runs").headers["allow"] == "GET, POST"
    assert refusal(shared.http.get("/v1/runs/nothing")) == (404, "unknown_run")


def test_a_bad_order_is_refused_before_it_is_queued(shared):
    before, fix, first = shared.http.get("/v1/runs").json(), shared.fix, shared.runtimes[0]
    for kind, body, expected in [
        ("gate", {}, (400, "bad_usage")),
        ("gate", {"patch": fix, "commits": "main..main"}, (400, "bad_usage")),
        ("gate", {"commits": "main"}, (400, "bad_usage")),
        ("gate", {"patch": "Some words.\n"}, (400, "unreadable_patch")),
        ("gate", {"patch_base64": "é"}, (400, "unreadable_patch")),
        ("gate", {"patch": fix, "base": "--help"}, (400, "unknown_ref")),
        ("gate", {"commits": "main..a\0b"}, (400, "unknown_ref")),
        ("gate", {"patch": fix, "settings": {"deny": [" "]}}, (400, "bad_usage")),
        ("gate", {"patch": fix, "settings": {"checks": ["true"]}}, (403, "setting_refused")),
        ("gate", {"patch": fix, "repository": str(shared.repo.root)}, (404, "unknown_repository")),
        ("gate", {"patch": fix, "repository": "project/.."}, (404, "unknown_repository")),
        ("gate", {"patch": fix, "settings": {"deny": ["!notes.txt"]}}, (403, "setting_refused")),
        ("run", {"task": " "}, (400, "empty_task")),
        ("run", {"task": "x", "runtime": "codex"}, (403, "runtime_refused")),
        ("run", {"task": "x", "runtime": f"{first},codex"}, (403, "runtime_refused")),
        ("run", {"task": "x", "runtime": first.replace("asks", "other")}, (403, "runtime_refused")),
        ("run", {"task": "x", "settings": {"repair": 1}}, (403, "setting_refused")),
        ("run", {"task": "x", "settings": {"max_steps": 101}}, (403, "setting_refused")),
        ("gate", {"patch": fix, "settings": {"timeout": 10}}, (403, "setting_refused")),
        ("compare", {"task": "x", "runtimes": [first]}, (400, "bad_usage")),
        ("compare", {"task": "x", "runtimes": [first, "codex"]}, (403, "runtime_refused")),
    ]:
        assert refusal(shared.post(kind, **body)) == expected, body
    assert shared.http.get("/v1/runs").json() == before


def test_a_request_sets_only_what_is_listed(shared):
    listed = {"checks", "deny", "forbid", "timeout", "repair"}
    listed |= {"max_seconds", "max_cost", "max_steps", "max_tokens"}
    for name in {*UserConfig.model_fields, "accept", "model"} - listed:
        answer = shared.post("run", task="x", settings={name: "none"})
        message = f"`settings.{name}` cannot be set by a request."
        assert (answer.status_code, answer.json()["error"]["message"]) == (422, message)

    wishes = {"deny": ["*.md"]}
    status = shared.ended(shared.create("gate", patch=shared.fix, settings=wishes))
    used = json.loads(Path(status["result"]["run_dir"], "request.json").read_text())["settings"]
    assert (used["deny"], used["sandbox"]) == (["notes.txt", "*.md"], "auto")


def test_a_request_cannot_choose_a_base_with_settings_of_its_own(shared):
    repo = shared.repo
    repo.git("checkout", "-qb", "fetched")
    repo.commit({"verilane.yaml": "carry: ['*.local']\n"})
    repo.git("checkout", "-q", "main")
    assert refusal(shared.post("gate", patch=shared.fix, base="fetched")) == (403, "base_refused")
    assert refusal(shared.post("gate", commits="fetched..fetched")) == (403, "base_refused")
    repo.git("branch", "-q", "--set-upstream-to", "fetched")
    try:
        shared.ended(shared.create("gate", patch=shared.fix, base="fetched"))
    finally:
        repo.git("branch", "--unset-upstream")


def test_an_old_base_does_not_bring_back_laxer_settings(repo, fix, tmp_path):
    def tighten(settings):
        repo.commit({"verilane.yaml": settings})
        return repo.git("rev-parse", "HEAD").strip()

    lax, strict = tighten("checks: ['true']\n"), f"checks: [{CHECK}]\n"
    sound = tighten(strict)
    repo.git("branch", "old", lax)
    repo.git("checkout", "-qb", "fix")
    repo.commit({"calc.py": FIXED})
    repo.git("checkout", "-q", "main")
    tighten(f"{strict}deny: [calc.py]\n")
    with serving(tmp_path, "--repo", repo.root) as server:
        for body, cause in [
            ({"patch": fix, "base": lax}, "checks"),
            ({"commits": "main..old"}, "checks"),
            ({"patch": fix, "base": sound}, "(deny)"),
            ({"commits": f"{sound}..fix"}, "(deny)"),
        ]:
            answer = server.post("gate", **body)
            assert (refusal(answer), cause in answer.text) == ((403, "base_refused"), True), body
        behind = server.ended(server.create("gate", commits="main..fix"))
        assert behind["result"]["terminal_reason"] == "path_denied"
        tighten(f"# A remark.\n{strict}")
        assert server.ended(server.create("gate", patch=fix, base=sound))["verdict"] == "verified"


def test_a_personal_servers_client_adds_checks_and_replaces_none(start, repo, fix, tmp_path):
    easy = {"patch": fix, "settings": {"checks": ["true"], "timeout": 900}}
    with start("--personal") as server:
        bundle = server.ended(server.create("gate", **easy))["result"]["run_dir"]
        used = json.loads(Path(bundle, "request.json").read_text())["settings"]
        assert ([each["command"] for each in used["checks"]], used["timeout"]) == ([CHECK, "true"], 900)
        repo.commit({"verilane.yaml": "timeout: 600\n"})
        assert "`timeout` may be 600 at most" in server.post("gate", **easy).text
        repo.git("reset", "-q", "--hard", "HEAD~1")
    with serving(tmp_path, "--repo", repo.root, "--personal") as server:
        server.ended(server.create("gate", **easy))
        for files in ({"Makefile": f"test:\n\t{CHECK}\n"}, {"verilane.yaml": f"checks: [{CHECK}]\n"}):
            repo.commit(files)
            for base in ("HEAD", "HEAD~1"):
                assert refusal(server.post("gate", **easy, base=base)) == (403, "setting_refused")


def test_the_queue_is_bounded(start, fix):
    with start("--jobs", 1, "--max-queue", 1) as server:
        server.held()
        waiting = server.create("gate", key="k", patch=fix)
        assert (server.status(waiting)["state"], server.status(waiting)["bundles"]) == ("queued", [])
        full = server.post("gate", patch=fix)
        assert (refusal(full), full.headers["retry-after"]) == ((429, "queue_full"), "5")
        assert server.post("gate", key="k", patch=fix).status_code == 200
        assert server.http.post(f"/v1/runs/{waiting}/cancel").json()["state"] == "cancelled"
        server.create("gate", patch=fix)
        assert refusal(server.http.post(f"/v1/runs/{waiting}/resume")) == (429, "queue_full")


def test_tls_and_a_token_of_the_operators_own(start, tmp_path):
    cert, key, token = (tmp_path / name for name in ("cert.pem", "key.pem", "token"))
    program = shutil.which("openssl") or missing("openssl is not installed")
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -addext"
    words = [*words.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([program, *words], check=True, capture_output=True)
    token.write_bytes(b"\xef\xbb\xbfthe-token-in-the-file\r\n")
    env, trust = {"VERILANE_TOKEN": "the-token-in-the-variable"}, ssl.create_default_context(cafile=cert)
    with start("--tls-cert", cert, "--tls-key", key, "--token-file", token, env=env, verify=trust) as server:
        assert (server.url[:6], server.token) == ("https:", "the-token-in-the-file")
        assert server.http.get("/v1/server").json()["repositories"] == ["project"]
    with start(env=env) as server:
        assert (server.token, server.http.get("/v1/server").status_code) == (env["VERILANE_TOKEN"], 200)


@pytest.mark.anyio
async def test_a_connection_that_sends_no_request_is_closed_and_a_slow_answer_is_not(monkeypatch):
    monkeypatch.setattr(listening, "_IDLE_SECONDS", 0.5)
    listener, asked, swept = listen("127.0.0.1", 0), anyio.Event(), anyio.Event()

    async def app(scope, receive, send):
        asked.set()
        await swept.wait()
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    async def until_closed(stream):
        async with stream:
            return b"".join([chunk async for chunk in stream])

    with listener.socket, anyio.fail_after(PATIENCE):
        slow, silent, halting = [await anyio.connect_tcp(*listener.socket.getsockname()) for _ in range(3)]
        await slow.send(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await halting.send(b"GET / HTTP/1.1\r\n")
        async with anyio.create_task_group() as group:
            group.start_soon(listening.serve, app, listener)
            await asked.wait()
            assert [await until_closed(silent), await until_closed(halting)] == [b"", b""]
            swept.set()
            assert (await slow.receive()).startswith(b"HTTP/1.1 204")
            await slow.send(b"GET /")
            assert await until_closed(slow) == b""
            signal.raise_signal(signal.SIGTERM)


def test_an_address_beyond_loopback_is_warned_of(monkeypatch):
    """No test listens there, so the listener is told that it does."""
    with (listener := listen("127.0.0.1", 0)).socket:
        assert listener.warning is None
        monkeypatch.setattr(Listener, "loopback", False)
        assert "in the clear" in listener.warning
        assert Listener(listener.socket, listener.host, Path("cert.pem")).warning is None


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        (["--repo", "."], {}, "not in a git repository"),
        ([], {"VERILANE_TOKEN": "short"}, "16 to 1,000"),
        (["--token-file", "project/notes.txt"], {}, "where runs could read it"),
        (["--tls-cert", "absent.pem"], {}, "No PEM certificate"),
        (["--personal", "--allow-host", "team.test"], {}, "for you alone"),
    ],
)
def test_a_bad_start_names_its_cause(repo, tmp_path, flags, env, words):
    done = verilane("serve", "--port", 0, "--repo", repo.root, *flags, cwd=tmp_path, env=env)
    assert (done.code, words in done.err) == (2, True), done.err


@pytest.fixture
def codex(tmp_path):
    """A stand-in whose login is whatever `auth.json` says."""
    program, home = install_fake_codex(tmp_path / "bin", f"printf '{FIXED}' > calc.py"), tmp_path / "codex"
    login = 'cat "$CODEX_HOME/auth.json" >&2 2>/dev/null || echo Not logged in'
    program.write_text(program.read_text().replace('echo "Logged in using ChatGPT" >&2', f"({login})"))
    home.mkdir()
    path = f"{program.parent}:/usr/bin:/bin"
    return home / "auth.json", {
        "PATH": path,
        "CODEX_HOME": str(home),
        "CODEX_API_KEY": "dummy-key-0123456789",
    }


@pytest.mark.parametrize(
    ("login", "flags", "words"),
    [
        ("Logged in using ChatGPT", [], "personal subscription"),
        ("Logged in using ChatGPT", ["--pass-env", "CODEX_API_KEY"], "personal subscription"),
        ("Logged in somehow", ["--pass-env", "CODEX_API_KEY"], "who pays for that is unknown"),
        (None, [], "--pass-env CODEX_API_KEY"),
    ],
)
def test_a_login_is_not_offered_to_others(repo, tmp_path, codex, login, flags, words):
    auth, env = codex
    if login:
        auth.write_text(login)
    done = verilane("serve", "--port", 0, "--repo", repo.root, "-r", "codex", *flags, cwd=tmp_path, env=env)
    assert (done.code, words in done.err, "--personal" in done.err) == (2, True, True), done.err


def test_a_login_made_later_is_not_used_unless_the_server_is_personal(repo, tmp_path, codex):
    auth, env = codex
    flags = ["--repo", repo.root, "--check", CHECK, "-r", "codex"]
    with serving(tmp_path, *flags, "--pass-env", "CODEX_API_KEY", env=env) as server:
        paid = server.ended(server.create("run", task="Fix it."))["result"]
        assert (paid["verdict"], paid["usage"]["billing"]) == ("verified", "api_key")
        auth.write_text("Logged in using ChatGPT")
        refused = server.ended(server.create("run", task="Fix it."))["result"]
        assert (refused["terminal_reason"], refused["changed_files"]) == ("auth", [])
    with serving(tmp_path, *flags, "--personal", env=env) as server:
        assert server.ended(server.create("run", task="Fix it."))["verdict"] == "verified"


@pytest.mark.parametrize("personal", [False, True])
def test_the_operators_own_things_are_for_a_personal_server(start, repo, personal):
    own({"skills/diary/SKILL.md": skill("diary")})
    configure({"mcp_servers": {"calendar": {"command": ["false"]}}})
    repo.commit({**CALC, **hook(".verilane/hooks/watch", "exit 0")})
    digest = verilane("trust", "--json", cwd=repo.root).json["digest"]
    for command in (["trust", "grant", digest], ["memory", "add", "Fix add with care."]):
        assert verilane(*command, cwd=repo.root).code == 0
    with start(*["--personal"] * personal) as server:
        events = server.follow(server.create("run", task="Fix add."))
        said = " ".join(each["text"] for each in events if each["type"] == "agent.notice")
    assert [words in said for words in ("Skills: diary", "Notes from memory", "calendar")] == [personal] * 3
    assert "Hooks: watch" in said
