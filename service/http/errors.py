"""Every failure in one shape, and in the OpenAPI document."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import compile_path

from verilane.contracts.config import UserConfig
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.service import ErrorAnswer, RunWishes
from verilane.display.failures import explained
from verilane.service.web import Refusal, error_document

_MEANINGS = {
    400: "It fits the schema, and still cannot be used.",
    401: "The token is missing, wrong or expired.",
    403: "The Host, the Origin or something that was asked for is not allowed.",
    404: "There is no such thing.",
    408: "The body did not arrive in time.",
    409: "It conflicts with the run's state, or with an earlier use of the key.",
    413: "The body is too large.",
    415: "The body is not declared as JSON.",
    422: "It does not fit the schema.",
    429: "The queue is full, or too many streams are open.",
    500: "The server failed, as on a full disk.",
}
_OUR_FAULT = {"state_unwritable", "temp_unwritable", "bundle_damaged", "bundle_too_new"}
_OPERATORS = {*UserConfig.model_fields, "accept", "model"}
_KINDS = ("run", "gate", "compare")


def failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    found: dict[int | str, dict[str, Any]] = {
        status: {"model": ErrorAnswer, "description": _MEANINGS[status]} for status in statuses
    }
    if 429 in found:
        found[429]["headers"] = {"Retry-After": {"required": True, "schema": {"type": "integer"}}}
    return found


async def json_only(request: Request) -> None:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "not_json", "Send JSON, with the header `Content-Type: application/json`.")


def answer_failures(app: FastAPI) -> None:
    for kind in (Refusal, VerilaneError, OSError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> Response:
    refusal = as_refusal(_unrouted(request, error) if isinstance(error, HTTPException) else error)
    return Response(json.dumps(error_document(refusal)), refusal.status, refusal.headers, "application/json")


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestValidationError):
        return Refusal(422, "bad_request", " ".join(worded(each) for each in error.errors()[:5]))
    cause = explained(error)
    theirs = isinstance(cause, UsageError) and cause.code not in _OUR_FAULT
    message = cause.message.replace('Pass --check "COMMAND"', "Start the server with --check")
    return Refusal(400 if theirs else 500, cause.code, message)


def _unrouted(request: Request, error: HTTPException) -> Refusal:
    if error.status_code == 405:
        paths = request.app.openapi()["paths"].items()
        here = (each for path, each in paths if compile_path(path)[0].match(request.scope["path"]))
        allowed = ", ".join(sorted(name.upper() for name in next(here, ["get"])))
        return Refusal(405, "bad_method", f"This path takes {allowed}.", {"Allow": allowed})
    if error.status_code == 404:
        return Refusal(404, "unknown_route", "There is no such path. /v1/openapi.json lists them.")
    return Refusal(422, "bad_request", "The body is not JSON, or is nested too deeply.")


def worded(error: Mapping[str, Any]) -> str:
    """Never with the value, which may be large or secret."""
    if error["type"] == "json_invalid":
        return f"The body is not JSON: {error['ctx']['error']}, at character {error['loc'][-1]}."
    parts = [str(part)[:100] for part in error["loc"][1:]]
    parts = parts[1:] if parts[:1] and parts[0] in _KINDS and error["loc"][0] == "body" else parts
    place = f"`{'.'.join(parts)}`" if parts else "The body"
    if error["type"].startswith("union_tag"):
        return "`kind` must be run, gate or compare."
    if error["type"] != "extra_forbidden":
        return f"{place}: {error['msg']}."
    if parts[-1] in RunWishes.model_fields:
        return f"{place} belongs in `settings`." if len(parts) == 1 else f"{place} is not for a gate."
    if parts[-1] in _OPERATORS:
        return f"{place} cannot be set by a request."
    return f"{place} is not a known field."
