"""The commands of a fleet."""

import dataclasses
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from verilane.cli import options as flag
from verilane.cli.groups import FleetFlags, ReportFlags, grouped
from verilane.contracts.errors import UsageError

if TYPE_CHECKING:
    from verilane.contracts.result import RunResult
    from verilane.fleet.house import HouseRules
    from verilane.runs.plan import Caller

_Many = list[str] | None


@dataclasses.dataclass(frozen=True)
class HouseFlags:
    """What jobs may do on this machine."""

    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="How results name it. Default: PID@HOST.")
    ] = None
    sandbox: flag.Sandbox = None
    allow_setup: Annotated[
        bool, Option("--allow-setup", help="Jobs may have setup commands, which get the network.")
    ] = False
    service: Annotated[_Many, Option("--service", metavar="HOST:PORT", help="Jobs may ask for it.")] = None
    check_env: Annotated[
        _Many, Option("--check-env", metavar="NAME", help="Jobs may give checks this variable.")
    ] = None
    pass_env: Annotated[
        _Many, Option("--pass-env", metavar="[RUNTIME:]NAME", help="Jobs may give an agent this variable.")
    ] = None
    repo_url: Annotated[
        _Many,
        Option("--repo-url", metavar="URL", help="It may fetch this, or all under a URL that ends in /."),
    ] = None
    timeout: flag.Timeout = None
    memory_limit: flag.MemoryLimit = None
    process_limit: flag.ProcessLimit = None
    output_limit: flag.OutputLimit = None
    disk_limit: flag.DiskLimit = None
    max_seconds: flag.MaxSeconds = None
    max_cost: flag.MaxCost = None

    def rules(self) -> "HouseRules":
        from verilane.cli.engine import flag_options
        from verilane.fleet.house import LIMITS, HouseRules
        from verilane.fleet.urls import protocol_of
        from verilane.policy.settings import parse_service

        if any("=" in entry for entry in self.check_env or ()):
            raise UsageError("bad_variable", "A worker's --check-env takes a name. Export the variable.")
        for url in self.repo_url or ():
            protocol_of(f"{url}any" if url.endswith("/") else url)
        limits = flag_options(**{name: getattr(self, name) for name in LIMITS})
        rules = HouseRules(
            sandbox=self.sandbox.value if self.sandbox else "auto",
            services=[parse_service(text) for text in self.service or ()],
            check_env=self.check_env or (),
            pass_env=self.pass_env or (),
            setup=self.allow_setup,
            repo_urls=self.repo_url or (),
            **{name: getattr(limits, name) for name in LIMITS},
        )
        return dataclasses.replace(rules, name=self.name or rules.name)


@grouped
def worker(
    *,
    where: FleetFlags,
    offer: Annotated[
        _Many,
        Option(
            "--offer", metavar="NAME[=CAP]", help="A CLI or native:PROVIDER. Repeatable. Default: only gates."
        ),
    ] = None,
    share_login: Annotated[
        _Many, Option("--share-login", metavar="NAME", help="Offer this CLI even on a personal subscription.")
    ] = None,
    jobs: Annotated[
        int | None, Option("--jobs", "-j", metavar="N", min=1, help="Jobs at once. Default: half the CPUs.")
    ] = None,
    heartbeat: Annotated[
        float,
        Option(
            "--heartbeat",
            metavar="SECONDS",
            help="How soon a cancellation is heard. Default: 2.",
            show_default=False,
        ),
    ] = 2,
    house: HouseFlags,
) -> None:
    """Carry out a fleet's jobs on this machine. The limits are the most that a job may ask for."""
    import anyio

    from verilane.cli.screen import Screen

    fleet = where.required()
    if not 0.1 <= heartbeat <= 10:
        raise UsageError("bad_usage", "--heartbeat is from 0.1 to 10 seconds.")
    from verilane.fleet.worker import Terms, work

    screen = Screen(sys.stderr)

    def say(text: str) -> None:
        with suppress(OSError):  # A closed log must not cost a job.
            screen.line(" ".join(text.split()))

    terms = Terms(jobs or max(1, (os.cpu_count() or 1) // 2), offer or (), share_login or (), heartbeat)
    anyio.run(work, fleet, terms, house.rules(), say)


@grouped
def fetch(
    job: Annotated[str, Argument(metavar="JOB", help="The id that was printed when it was sent.")],
    *,
    where: FleetFlags,
    reports: ReportFlags,
    as_json: flag.Json = False,
) -> int:
    """Bring a fleet's job into your history. With --temporal, wait for one that has not finished."""
    from verilane.cli import engine
    from verilane.cli.formats.publish import reserve

    if not where.store:
        raise UsageError("bad_usage", "Name the store that the job was sent to, with --store URL.")
    url, fleet = where.store, where.required() if where.temporal else None
    reserve(reports.files(), as_json=as_json)

    async def bring(caller: "Caller") -> "RunResult":
        from verilane.fleet.fetching import fetch_job

        return await fetch_job(job, url, fleet, caller)

    return reports.conclude(engine.call(Path(), bring), as_json)
