"""Optional dependencies."""

import sys
from importlib.util import find_spec
from pathlib import Path

from verilane.contracts.errors import UsageError

_MODULES = {
    "fleet": ("temporalio", "fsspec"),
    "mcp": ("mcp", "mcp_types"),
    "s3": ("s3fs",),
    "serve": ("fastapi", "uvicorn", "websockets"),
    "tui": ("textual",),
}


def require_extra(extra: str, feature: str) -> None:
    """Call it before importing what the extra installs."""
    if absent := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise UsageError("missing_extra", f"{feature} needs {absent[0]}. {_remedy(extra)}")


def _remedy(extra: str) -> str:
    """The user's own pip does not reach the private environment of an installed tool."""
    for mark, tool in (("uv-receipt.toml", "uv tool"), ("pipx_metadata.json", "pipx")):
        if Path(sys.prefix, mark).exists():
            return f"Repeat your `{tool} install` with --force and the extra `[{extra}]`, or `[all]`."
    return f"Install it with `pip install 'verilane[{extra}]'`."
