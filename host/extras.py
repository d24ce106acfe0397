"""Optional dependencies."""

from importlib.util import find_spec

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
        message = f"{feature} needs {absent[0]}. Install it with `pip install 'verilane[{extra}]'`."
        raise UsageError("missing_extra", message)
