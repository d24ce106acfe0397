"""The flags that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class SandboxName(StrEnum):
    AUTO = "auto"
    BWRAP = "bwrap"
    LANDLOCK = "landlock"
    SEATBELT = "seatbelt"
    NONE = "none"


_Many = list[str] | None

Directory = Annotated[Path, Option("-C", metavar="DIR", help="Act as if started in DIR.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print one JSON object; progress goes to stderr.")]
RunName = Annotated[
    str, Argument(metavar="[RUN]", help="A run's id, a unique start or end of it, or `last`.")
]
Ladder = Annotated[
    _Many, Option("--runtime", "-r", metavar="NAME[:MODEL],...", help="The agent, and those to fall back to.")
]
Model = Annotated[str | None, Option("--model", "-m", metavar="MODEL", help="The model it should use.")]
Apply = Annotated[bool, Option("--apply", help="Apply the patch if it is verified.")]
Checks = Annotated[_Many, Option("--check", metavar="CMD", help="A shell line that must pass. Repeatable.")]
Setup = Annotated[_Many, Option("--setup", metavar="CMD", help="Run first, with the network. Repeatable.")]
Allow = Annotated[_Many, Option("--allow", metavar="GLOB", help="Only these paths may change. Repeatable.")]
Deny = Annotated[_Many, Option("--deny", metavar="GLOB", help="These paths may not change. Repeatable.")]
Timeout = Annotated[
    float | None,
    Option("--timeout", metavar="SECONDS", help="Limit for each command and for the agent. Default: 1800."),
]
MemoryLimit = Annotated[
    str | None, Option("--memory-limit", metavar="SIZE", help="For each command. Default: 80% of memory.")
]
ProcessLimit = Annotated[
    int | None, Option("--process-limit", metavar="N", help="For each command. Default: 4096.")
]
OutputLimit = Annotated[
    str | None, Option("--output-limit", metavar="SIZE", help="For each command. Default: 4G.")
]
DiskLimit = Annotated[
    str | None, Option("--disk-limit", metavar="SIZE", help="For each command. Default: all but 1G.")
]
Sandbox = Annotated[SandboxName | None, Option("--sandbox", help="Default: auto, the first that is proven.")]
Services = Annotated[_Many, Option("--service", metavar="HOST:PORT", help="Let checks reach it. Repeatable.")]
CheckEnv = Annotated[
    _Many, Option("--check-env", metavar="NAME[=VALUE]", help="Give checks a variable. Repeatable.")
]
AllowPreexisting = Annotated[
    bool, Option("--allow-preexisting", help="Accept failing tests that also fail on the base.")
]
RetryFlaky = Annotated[
    int | None, Option("--retry-flaky", metavar="N", help="Run a failing check up to N more times.")
]
HiddenTests = Annotated[
    Path | None, Option("--hidden-tests", metavar="DIR", help="More tests, which the author never sees.")
]
NoCache = Annotated[bool, Option("--no-cache", help="Use no stored baseline, tree or build cache.")]
KeepWorkspace = Annotated[bool, Option("--keep-workspace", help="Keep the copy that holds the patch.")]
Repair = Annotated[
    int | None, Option("--repair", metavar="N", help="Let an agent mend a failed patch N times. Default: 1.")
]
MaxSeconds = Annotated[
    float | None, Option("--max-seconds", metavar="SECONDS", help="Time for all attempts and their checks.")
]
MaxCost = Annotated[float | None, Option("--max-cost", metavar="USD", help="Cost of all attempts together.")]
MaxSteps = Annotated[
    int | None, Option("--max-steps", metavar="N", help="Native: model calls in one attempt. Default: 100.")
]
MaxTokens = Annotated[
    int | None, Option("--max-tokens", metavar="N", help="Native: tokens in one attempt. Default: 5000000.")
]
FallbackModel = Annotated[
    str | None, Option("--fallback-model", metavar="MODEL", help="Native: used when the first keeps failing.")
]
Reviewer = Annotated[
    str | None,
    Option("--reviewer", metavar="MODEL", help="A model that may hold a verified patch for review."),
]
Permit = Annotated[_Many, Option("--permit", metavar="RULE", help="Native: allow, as in 'execute:git log*'.")]
Forbid = Annotated[_Many, Option("--forbid", metavar="RULE", help="Deny, as in 'read:*.pem'.")]
PassEnv = Annotated[
    _Many,
    Option("--pass-env", metavar="[RUNTIME:]NAME", help="Give the agent a variable, such as an API key."),
]
