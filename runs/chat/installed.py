"""A change to a CLI that is not there would cost a turn, and with it the verdict on the work so far."""

from collections.abc import Mapping

from verilane.contracts.errors import UsageError
from verilane.contracts.request import NATIVE, Rung
from verilane.runtimes.installed import locate
from verilane.runtimes.registry import find_runtime


def require_installed(rung: Rung, environ: Mapping[str, str]) -> None:
    if rung.runtime != NATIVE and not locate(runtime := find_runtime(rung.runtime), environ):
        remedy = f" Install it with `{runtime.install}`." if runtime.install else ""
        message = f"`{runtime.executable}` is not on PATH, so the runtime stays as it is.{remedy}"
        raise UsageError("not_installed", message)
