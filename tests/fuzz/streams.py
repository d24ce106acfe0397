"""Framing: where the chunks end changes nothing, and the result is what the whole text plainly says."""

import json
import re
from contextlib import suppress

from fuzz import target
from fuzz.inputs import chunks
from verilane.native.providers.sse import EventStream
from verilane.runtimes.drift import DriftError, parse_line
from verilane.runtimes.transport import LineSplitter

_BOM = b"\xef\xbb\xbf"
_LIMIT = 1500


def _recorded():
    from fuzz.adapters import recorded

    return [each.partition(b"\n")[2][:3000] for each in recorded()[::5]]


def _streamed():
    from fuzz.answers import served

    return [each[1:] for each in served()]


@target(_recorded, [b"\r\n", _BOM, "\u2028".encode(), b"NaN", b"1e999", b"[" * 200, b"\\ud800"])
def lines(data):
    splitter = LineSplitter(_LIMIT)
    too_long = any(len(line) > _LIMIT for line in data.split(b"\n"))
    try:
        found = [line for chunk in (*chunks(data), b"") for line in splitter.feed(chunk)]
    except DriftError:
        assert too_long
        return
    assert not too_long
    assert found == [line for line in data.split(b"\n") if line.strip()]
    for line in found:
        with suppress(DriftError):
            event = parse_line(line)
            assert isinstance(event, dict) or not event.startswith("{"), "a broken event passed for a banner"
            json.dumps(event, allow_nan=False)


@target(_streamed, [b"data:", b"data", b"\r\n", b"\r", b"\n\n", b": ping", _BOM, b"error:"])
def sse(data):
    def events(pieces):
        stream = EventStream()
        return [event for piece in pieces for event in stream.feed(piece)] + stream.close()

    assert events(chunks(data)) == events([data])
    # We go beyond the standard for these two.
    if b"error" not in data and _BOM not in data[1:]:
        assert events([data]) == list(_by_the_standard(data))


def _by_the_standard(data):
    """HTML's rules for interpreting an event stream, except that an unterminated last event counts."""
    held = []
    for line in [*re.split(r"\r\n|\r|\n", data.decode(errors="replace").removeprefix("\ufeff")), ""]:
        field, _, value = line.partition(":")
        if field == "data":
            held.append(value.removeprefix(" "))
        elif not line and held:
            yield "\n".join(held)
            held = []
