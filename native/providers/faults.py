"""What a failed call means, decided before anything is retried."""

import json
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

from verilane.contracts.verdicts import Failure


class CallError(Exception):
    """One attempt's failure. `transient` ones may pass if the same request is sent again."""

    def __init__(
        self,
        failure: Failure,
        message: str,
        *,
        transient: bool = False,
        status: int | None = None,
        body: str = "",
        wait: float | None = None,
        timed_out: bool = False,
    ) -> None:
        super().__init__(message)
        self.failure, self.message, self.transient = failure, message, transient
        self.status, self.body, self.wait, self.timed_out = status, body, wait, timed_out

    @property
    def resets_at(self) -> datetime | None:
        if self.failure is not Failure.USAGE_LIMIT or not self.wait:
            return None
        return datetime.now(UTC) + timedelta(seconds=self.wait)


def passing(message: str, *, timed_out: bool = False) -> CallError:
    return CallError(Failure.PROVIDER_ERROR, message, transient=True, timed_out=timed_out)


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_OVERFLOW = _any(
    r"context.(length|window|size|limit).{0,24}(exceed|overflow)",
    r"(exceed|greater than|larger than|longer than).{0,48}(context.(length|window|size|limit)|model length)",
    r"maximum (context|prompt) length",
    r"(prompt|input) (is )?too long",
    r"input token count.{0,40}exceeds",
    r"prompt token count.{0,40}exceeds",
    r"exceeded model token limit",
    r"reduce the length of the messages",
    r"context length is only",
    r"request_too_large",
)
_LARGER_THAN_THE_RATE = _any(r"request too large for")
_SPENT = _any(
    r"insufficient.(quota|credits|balance|funds)",
    r"credit balance|out of credits|billing.(error|hard.limit|not.active)",
    r"usage.limit|spend(ing)?.(limit|cap)|key limit exceeded",
    r"daily free allocation",
)
_PER_DAY = _any(r"per.?day\b|PerDay|limit: 0\b")
_QUOTA = _any(r"exceeded your current quota|quota.exceeded")
_BAD_KEY = _any(
    r"api.key.(not valid|invalid|expired)",
    r"(invalid|incorrect).(x-)?api.key",
    r"authentication.(error|failed)",
)
_FLAGGED = _any(r"moderation|flagged")
_STATUS_OF_KIND = (
    (_SPENT, 402),
    (_any(r"rate.limit|resource.exhausted|too many requests"), 429),
    (_any(r"permission.(error|denied)"), 403),
    (_any(r"invalid.(request|prompt|argument)|not.found|content.policy"), 400),
)
_WINDOW = _any(
    r'"n_ctx": ?(\d+)',
    r"maximum (?:context|prompt|model) length (?:is|of) (\d+)",
    r"tokens > (\d+) maximum",
    r"tokens allowed \(?(\d+)",
    r"context (?:window limit|size) \((\d+)",
)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_YEAR = 366 * 86400


def classify(status: int | None, body: str, headers: Mapping[str, str] | None = None) -> CallError:
    """`status` is None for an error inside an answer that began with 200."""
    body = body[:20_000]
    said, stated = _read(body)
    label = f"HTTP {status}" if status else "an error in the stream"
    status = status or stated or next((code for kind, code in _STATUS_OF_KIND if kind.search(body)), 500)
    wait = _wait(headers or {}, body)
    failure, transient = _kind(status, body, wait)
    message = f"{label}: {said}" if said else label
    return CallError(failure, message, transient=transient, status=status, body=body, wait=wait)


def stated_window(body: str) -> int | None:
    """The context size that an overflow error names."""
    found = _WINDOW.search(body)
    return (int(found[found.lastindex or 0][:12]) or None) if found else None


def _kind(status: int, body: str, wait: float | None) -> tuple[Failure, bool]:
    if status == 401:
        return Failure.AUTH, False
    soon = wait is not None and wait <= 120
    if status == 402 or (status < 500 and _SPENT.search(body)):
        return Failure.USAGE_LIMIT, False
    if status == 413 or (_LARGER_THAN_THE_RATE if status == 429 else _OVERFLOW).search(body):
        return Failure.CONTEXT_OVERFLOW, False
    if status == 429:
        # Gemini words a minute's limit as a spent quota, and names a short delay even for a day's.
        spent = _PER_DAY.search(body) or (_QUOTA.search(body) and not soon)
        return Failure.USAGE_LIMIT, not spent
    if _BAD_KEY.search(body) or (status == 403 and not _FLAGGED.search(body)):
        return Failure.AUTH, False
    return Failure.PROVIDER_ERROR, status in (408, 409, 425) or (status >= 500 and status not in (501, 505))


def _read(body: str) -> tuple[str, int | None]:
    """The message for a person, and the HTTP status that the body names."""
    try:
        node: Any = json.loads(body)
    except (ValueError, RecursionError):
        title = re.search(r"<title>([^<]*)", body, re.IGNORECASE)
        return " ".join((title[1] if title else body).split()), None
    status, upstream = None, ""
    while node and isinstance(node, dict | list):
        if isinstance(node, list):
            node = node[0]
            continue
        if isinstance(code := node.get("code"), int) and 400 <= code < 600:
            status = code
        if isinstance(node.get("metadata"), dict) and (raw := node["metadata"].get("raw")):
            upstream = f" ({raw})"
        inner = [node[key] for key in ("error", "errors", "message", "detail") if node.get(key)]
        if not inner:
            node = json.dumps(node)
            break
        node = next((each for each in inner if not isinstance(each, str)), None) or max(inner, key=len)
    return " ".join(f"{node or ''}{upstream}".split()), status


def _wait(headers: Mapping[str, str], body: str) -> float | None:
    for seconds in (_from_headers(headers), _from_text(body)):
        if seconds is not None and math.isfinite(seconds):
            return min(max(seconds, 0), _YEAR)
    return None


def _from_headers(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            return float(headers[name]) * unit
        except (KeyError, ValueError):
            continue
    return _until(headers.get("retry-after", ""), iso=False)


def _from_text(body: str) -> float | None:
    if found := re.search(
        r'(?:retryDelay"?: ?"|(?:try again|retry) in )((?:\d+(?:\.\d+)?(?:ms|[hms]))+)', body
    ):
        return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([\d.]+)(ms|[hms])", found[1]))
    if found := re.search(r"regain access on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) UTC", body):
        return _until(f"{found[1]}T{found[2]}", iso=True)
    return None


def _until(date: str, *, iso: bool) -> float | None:
    try:
        moment = datetime.fromisoformat(date) if iso else parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
