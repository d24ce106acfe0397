"""Reach Temporal, with the TLS settings and the key that its own tools would use."""

import os
import re
import socket
import threading
import time
from collections.abc import Mapping
from datetime import timedelta
from functools import cache

import anyio
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfigProfile, ClientConnectConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RetryConfig, RPCError, RPCStatusCode

from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.fleet import Fleet

CALL = timedelta(seconds=10)
_CONNECT_SECONDS = 10
_PASSING = {
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.INTERNAL,
    RPCStatusCode.ABORTED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
}
_SHARED_SECONDS = 30
_connecting = threading.Lock()
_latest: tuple[object, float, Client | VerilaneError] | None = None


async def shared_connection(fleet: Fleet) -> Client:
    """Hundreds of calls may start at once, each on a loop of its own. They connect, or fail to, once."""
    global _latest
    key, asked = (os.getpid(), _settings(fleet, os.environ)), time.monotonic()
    while not _connecting.acquire(blocking=False):
        await anyio.sleep(0.2)
    try:
        if _latest and _latest[0] == key:
            _, when, found = _latest
            if isinstance(found, Client) and asked - when < _SHARED_SECONDS:
                return found
            if isinstance(found, VerilaneError) and when > asked:
                raise type(found)(found.code, found.message)
        try:
            client = await connect(fleet, f"{os.getpid()}@{socket.gethostname()}")
        except VerilaneError as error:
            _latest = key, time.monotonic(), error
            raise
        _latest = key, time.monotonic(), client
        return client
    finally:
        _connecting.release()


async def connect(fleet: Fleet, identity: str, environ: Mapping[str, str] = os.environ) -> Client:
    settings = _settings(fleet, environ)
    try:
        with anyio.fail_after(_CONNECT_SECONDS):
            client = await Client.connect(
                **settings, identity=identity, runtime=_runtime(), retry_config=RetryConfig(max_retries=3)
            )
            asked = DescribeNamespaceRequest(namespace=fleet.namespace)
            await client.workflow_service.describe_namespace(asked)
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            message = f"Temporal at {fleet.address} has no namespace `{fleet.namespace}`."
            raise UsageError("bad_namespace", f"{message} Create it, or name another.") from None
        raise refusal(fleet, error) from None
    except TimeoutError:
        raise unreachable(fleet, f"no answer in {_CONNECT_SECONDS} seconds") from None
    except (RuntimeError, ValueError) as error:  # The SDK has only Rust's text for these.
        said = re.findall(r'message: "([^"]+)"', str(error))
        cause = said[-1] if said else str(error)[:200]
        raise unreachable(fleet, f"{cause} (TLS is {'on' if settings.get('tls') else 'off'})") from None
    return client


def passing(error: RPCError) -> bool:
    """Whether the same call may work later."""
    return error.status in _PASSING


def unreachable(
    fleet: Fleet, cause: str, advice: str = "Is it running, and is that its address?"
) -> VerilaneError:
    message = f"Cannot reach Temporal at {fleet.address}: {cause.rstrip('.')}. {advice}"
    return VerilaneError("temporal_unreachable", message)


def refusal(fleet: Fleet, error: RPCError) -> VerilaneError:
    if passing(error):
        return unreachable(fleet, error.message)
    denied = error.status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
    advice = " Check TEMPORAL_API_KEY, or the client certificate." if denied else ""
    message = f"Temporal at {fleet.address} refused: {error.message.rstrip('.')}.{advice}"
    return VerilaneError("temporal_refused", message)


def _settings(fleet: Fleet, environ: Mapping[str, str]) -> ClientConnectConfig:
    # It is not repeated, since a wrong one may hold a password.
    parts = re.fullmatch(r"(?:[A-Za-z0-9_.-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", fleet.address, re.ASCII)
    if not parts or not 0 < int(parts[1]) < 65536:
        raise UsageError("bad_usage", "Temporal's address is HOST:PORT, such as localhost:7233.")
    try:
        profile = ClientConfigProfile.load(override_env_vars=dict(environ))
        # A key that is meant for one server must not go to another.
        own = profile.address in (None, "", fleet.address)
        found = profile.to_client_connect_config() if own else ClientConnectConfig()
    except OSError as error:
        raise UsageError("bad_config", f"Cannot read {error.filename}: {error.strerror}.") from None
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]  # The lines after it quote the file.
        raise UsageError("bad_config", f"Temporal's client settings are wrong: {cause}") from None
    return {**found, "target_host": fleet.address, "namespace": fleet.namespace}


@cache
def _runtime() -> Runtime:
    """The default one logs to the terminal, past our own display."""
    return Runtime(telemetry=TelemetryConfig(logging=None), worker_heartbeat_interval=None)
