"""What a gate costs on a fleet, beside the same gates on this machine, as Markdown. Linux only.

One real Temporal server, the workers and the sender share the machine. The gates are as cheap as gates can
be, so that the figures show the overhead.
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import anyio

import verilane
from benchmarks.cost.__main__ import machine
from support.buckets import s3_server, s3_variables
from support.command import environment
from support.fleets import Cluster, cluster, mixed_patches
from support.repos import Repo
from verilane.fleet.connection import connect

WORKERS = 2


def cpu_of(*pids: int) -> float:
    """With the children that were waited for. Those that die with a sandbox are missed on both sides."""
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15] for pid in pids)
    return sum(int(ticks) for each in fields for ticks in each) / os.sysconf("SC_CLK_TCK")


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Batches:
    def __init__(self, folder: Path, count: int) -> None:
        files, self._settings, self._patches = mixed_patches(count)
        self._root = Repo.create(folder, files).root

    def gate(self, fleet: verilane.Fleet | None, at_once: int, count: int | None = None) -> list[str | None]:
        """Returns the ids of the jobs."""

        def one(case: tuple[str, str]) -> str | None:
            result = verilane.gate(case[1], directory=self._root, fleet=fleet, **self._settings)
            if result.verdict != case[0]:
                raise SystemExit(f"error: a gate ended {result.verdict} ({result.terminal_reason})")
            return verilane.open_bundle(result).request.job_id

        with ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(one, self._patches[:count]))


def paired(batches: Batches, fleet: Cluster, count: int) -> tuple[dict[str, float], list[str | None]]:
    """Seconds for each gate, on both sides."""
    parties = {
        "sender": [os.getpid()],
        "workers": [worker.pid for worker in fleet.workers],
        "server": [fleet.server.pid],
    }
    spent: dict[str, float] = {}
    # Two gates are judged at a time on each side. The fleet's queue is kept from running dry.
    for side, where, at_once in (("local", None, WORKERS), ("fleet", fleet.fleet, 4 * WORKERS)):
        before, start = {name: cpu_of(*pids) for name, pids in parties.items()}, time.perf_counter()
        jobs = batches.gate(where, at_once)
        spent[f"{side} clock"] = (time.perf_counter() - start) / count
        spent |= {f"{side} {name}": (cpu_of(*pids) - before[name]) / count for name, pids in parties.items()}
        start = time.perf_counter()
        batches.gate(where, 1, 4)
        spent[f"{side} alone"] = (time.perf_counter() - start) / 4
    spent["fleet cpu"] = sum(spent[f"fleet {name}"] for name in parties)
    return spent, jobs


async def in_temporal(fleet: Cluster, jobs: list[str | None]) -> dict[str, float]:
    client = await connect(fleet.fleet, "benchmark")
    infos = []
    for job in jobs:
        await (handle := client.get_workflow_handle(f"verilane-{job}")).result()
        infos.append((await handle.describe()).raw_description.workflow_execution_info)
    return {
        "History events": median(each.history_length for each in infos),
        "History bytes": median(each.history_size_bytes for each in infos),
        "State transitions": median(each.state_transition_count for each in infos),
    }


def s3_requests(batches: Batches, fleet: Cluster, folder: Path) -> Counter[str]:
    """Those of four gates, as the server logs them."""

    def logged() -> Counter[str]:
        lines = (folder / "log").read_text().splitlines()
        return Counter(verb for line in lines for verb in ("GET", "HEAD", "PUT") if f"{verb} /" in line)

    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    with s3_server(folder) as endpoint:
        os.environ.update(s3_variables(endpoint))
        fleet.dismiss()
        fleet.enter_namespace("s3")
        fleet.worker("--store", "s3://jobs/bench")
        there = fleet.fleet.model_copy(update={"store": "s3://jobs/bench"})
        batches.gate(there, 1, 1)
        before = logged()
        batches.gate(there, 1, 4)
        return logged() - before


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-fleet", description=__doc__)
    parser.add_argument("--gates", type=int, default=24, metavar="N", help="in each batch, from 4")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="pairs of batches")
    options = parser.parse_args()
    if options.gates < 4 or options.rounds < 1:
        parser.error("--gates is from 4, and --rounds from 1")
    print(f"{machine()}\n")
    os.environ["PATH"] = environment()["PATH"]  # The workers' own, so that checks run the same Python.
    with tempfile.TemporaryDirectory() as temp, cluster(Path(temp, "fleet"), durable=True) as fleet:
        for kind in ("CONFIG", "STATE", "CACHE"):
            os.environ[f"XDG_{kind}_HOME"] = f"{temp}/{kind.lower()}"
        batches, store = Batches(Path(temp, "project"), options.gates), Path(fleet.fleet.store)
        for _ in range(WORKERS):
            fleet.worker("--jobs", 1)
        for where in (None, fleet.fleet):
            batches.gate(where, 4, 4)
        stored = size_of(store)
        rounds, jobs = zip(
            *(paired(batches, fleet, options.gates) for _ in range(options.rounds)), strict=True
        )
        counts = anyio.run(in_temporal, fleet, jobs[-1])
        counts["Bytes added to the store"] = (size_of(store) - stored) / (
            options.rounds * (options.gates + 4)
        )
        requests = s3_requests(batches, fleet, Path(temp, "s3"))

    print("| For each gate | Local | Fleet | Ratio (range) |\n|---|---|---|---|")
    for title, local, there in (
        ("Clock, one at a time", "local alone", "fleet alone"),
        ("Clock, in a batch", "local clock", "fleet clock"),
        ("CPU, in all", "local sender", "fleet cpu"),
    ):
        ratios = [each[there] / each[local] for each in rounds]
        sides = " | ".join(f"{1000 * median(each[key] for each in rounds):.0f} ms" for key in (local, there))
        print(f"| {title} | {sides} | {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |")
    for party in ("sender", "workers", "server"):
        print(
            f"| CPU of the {party} | | {1000 * median(each[f'fleet {party}'] for each in rounds):.0f} ms | |"
        )
    for title, number in counts.items():
        print(f"| {title} | | {number:,.0f} | |")
    print(
        f"| Requests to S3 | | {', '.join(f'{n / 4:g} {verb}' for verb, n in sorted(requests.items()))} | |"
    )


if __name__ == "__main__":
    main()
