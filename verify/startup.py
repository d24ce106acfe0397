"""Tell a check that cannot start from one that fails."""

import re

from verilane.contracts.findings import Finding, Severity
from verilane.contracts.verification import Execution

# What a launcher prints when the thing it should launch is missing.
_LAUNCHER = re.compile(
    r"""^(?: \S*python[\d.]*:\ (?:No\ module\ named|can't\ open\ file)\ .*
          | error:\ Failed\ to\ spawn:\ .*
          | npm\ (?:error|ERR!)\ Missing\ script:\ .*
          | .{0,3}ERR_PNPM_NO_SCRIPT.*
          | g?make:\ \*\*\*\ No\ rule\ to\ make\ target\ '[^']*'\.\ +Stop\.
          | g?make:\ \*\*\*\ \[.*\]\ Error\ 127
        )$""",
    re.X | re.M,
)


def cannot_start(execution: Execution) -> Finding | None:
    if re.search(r"\|\|\s*false\s*$", execution.command):  # The user's way to say that it may be missing.
        return None
    if execution.exit_code in (126, 127):
        cause = execution.tail.strip().rpartition("\n")[2] or f"exit code {execution.exit_code}"
    elif execution.exit_code and (match := _LAUNCHER.search("\n".join(execution.tail.split("\n")[-8:]))):
        cause = match[0]
    else:
        return None
    message = f"The check `{execution.command}` cannot start in the sandbox: {cause.strip()}"
    return Finding(code="check_cannot_start", severity=Severity.ERROR, message=message)
