"""schemathesis, with all its checks, against a real server."""

import json
import re
import subprocess
import sys

import pytest

from support.manual import DOCS
from support.needs import missing
from support.real_cli import TOOLS

pytestmark = pytest.mark.real

# A 422 for data that fits the schema stays a failure. A 400 is for what no schema can say, such as a ref.
CONFIG = """
headers = { Authorization = "${AUTHORIZATION}" }
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "400", "403", "404", "409", "429"]
[parameters]
"""

HOOKS = """
import schemathesis

@schemathesis.hook
def map_body(context, body):
    '''Or no order would get past the allowlist.'''
    if isinstance(body, dict) and isinstance(name := body.get("repository"), str) and 0 < len(name) < 1000:
        return {**body, "repository": "project"}
    return body
"""


def fuzz(server, folder, headers, *flags, **parameters):
    found = sorted((TOOLS / "package").glob("schemathesis-*")) or missing("schemathesis is not installed")
    fixed = "".join(f'"path.{name}" = "{value}"\n' for name, value in parameters.items())
    (folder / "schemathesis.toml").write_text(CONFIG + fixed)
    (folder / "hooks.py").write_text(HOOKS)
    env = {"PYTHONPATH": str(found[-1]), "HOME": str(folder), "SCHEMATHESIS_HOOKS": "hooks"}
    command = [sys.executable, "-S", found[-1] / "bin/schemathesis", "run", DOCS / "schemas/openapi.json"]
    command += ["--url", server.url, "--checks", "all", "--max-examples", "20", "--seed", "1", "--no-shrink"]
    command += ["--request-timeout", "300", "--suppress-health-check", "too_slow", "--no-color", *flags]
    env["AUTHORIZATION"] = headers["Authorization"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
    return int(re.search(r"Tested: (\d+)", done.stdout)[1])


def test_the_server_keeps_to_its_openapi_document(start, fix, tmp_path):
    with start("--max-queue", 1, "--jobs", 1, "--approval-timeout", 1, "--repair", 0) as server:
        stored = json.loads((DOCS / "schemas/openapi.json").read_text())
        assert server.http.get("/v1/openapi.json").json() == stored
        run = server.ended(server.create("gate", patch=fix))["id"]

        tested = fuzz(server, tmp_path, server.headers, "--exclude-path-regex", "approvals")
        tested += fuzz(server, tmp_path, server.approver(), "--include-path-regex", "approvals")
        assert tested == sum(map(len, stored["paths"].values()))
        assert len(server.http.get("/v1/runs").json()["runs"]) > 1
        only_runs = ["--include-path-regex", "runs/", "--phases", "coverage"]
        fuzz(server, tmp_path, server.headers, *only_runs, id=run, name="result.json")
