"""Settings, rules and schemas, which need no server."""

import json

import pytest
from jsonschema import Draft202012Validator

from support.servers import configure
from verilane.contracts.config import ProjectConfig, Settings
from verilane.contracts.errors import UsageError
from verilane.native.extensions.mcp.specs import parameters
from verilane.native.providers import keys
from verilane.policy.permissions import Permissions
from verilane.policy.settings import load_user_config
from verilane.policy.yaml_files import load_model


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("s: {}", "either `command` or `url`"),
        ("a__b: {command: [x]}", "a server's name"),
        ("s: {command: [./server]}", "a name on PATH or an absolute path"),
        ("s: {command: [python3, '{workspace}/s.py'], workspace: true}", "the agent writes those"),
        ("s: {command: [x, '{workspace}']}", "needs `workspace: true`"),
        ("s: {url: 'ftp://localhost'}", "http:// or https://"),
        ("s: {url: 'https://me:pw@localhost'}", "must not hold a password"),
        ("s: {url: 'https://localhost', network: true}", "`network` goes with `command`"),
        ("s: {url: 'https://localhost', oauth: {client_id: x}}", "needs `issuer`"),
        ("s: {command: [x], netwrk: true}", "netwrk"),
    ],
)
def test_bad_settings(text, words):
    configure(f"mcp_servers:\n  {text}\n")
    with pytest.raises(UsageError) as caught:
        load_user_config()
    assert words in caught.value.message


def test_a_repository_defines_no_server():
    with pytest.raises(UsageError, match="mcp_servers"):
        load_model(b"mcp_servers: {s: {command: [x]}}", ProjectConfig, "verilane.yaml")


def test_a_rule_for_tools_permits_no_command():
    permissions = Permissions(Settings(permit=["execute:mcp__s__*"]))
    assert not permissions.command("mcp__s__/../script", lambda path: path).allowed
    assert not permissions.could_execute(asking=False)


def test_a_stale_refresh_does_not_overwrite_a_newer_token(monkeypatch):
    monkeypatch.setattr(keys, "_into_keyring", lambda account, key: False)
    assert keys.swap("mcp:s", "u", None, "one") and keys.swap("mcp:s", "u", "one", "two")
    assert not keys.swap("mcp:s", "u", "one", "three") and keys.load("mcp:s", "u") == "two"
    assert keys.swap("mcp:s", "u", "two", None) and keys.stored_urls("mcp:s") == []


def test_references_and_choices_are_resolved():
    point = {"type": "object", "properties": {"x": {"type": ["integer", "null"]}}, "required": ["x", "gone"]}
    schema = {
        "$defs": {"Point": point},
        "allOf": [{"properties": {"at": {"$ref": "#/$defs/Point", "description": "Where."}}}],
        "required": ["at"],
        "oneOf": [{"properties": {"tags": {"type": "array"}}}, {"properties": {"n": {"enum": [1, 2]}}}],
    }
    assert parameters(schema)[0] == {
        "type": "object",
        "required": ["at"],
        "properties": {
            "at": {
                "type": "object",
                "description": "Where.",
                "properties": {"x": {"type": "integer"}},
                "required": ["x"],
            },
            "tags": {"type": "array", "items": {}},
            "n": {"description": "(one of: 1, 2)"},
        },
    }


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"$ref": "#"},
        {"allOf": [{"$ref": "#"}] * 30, "properties": {f"p{n}": {"$ref": "#"} for n in range(30)}},
        {"properties": {"a": {"$ref": "other.json"}, "b": {"$ref": 1}, "c": True, "": None}},
        {"properties": {"a": {"type": {}, "required": True, "items": [], "minimum": "1", "enum": 3}}},
        {"properties": {"a": {"type": ["string", "string", "array"], "description": 5}}, "required": "a"},
    ],
)
def test_any_schema_becomes_a_valid_and_small_one(schema):
    plain, _ = parameters(schema)
    Draft202012Validator.check_schema(plain)
    assert plain["type"] == "object" and "$ref" not in json.dumps(plain) and len(json.dumps(plain)) < 20_000
