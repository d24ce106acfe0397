"""Installing a plugin from git's own HTTP backend, on a loopback server."""

import base64
import os
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.addons import hook, skill
from support.command import verilane
from support.repos import write
from verilane.contracts.errors import UsageError
from verilane.host.places import config_dir
from verilane.host.variables import PROXIES
from verilane.policy.addons import installing
from verilane.policy.addons.installing import install_plugin
from verilane.policy.addons.plugins import list_plugins

pytestmark = pytest.mark.slow
LOGIN = "me:pass-word-1"


class Handler(BaseHTTPRequestHandler):
    """The path's first part says how the server behaves."""

    def do_GET(self):
        _, manner, rest = self.path.split("/", 2)
        if manner == "hung":
            self.server.over.wait()
            return
        given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if manner == "private" and given != LOGIN:
            self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        path, _, query = rest.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": f"/{path}",
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        out = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, body = out.partition(b"\r\n\r\n")
        head = head[8:] if head.startswith(b"Status: ") else b"200 OK\r\n" + head
        self.wfile.write(b"HTTP/1.0 %b\r\nContent-Length: %d\r\n\r\n%b" % (head, len(body), body))

    def do_POST(self):
        self.do_GET()


@pytest.fixture
def repo(make_repo, monkeypatch):
    for name in PROXIES:
        monkeypatch.delenv(name, raising=False)
    return make_repo({"skills/style/SKILL.md": skill("style"), **hook("hooks/guard", "exit 2")}, "rules")


@contextmanager
def serving(repo, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.over = repo.root.parent, threading.Event()
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.over.set()
            server.shutdown()


def test_a_plugin_arrives_and_its_login_is_kept_nowhere(repo, tmp_path):
    with serving(repo) as host:
        done = verilane("plugin", "install", f"http://{LOGIN}@{host}/private/rules", cwd=tmp_path)
    (plugin,) = list_plugins()
    assert (plugin.source, plugin.commit) == (f"http://{host}/private/rules", repo.git("rev-parse", "HEAD"))
    assert [(each.name, each.state) for each in plugin.items] == [("style", "active"), ("guard", "untrusted")]
    kept = [path.read_text() for path in config_dir().rglob("*") if path.is_file()]
    assert "pass-word" not in "".join([done.out, done.err, *kept])


def test_the_users_credential_helper_is_asked(repo, tmp_path, monkeypatch):
    helper = '"!f() { echo username=me; echo password=pass-word-1; }; f"'
    write(tmp_path, {"gitconfig": f"[credential]\nhelper = {helper}\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    with serving(repo) as host:
        assert install_plugin(f"http://{host}/private/rules").name == "rules"


@pytest.mark.real
def test_https_needs_a_certificate_that_git_trusts(repo, tmp_path, monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with serving(repo, tls) as host:
        with pytest.raises(UsageError, match="certificate"):
            install_plugin(f"https://{host}/open/rules")
        monkeypatch.setenv("GIT_SSL_CAINFO", str(tmp_path / "cert"))
        assert install_plugin(f"https://{host}/open/rules").name == "rules"


@pytest.mark.parametrize(
    ("url", "limit", "cause"),
    [
        ("http://{}/open/nothing", None, "repository .* not found"),
        ("http://{}/private/rules", None, "the server wants a login"),
        ("http://me@{}/private/rules", None, "the server wants a login"),
        ("http://me:pass-word-2@{}/private/rules", None, "the server wants a login"),
        ("http://{}/hung/rules", "QUIET_SECONDS", "the server sent nothing for 1 s"),
        ("http://{}/hung/rules", "FETCH_SECONDS", "it did not arrive within 1 s"),
        ("git://{}/open/rules", None, "Use an https or ssh URL"),
    ],
)
def test_a_failure_is_named_and_installs_nothing(repo, monkeypatch, url, limit, cause):
    if limit:
        monkeypatch.setattr(installing, limit, 1)
    with serving(repo) as host, pytest.raises(UsageError, match=f"Cannot fetch .*{host}.*{cause}") as failure:
        install_plugin(url.format(host))
    assert "pass-word" not in failure.value.message
    assert list_plugins() == []


@pytest.mark.parametrize("host", ["git.invalid", "localhost.invalid", "localhost@git.invalid"])
def test_plain_http_is_only_for_this_machine(host):
    with pytest.raises(UsageError, match="Use an https or ssh URL"):
        installing._protocols(f"http://{host}/rules")
