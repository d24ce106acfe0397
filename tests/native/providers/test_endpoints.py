"""Names, aliases, URLs, keys and proxies."""

import asyncio
import shutil
import ssl
import subprocess

import pytest

from support.model_calls import MODELS, calling, configure
from support.model_server import KEY, ModelServer, Reply
from support.needs import missing
from verilane.contracts.errors import UsageError
from verilane.contracts.verdicts import Failure
from verilane.native.providers import model_secrets, resolve_model
from verilane.native.providers.endpoints import locate
from verilane.native.providers.transport import proxy_for
from verilane.native.providers.vendors import find_vendor
from verilane.policy.secrets import Secrets

pytestmark = pytest.mark.anyio


def test_names_and_aliases_resolve_once_and_for_all():
    configure(models={"default": "@cheap", "cheap": "Google/flash", "@big": "openrouter/a/b:free"})
    expected = {None: "gemini/flash", "@big": "openrouter/a/b:free", "cloudflare/@cf/a": "workers-ai/@cf/a"}
    for spec, name in expected.items():
        assert resolve_model(spec, {}) == resolve_model(name, {}) == name


@pytest.mark.parametrize(
    ("spec", "settings", "told"),
    [
        (None, {}, "needs a model"),
        ("gpt-5", {}, "the providers are: openai, "),
        ("antropic/x", {}, "Did you mean `anthropic`?"),
        ("openai/", {}, "openai/MODEL"),
        ("openai/a\nb", {}, "openai/MODEL"),
        ("scripted", {}, "scripted/FILE"),
        ("@dear", {"models": {"cheap": "openai/x"}}, "The aliases are: @cheap."),
        ("@a", {"models": {"a": "@b", "b": "@a"}}, "@a -> @b -> @a"),
        ("mine/x", {"providers": {"mine": {"wire": "chat"}}}, "needs a `url`"),
        ("a/b", {"providers": {"a/b": {"url": "https://a.test"}}}, "Rename the provider"),
        ("openai/x", {"providers": {"openai": {"key_env": "sk-pasted-by-mistake"}}}, "key_env"),
    ],
)
def test_a_bad_name_is_told_with_the_choices(spec, settings, told):
    configure(**settings)
    with pytest.raises(UsageError) as caught:
        resolve_model(spec, {})
    assert told in caught.value.message and "sk-pasted" not in caught.value.message


@pytest.mark.parametrize(
    "url",
    [
        "http://models.test/v1",
        "http://127.0.0.1.models.test/v1",
        "http://localhost.models.test",
        "http://127.0.0.1\\@models.test",
        "https://user:hunter2@models.test",
        "https://models.test/v1?key=hunter2",
        "https://models.test:99999",
        "https://[::1",
        "https://models..test",
        "ftp://127.0.0.1",
        "hunter2",
    ],
)
def test_a_url_that_is_unsafe_or_none_is_refused_and_not_repeated(url):
    with pytest.raises(UsageError) as caught:
        resolve_model("openai/x", {"OPENAI_BASE_URL": url})
    assert "OPENAI_BASE_URL" in caught.value.message and "hunter2" not in caught.value.message


@pytest.mark.parametrize(
    ("provider", "environ", "url", "wire"),
    [
        ("openai", {"OPENAI_BASE_URL": " "}, "https://api.openai.com/v1", "responses"),
        ("openai", {"OPENAI_BASE_URL": "https://api.openai.com/"}, "https://api.openai.com/v1", "responses"),
        ("openai", {"OPENAI_BASE_URL": "http://[::1]:9/v1/chat/completions"}, "http://[::1]:9/v1", "chat"),
        ("openai-responses", {"OPENAI_BASE_URL": "https://a.test/v1/"}, "https://a.test/v1", "responses"),
        ("ollama", {"OLLAMA_HOST": "0.0.0.0"}, "http://127.0.0.1:11434/v1", "chat"),
        ("ollama", {"OLLAMA_HOST": ":9"}, "http://127.0.0.1:9/v1", "chat"),
        (
            "workers-ai",
            {"CLOUDFLARE_ACCOUNT_ID": "a/b"},
            "https://api.cloudflare.com/client/v4/accounts/a%2Fb/ai",
            "workers-ai",
        ),
    ],
)
def test_the_url_decides_the_wire_unless_one_is_chosen(provider, environ, url, wire):
    endpoint = locate(find_vendor(provider), environ)
    assert (endpoint.url, endpoint.wire) == (url, wire)


@pytest.mark.parametrize(
    ("wire", "variable", "ending"),
    [
        ("chat", "OPENAI_BASE_URL", ""),
        ("responses", "OPENAI_BASE_URL", "/"),
        ("anthropic", "ANTHROPIC_BASE_URL", "/v1/"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", "/v1beta"),
    ],
)
async def test_a_base_url_works_with_or_without_its_version(server, wire, variable, ending):
    server.replies.append(Reply("Found."))
    async with calling(wire, {**server.environ, variable: server.url + ending}) as caller:
        assert (await caller.ask()).message.text == "Found."
    assert not caller.waits


async def test_calls_that_miss_the_version_at_once_all_find_it(server):
    server.replies += [Reply("Found.")] * 3
    configure(providers={"mine": {"url": server.url, "key_env": "MINE"}})
    async with calling("mine/m", {"MINE": KEY}) as caller:
        turns = await asyncio.gather(*(caller.ask() for _ in range(3)))
    assert [turn.message.text for turn in turns] == ["Found."] * 3 and not caller.waits


async def test_a_row_of_the_user_s_own(server):
    row = {"url": server.url, "wire": "anthropic", "key_env": "CORP", "context_tokens": 9000}
    configure(providers={"corp": {**row, "max_output_tokens": 77, "prices": "anthropic"}})
    server.replies.append(Reply("Done."))
    environ = {"CORP": f" {KEY}\n"}
    async with calling("corp/claude-haiku-4-5", environ) as caller:
        assert (await caller.ask()).usage.cost_estimated and caller.model.context_tokens == 9000
    assert server.bodies[0]["max_tokens"] == 77
    assert KEY not in Secrets(model_secrets(["corp/x"], environ).items()).redact(f"log {KEY}")


def test_the_placeholder_of_a_local_server_is_no_secret():
    assert model_secrets(["openai/x"], {"OPENAI_API_KEY": "sk-no-key-required"}) == {}
    assert model_secrets(["openai/x"], {"OPENAI_API_KEY": "sk-no-key-required-81f3"})


async def test_another_provider_s_key_is_not_lent_to_a_server_that_needs_none(server):
    configure(providers={"mine": {"url": f"{server.url}/v1"}})
    server.replies.append(Reply("Done."))
    server.needs_key = False
    async with calling("mine/x", server.environ) as caller:
        assert (await caller.ask()).usage.billing == "unknown"
    assert KEY not in repr(server.seen)


@pytest.mark.parametrize("key", ["", "two\nlines", "caf\u00e9-key", "sk-ant-oat01-of-a-subscription"])
async def test_without_a_usable_key_nothing_is_sent(server, key):
    environ = {name: key if value == KEY else value for name, value in server.environ.items()}
    assert model_secrets([*MODELS.values(), "scripted/x"], environ) == {}
    for name in MODELS.values():
        async with calling(resolve_model(name, environ), environ) as caller:
            failure = await caller.fail()
        assert failure.failure is Failure.AUTH and "_API_" in failure.message
        assert not key or key not in failure.message
    assert server.seen == []


async def test_a_proxy_is_used_but_never_for_loopback(server):
    with ModelServer() as proxy:
        address = proxy.url.replace("//", "//me:hunter2@")
        environ = server.environ | dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"), address)
        server.replies.append(Reply("Direct."))
        async with calling("chat", environ) as caller:
            await caller.ask()
        assert proxy.seen == []
        async with calling("chat", environ | {"OPENAI_BASE_URL": "https://models.invalid/v1"}) as caller:
            failure = await caller.fail()
    assert [each.path for each in proxy.seen] == ["models.invalid:443"] and KEY not in repr(proxy.seen)
    assert "proxy refused" in failure.message and "hunter2" not in failure.message


@pytest.mark.parametrize(
    ("host", "skipped", "direct"),
    [
        ("a.b.test", "x.test, .b.test", True),
        ("a.b.test", "*", True),
        ("a.b.test", "B.test:443", True),
        ("ab.test", "b.test", False),
        ("192.0.2.7", "192.0.2.0/24", True),
        ("192.0.2.7", "192.0.3.0/24", False),
    ],
)
def test_no_proxy(host, skipped, direct):
    found = proxy_for(f"https://{host}/v1", {"https_proxy": "proxy.test:3128", "NO_PROXY": skipped})
    assert found == (None if direct else "http://proxy.test:3128")


@pytest.mark.real
async def test_a_certificate_must_be_trusted(tmp_path):
    if not shutil.which("openssl"):
        missing("openssl")
    certificate, secret = tmp_path / "certificate.pem", tmp_path / "secret.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*request.split(), "-out", certificate, "-keyout", secret], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, secret)
    with ModelServer(Reply("Trusted."), tls=tls) as server:
        async with calling("chat", server.environ) as caller:
            assert "SSL_CERT_FILE" in (await caller.fail()).message
        assert server.seen == [] and not caller.waits
        async with calling("chat", server.environ | {"SSL_CERT_FILE": str(certificate)}) as caller:
            assert (await caller.ask()).message.text == "Trusted."
