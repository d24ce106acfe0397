"""Reaching Temporal: addresses, TLS and keys."""

import asyncio
import os
import shutil
import ssl
import subprocess

import pytest

from support.fleets import cluster, free_port
from support.needs import missing
from verilane.contracts.errors import VerilaneError
from verilane.contracts.fleet import Fleet
from verilane.fleet.connection import _settings, connect, shared_connection

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
KEY = "dummy-temporal-key"


@pytest.fixture
def env(tmp_path):
    return {"TEMPORAL_CONFIG_FILE": str(tmp_path / "temporal.toml")}


async def failure(address, env):
    with pytest.raises(VerilaneError) as raised:
        await connect(Fleet(address=address, store="unused"), "test", env)
    assert KEY not in raised.value.message
    return raised.value


async def test_a_closed_port(env):
    address = f"127.0.0.1:{free_port()}"
    error = await failure(address, {**env, "TEMPORAL_API_KEY": KEY})
    assert error.code == "temporal_unreachable"
    assert f"{address}: Connection refused (TLS is on)" in error.message


async def test_a_server_that_never_answers(env, monkeypatch):
    monkeypatch.setattr("verilane.fleet.connection._CONNECT_SECONDS", 0.2)
    held = []
    async with await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", 0) as server:
        error = await failure(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", env)
        for writer in held:
            writer.close()
    assert "no answer in 0.2 seconds" in error.message


@pytest.mark.real
async def test_calls_that_start_together_connect_once(env, tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {**env, "PATH": os.environ["PATH"]})
    with cluster(tmp_path) as fleet:
        clients = await asyncio.gather(*(shared_connection(fleet.fleet) for _ in range(5)))
        assert len(set(map(id, clients))) == 1
        with pytest.raises(VerilaneError, match="no namespace"):
            await shared_connection(fleet.fleet.model_copy(update={"namespace": "absent"}))


@pytest.mark.parametrize("address", ["", "localhost", "localhost:0", f"https://me:{KEY}@localhost:7233"])
async def test_a_bad_address(env, address):
    assert (await failure(address, env)).code == "bad_usage"


async def test_a_broken_profile_is_not_quoted(env, tmp_path):
    (tmp_path / "temporal.toml").write_text(f'[profile.default]\napi_key = "{KEY}\n')
    assert (await failure("127.0.0.1:1", env)).code == "bad_config"


def test_a_profiles_key_goes_only_to_its_own_server(env, tmp_path):
    (tmp_path / "temporal.toml").write_text(
        f'[profile.default]\naddress = "a.invalid:1"\napi_key = "{KEY}"\n'
    )
    own, other = (_settings(Fleet(address=f"{host}.invalid:1", store="unused"), env) for host in "ab")
    assert (own["api_key"], bool(own["tls"])) == (KEY, True)
    assert other == {"target_host": "b.invalid:1", "namespace": "default"}


@pytest.mark.real
async def test_tls_in_front_of_a_real_server(env, tmp_path):
    shutil.which("openssl") or missing("openssl")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=temporal"
    more = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(
        [*make.split(), *more.split(), "-keyout", key, "-out", cert], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    context.set_alpn_protocols(["h2"])
    writers = []

    async def pipe(reader, writer):
        writers.append(writer)
        while data := await reader.read(65536):
            writer.write(data)

    async def relay(reader, writer):
        back, forth = await asyncio.open_connection("127.0.0.1", fleet.port)
        await asyncio.gather(pipe(reader, forth), pipe(back, writer), return_exceptions=True)

    with cluster(tmp_path) as fleet:
        front = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
        address = f"127.0.0.1:{front.sockets[0].getsockname()[1]}"
        keyed = {**env, "TEMPORAL_API_KEY": KEY}
        assert (await failure(address, keyed)).code == "temporal_unreachable"  # An unknown certificate.
        trusting = {**keyed, "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(cert)}
        client = await connect(Fleet(address=address, store="unused"), "test", trusting)
        assert (client.api_key, await client.service_client.check_health()) == (KEY, True)
        front.close()
        for writer in writers:
            writer.close()
