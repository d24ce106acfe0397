"""What the app's set-up finds out and saves."""

import codecs
import json
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from verilane.contracts.config import Options, Step
from verilane.contracts.errors import UsageError
from verilane.contracts.findings import Severity
from verilane.contracts.verdicts import Verdict
from verilane.host.places import config_dir, state_dir
from verilane.policy.settings import load_user_config, read_user_config
from verilane.runs.chat import open_chat
from verilane.runs.demo import demo_project
from verilane.runs.plan import Caller, open_site, settle

_GREETING = "This only tests the connection. Use no tool, and answer with the one word: ready"
_TEST_SECONDS = 90
_WIDE = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_SETTING = re.compile(
    r"""^(["']?runtime["']?[ \t]*:)[ \t]*("[^"\r\n]*"|'[^'\r\n]*'|[^#\s][^\r\n]*?|)([ \t]*(?<=[ \t])#[^\r\n]*|[ \t]*)(?=[\r\n]|\Z)""",  # noqa: E501
    re.M,
)


def is_first_start() -> bool:
    return not (state_dir() / "set-up").exists() and not load_user_config().runtime


def mark_started() -> None:
    with suppress(OSError):  # The set-up is then offered again.
        state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
        (state_dir() / "set-up").touch()


def checks_here(directory: Path, options: Options) -> list[Step]:
    """Those that would judge a run, declared or detected."""
    with open_site(directory) as site:
        try:
            return settle(site, site.store.snapshot(), options)[0].checks
        except UsageError as error:
            if error.code != "no_checks":
                raise
            return []


async def try_runtime(runtime: str, options: Options, caller: Caller) -> str | None:
    """Why it does not answer one short message in a throw-away project. None of the user's code is sent."""
    flags = Options(
        runtime=runtime,
        sandbox=options.sandbox,
        pass_env=options.pass_env,
        checks=["true"],
        setup=[],
        repair=0,
        max_seconds=_TEST_SECONDS,
    )
    with demo_project(caller) as inside:
        async with open_chat(flags, inside) as chat:
            result = await chat.send(_GREETING)
    if result.verdict not in (Verdict.ERROR, Verdict.CANCELLED):
        return None
    causes = (finding.message for finding in result.findings if finding.severity is Severity.ERROR)
    return next(causes, result.terminal_reason)


def save_runtime(runtime: str) -> Path:
    """Set `runtime:` in the user's file. Only that value changes: comments, encoding and links stay."""
    path = config_dir() / "config.yaml"
    before, target = load_user_config(), Path(os.path.realpath(path))
    data = target.read_bytes() if target.exists() else b""
    try:
        edited = _with_runtime(data, runtime)
        after = read_user_config(edited, str(path)).model_dump()
    except (UsageError, UnicodeError):
        after = {}
    if after != {**before.model_dump(), "runtime": runtime}:
        message = f"{path} cannot be edited safely, so it was left as it is. Add `runtime: {runtime}` to it."
        raise UsageError("bad_config", message)
    target.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".config-")
    try:
        with open(descriptor, "wb") as file:
            file.write(edited)
        if target.exists():
            os.chmod(draft, target.stat().st_mode)
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)
    return path


def _with_runtime(data: bytes, runtime: str) -> bytes:
    codec = _WIDE.get(data[:2], "utf-8")
    text = data.decode(codec)
    mark, text = ("\ufeff", text[1:]) if text.startswith("\ufeff") else ("", text)
    value = (
        runtime if re.fullmatch(r"[a-z][\w./:,@-]*\w", runtime) else json.dumps(runtime, ensure_ascii=False)
    )

    def setting(found: re.Match[str]) -> str:
        return f"{found[1]} {value}{' ' * found[3].startswith('#')}{found[3]}"

    text, count = _SETTING.subn(setting, text, 1)
    if not count:
        end = "\r\n" if "\r\n" in text else "\n"
        text += f"{end if text and not text.endswith(end) else ''}runtime: {value}{end}"
    return (mark + text).encode(codec)
