"""Credentials are known by their shape, and those that a run hands out by their value."""

import base64
import json

import pytest

from verilane.policy.secrets import Secrets


def test_the_password_in_a_url_is_a_secret_whatever_the_variable_is_called():
    secrets = Secrets([("DATABASE_URL", "postgres://app:made%40up-password@db.invalid/app")])
    text = "postgres://app:made%40up-password@db.invalid/app, password='made@up-password'"
    assert secrets.redact(text) == "postgres://app:[redacted]@db.invalid/app, password='[redacted]'"


def token(claims):
    parts = (json.dumps({"alg": "RS256"}), json.dumps(claims), "made-up signature, long enough")
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


@pytest.mark.parametrize("padding", ["", "a", "ab"])
def test_a_login_that_an_agent_copies_is_known_by_its_shape(padding):
    login = {
        "id": token({"a": padding, "iss": "https://auth.openai.com"}),
        "refresh_token": "rt_" + "aB3" * 20,
    }
    assert [secret.kind for secret in Secrets().find(json.dumps(login))] == [
        "a ChatGPT login",
        "a refresh token",
    ]


def test_other_tokens_in_examples_are_left_alone():
    example = {"id": token({"iss": "https://example.com"}), "refresh_token": "tGzv3JOkF0XG5Qx2TlKWIA"}
    assert list(Secrets().find(json.dumps(example))) == []


@pytest.mark.parametrize(
    "bait", ["-eyJ" * 50_000, "eyJa." + "Lm9wZW5haS5jb2" * 15_000], ids=["heads", "issuers"]
)
def test_a_login_is_found_after_a_long_run_of_false_starts(bait):
    """Each of these takes minutes with a pattern that backtracks."""
    login = token({"iss": "https://auth.openai.com"})
    assert Secrets().redact(f"{bait} {login}") == f"{bait} [redacted]"
