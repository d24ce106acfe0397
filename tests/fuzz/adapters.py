"""A CLI's stream through its adapter, JSON-RPC included. An input's first line names a recording."""

import json
from functools import cache
from pathlib import Path

import anyio

from fuzz import target
from verilane.runtimes.conversation import UNREADABLE
from verilane.runtimes.registry import find_adapter, load_matrix
from verilane.runtimes.replay import load_recording, replay

_ROOT = Path(__file__).parents[2] / "recordings"
_RUNTIMES = {runtime.name: runtime for runtime in load_matrix().runtimes}
for _runtime in _RUNTIMES.values():
    find_adapter(_runtime.protocol)  # Only what is imported with this module is instrumented.


@cache
def _turns():
    paths = sorted(_ROOT.glob("*/*/*.jsonl"))
    return {path.relative_to(_ROOT).as_posix().encode(): load_recording(path)[0] for path in paths}


def recorded():
    def lines(entries):
        read = (entry["read"] for entry in entries if "read" in entry)
        return [(line if isinstance(line, str) else json.dumps(line)).encode() for line in read]

    return [b"\n".join([name, *lines(entries)]) for name, entries in _turns().items()]


@target(recorded, json_lines=True)
def adapters(data):
    name, *lines = data.split(b"\n")
    if name not in _turns():
        return
    entries = [entry for entry in _turns()[name] if "read" not in entry]
    entries += [{"read": line.decode(errors="replace")} for line in lines if line.strip()]
    replayed = anyio.run(replay, _RUNTIMES[name.decode().partition("/")[0]], entries)
    assert UNREADABLE not in replayed.outcome.message, replayed.outcome.message
    # All of it goes into the bundle, and has to come back out.
    for record in (replayed.outcome, *replayed.events):
        assert type(record).model_validate_json(record.model_dump_json()) == record
