import threading

import pytest

from support.gateways import EVERY_WIRE, running
from support.model_server import ModelServer


@pytest.fixture(scope="session")
def provider_and_gateway(tmp_path_factory):
    config = {"providers": {"llamacpp": {"idle_seconds": 0.2}, "vllm": {"max_output_tokens": 100}}}
    models = [*EVERY_WIRE, "impatient=llamacpp/m", "vllm/capped", "badkey=openrouter/m"]
    with ModelServer() as server:
        env = server.environ | {"OPENROUTER_API_KEY": "a-key-that-is-refused"}
        with running(tmp_path_factory.mktemp("gateway"), *models, env=env, config=config) as gateway:
            yield server, gateway


@pytest.fixture
def server(provider_and_gateway):
    server, _ = provider_and_gateway
    del server.seen[:], server.replies[:], server.complaints[:]
    server.release, server.hung_up = threading.Event(), threading.Semaphore(0)
    yield server
    server.release.set()
    assert not server.complaints


@pytest.fixture
def gateway(provider_and_gateway, server):
    return provider_and_gateway[1]


@pytest.fixture
def client(gateway):
    with gateway.client() as opened:
        yield opened
