"""S3 on loopback: a moto server with dummy keys."""

import os
import sys
from contextlib import contextmanager

import httpx

from support.fleets import Process, free_port


@contextmanager
def s3_server(folder):
    """Yields its URL. It has the bucket `jobs`."""
    port = free_port()
    argv = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    server = Process(argv, folder, {"HOME": str(folder)}, ready="Running on")
    try:
        httpx.put(f"http://127.0.0.1:{port}/jobs", trust_env=False, timeout=120).raise_for_status()
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()


def s3_variables(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def use_s3(monkeypatch, endpoint):
    """That server alone, whatever this machine is set up for."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in s3_variables(endpoint).items():
        monkeypatch.setenv(name, value)
