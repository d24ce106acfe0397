"""Flags that travel together. A command names the group once, as one keyword-only parameter."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Option

from verilane.cli import options as flag
from verilane.contracts.errors import UsageError

if TYPE_CHECKING:
    from verilane.contracts.config import Options
    from verilane.contracts.fleet import Fleet
    from verilane.contracts.result import RunResult

_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True)
class JudgeFlags:
    """How a patch is judged."""

    check: flag.Checks = None
    setup: flag.Setup = None
    allow: flag.Allow = None
    deny: flag.Deny = None
    timeout: flag.Timeout = None
    memory_limit: flag.MemoryLimit = None
    process_limit: flag.ProcessLimit = None
    output_limit: flag.OutputLimit = None
    disk_limit: flag.DiskLimit = None
    sandbox: flag.Sandbox = None
    service: flag.Services = None
    check_env: flag.CheckEnv = None
    allow_preexisting: flag.AllowPreexisting = False
    retry_flaky: flag.RetryFlaky = None
    hidden_tests: flag.HiddenTests = None
    no_cache: flag.NoCache = False
    keep_workspace: flag.KeepWorkspace = False

    def options(self, **more: Any) -> "Options":
        from verilane.cli.engine import flag_options

        return flag_options(
            checks=self.check,
            setup=self.setup,
            allow=self.allow,
            deny=self.deny,
            timeout=self.timeout,
            memory_limit=self.memory_limit,
            process_limit=self.process_limit,
            output_limit=self.output_limit,
            disk_limit=self.disk_limit,
            sandbox=self.sandbox and self.sandbox.value,
            services=self.service,
            check_env=self.check_env,
            allow_preexisting=self.allow_preexisting or None,
            retry_flaky=self.retry_flaky,
            hidden_tests=self.hidden_tests and str(self.hidden_tests.absolute()),
            baseline_cache=False if self.no_cache else None,
            keep_workspace=self.keep_workspace or None,
            **more,
        )


@dataclasses.dataclass(frozen=True)
class AgentFlags:
    """What agents may do and spend. Each field is named for its setting."""

    repair: flag.Repair = None
    max_seconds: flag.MaxSeconds = None
    max_cost: flag.MaxCost = None
    max_steps: flag.MaxSteps = None
    max_tokens: flag.MaxTokens = None
    fallback_model: flag.FallbackModel = None
    reviewer: flag.Reviewer = None
    permit: flag.Permit = None
    forbid: flag.Forbid = None


@dataclasses.dataclass(frozen=True)
class RuntimeFlags:
    """Which agent works, for the commands that have one at a time."""

    runtime: flag.Ladder = None
    model: flag.Model = None
    pass_env: flag.PassEnv = None

    def options(self, agent: AgentFlags, judge: JudgeFlags) -> "Options":
        ladder = self.runtime and ",".join(self.runtime)
        return judge.options(runtime=ladder, pass_env=self.pass_env, **vars(agent))


@dataclasses.dataclass(frozen=True)
class ReportFlags:
    """Where reports go. Each field is named for its format."""

    sarif: Annotated[Path | None, Option("--sarif", metavar="FILE", help="Write a SARIF report.")] = None
    junit: Annotated[Path | None, Option("--junit", metavar="FILE", help="Write a JUnit XML report.")] = None
    markdown: Annotated[
        Path | None, Option("--markdown", metavar="FILE", help="Write a report for a pull request.")
    ] = None

    def files(self) -> dict[str, Path]:
        return {kind: path for kind, path in vars(self).items() if path is not None}

    def conclude(self, result: "RunResult", as_json: bool) -> int:
        """Write the reports and print the result. Returns the command's exit code."""
        from verilane.cli.engine import print_run
        from verilane.cli.formats.publish import publish

        publish(self.files(), result, as_json=as_json)
        print_run(result, as_json)
        return result.exit_code


@dataclasses.dataclass(frozen=True)
class FleetFlags:
    """Where the workers are."""

    temporal: Annotated[
        str | None, Option("--temporal", metavar="HOST:PORT", help="The Temporal server of a fleet.")
    ] = None
    store: Annotated[
        str | None, Option("--store", metavar="URL", help="The fleet's shared folder, or s3://BUCKET/PREFIX.")
    ] = None
    namespace: Annotated[
        str | None,
        Option("--namespace", metavar="NAME", help="Default: TEMPORAL_NAMESPACE, or else `default`."),
    ] = None

    def fleet(self) -> "Fleet | None":
        """None when the work stays on this machine."""
        if all(value is None for value in vars(self).values()):
            return None
        return self.required()

    def required(self) -> "Fleet":
        from verilane.contracts.fleet import Fleet
        from verilane.host.extras import require_extra

        if not (self.temporal and self.store):
            raise UsageError("bad_usage", "A fleet needs both --temporal HOST:PORT and --store URL.")
        require_extra("fleet", "--temporal")
        namespace = self.namespace or os.environ.get("TEMPORAL_NAMESPACE") or "default"
        return Fleet(address=self.temporal, store=self.store, namespace=namespace)


@dataclasses.dataclass(frozen=True)
class RepoFlags(FleetFlags):
    """Where the workers are, and how the repository gets to them."""

    repo_url: Annotated[
        str | None,
        Option("--repo-url", metavar="URL", help="Workers fetch the base from here. Default: send a bundle."),
    ] = None

    def required(self) -> "Fleet":
        return super().required().model_copy(update={"repo_url": self.repo_url})


@dataclasses.dataclass(frozen=True)
class SendFlags(RepoFlags):
    """For a command that is one job."""

    job_key: Annotated[
        str | None,
        Option("--job-key", metavar="TEXT", help="With the same key and input, attach to the same job."),
    ] = None

    def required(self) -> "Fleet":
        return super().required().model_copy(update={"key": self.job_key})


def grouped(command: Callable[..., _Result]) -> Callable[..., _Result]:
    """Show Typer each group's fields as flags, and hand the command the group."""
    signature = inspect.signature(command)
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for parameter in signature.parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            flat += [
                parameter.replace(name=field.name, annotation=field.type, default=field.default)
                for field in dataclasses.fields(parameter.annotation)
            ]
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def call(**values: Any) -> _Result:
        for name, group in groups.items():
            values[name] = group(*(values.pop(field.name) for field in dataclasses.fields(group)))
        return command(**values)

    vars(call)["__signature__"] = signature.replace(parameters=flat)
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call
