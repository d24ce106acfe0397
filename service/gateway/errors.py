"""Failures, in OpenAI's shape and with the status that makes its clients do the right thing."""

import math

from verilane.contracts.verdicts import Failure
from verilane.native.providers.faults import CallError
from verilane.native.providers.pieces import mended
from verilane.service.gateway.shapes import Error, ErrorResponse
from verilane.service.web import Refusal

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_FINAL = {"X-Should-Retry": "false"}
"""OpenAI's clients otherwise repeat every 429 and 5xx."""


class BadParameter(Refusal):
    def __init__(self, param: str, problem: str, code: str = "invalid_value", status: int = 400) -> None:
        super().__init__(status, code, f"`{param}` {problem}.")
        self.param = param


def error_response(refusal: Refusal) -> ErrorResponse:
    kind = _TYPES.get(refusal.status, "invalid_request_error" if refusal.status < 500 else "server_error")
    param = refusal.param if isinstance(refusal, BadParameter) else None
    message = mended(refusal.message)
    return ErrorResponse(error=Error(message=message, type=kind, param=param, code=refusal.code))


def from_provider(error: CallError, url: str | None) -> Refusal:
    if error.failure is Failure.AUTH:  # What the provider said may quote a part of the key.
        message = "The provider refused the gateway's own key. Your token is fine: tell the operator."
        return Refusal(502, "provider_auth", message, _FINAL)
    said = error.message.replace(url, "the provider") if url else error.message
    message = f"The call to the provider failed: {said.rstrip('.')}."
    wait = {} if error.wait is None else {"Retry-After": str(math.ceil(error.wait))}
    if error.failure is Failure.CONTEXT_OVERFLOW:
        return Refusal(400, "context_length_exceeded", message)
    if error.failure is Failure.USAGE_LIMIT and error.transient:
        return Refusal(429, "rate_limit_exceeded", message, wait or {"Retry-After": "1"})
    if error.failure is Failure.USAGE_LIMIT:
        return Refusal(429, "insufficient_quota", message, wait | _FINAL)
    if error.status in (400, 403, 422):
        return Refusal(400, "provider_refused", message)
    if error.timed_out or error.status in (408, 504):
        return Refusal(504, "provider_timeout", message)
    return Refusal(502, "provider_error", message, wait if error.transient else _FINAL)
