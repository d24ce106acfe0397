"""What the targets share: samples, chunking, and a mutator that keeps JSON whole."""

import json
import random
from pathlib import Path

_ODD = [
    None,
    True,
    0,
    -1,
    0.5,
    2**70,
    10**400,
    1e300,
    "",
    " ",
    "\0",
    "\ud800",
    "é",
    [],
    [None],
    [[]],
    {},
    {"": {}},
]


def sample(name):
    """What a real runner wrote, but for the folder and the host's name."""
    return (Path(__file__).parent / "samples" / name).read_bytes()


def chunks(data):
    """The same bytes in pieces, cut the same way for the same input."""
    rng, at = random.Random(data), 0
    while at < len(data):
        size = rng.choice((1, 1, 2, 3, 7, 60, 500))
        yield data[at : at + size]
        at += size


def mutate_json_lines(data, rng):
    lines = data.split(b"\n")
    at = rng.randrange(len(lines))
    if rng.random() < 0.2:
        lines.insert(rng.randrange(len(lines)), lines.pop(at) if rng.random() < 0.5 else lines[at])
    elif places := _places(value := _value(lines[at])):
        holder, key = rng.choice(places)
        others = [each[name] for each, name in _places(_value(rng.choice(lines)))]
        if rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = rng.choice(others if others and rng.random() < 0.3 else _ODD)
        lines[at] = lines[at].partition(b"{")[0] + json.dumps(value).encode()
    return b"\n".join(lines)


def _value(line):
    try:
        return json.loads(line[line.index(b"{") :])
    except (ValueError, RecursionError):
        return None


def _places(value):
    found, pending = [], [value]
    for each in pending:
        keys = each if isinstance(each, dict) else range(len(each)) if isinstance(each, list) else ()
        found += [(each, key) for key in keys]
        pending += [each[key] for key in keys]
    return found
