"""Run fuzz targets under atheris, one after another, each in a process of its own."""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz import TARGETS, load
from fuzz.inputs import mutate_json_lines

_TESTS = Path(__file__).parents[1]


def fuzz(name, folder, *, seed, seconds=0, runs=None):
    """The finished process. `folder` keeps the corpus, and any input that broke a property."""
    target, corpus = load(name), folder / name
    corpus.mkdir(parents=True, exist_ok=True)
    for index, data in enumerate(target.seeds()):
        (corpus / f"seed-{index}").write_bytes(data)
    with tempfile.TemporaryDirectory() as scratch:
        words = Path(scratch, "words")
        escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in (b"\n", *target.words))
        words.write_text("".join(f'"{word}"\n' for word in escaped))
        flags = {
            "seed": seed,
            "runs": -1 if runs is None else runs + len(list(corpus.iterdir())),
            "max_total_time": seconds,
            "timeout": 60,
            "reload": 0,
            "dict": words,
            "artifact_prefix": folder / f"{name}-",
            "print_final_stats": 1,
        }
        start = [sys.executable, "-c", f"from fuzz.__main__ import serve; serve({name!r})"]
        env = os.environ | {"PYTHONPATH": str(_TESTS), "PYTHONHASHSEED": "0", "TMPDIR": scratch}
        argv = [*start, corpus, *(f"-{flag}={value}" for flag, value in flags.items())]
        return subprocess.run(
            argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )


def executions(done):
    found = re.search(r"number_of_executed_units: (\d+)", done.stdout)
    return int(found[1]) if found else 0


def serve(name):
    import atheris

    with atheris.instrument_imports(include=["verilane"]):
        target = load(name)

    def mutate(data, size, seed):
        rng = random.Random(seed)
        if target.json_lines and rng.random() < 0.7:
            return mutate_json_lines(data, rng)[:size]
        return atheris.Mutate(data, size)

    atheris.Setup(sys.argv, target.check, **({"custom_mutator": mutate} if target.json_lines else {}))
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"default: all of {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    parser.add_argument("--seed", type=int, default=0, help="default: a random one")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run the targets on this input alone")
    options = parser.parse_args()
    if unknown := [name for name in options.targets if name not in TARGETS]:
        parser.error(f"there is no target {unknown[0]}. The targets are: {', '.join(TARGETS)}")
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    failed = False
    for name in options.targets or TARGETS:
        if options.replay:
            load(name).check(options.replay.read_bytes())
            continue
        done = fuzz(name, _TESTS.parent / ".cache/fuzz", seed=options.seed, seconds=options.seconds)
        print(f"{name}: {executions(done):,} inputs, {'FAILED' if done.returncode else 'ok'}", flush=True)
        if done.returncode:
            failed = True
            print(done.stdout.rpartition("=== Uncaught Python exception: ===")[2][-6000:], flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
