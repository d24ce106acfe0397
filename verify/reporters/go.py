"""Put a `go` of our own on PATH, through which `go test` reports each test."""

from collections.abc import Mapping
from pathlib import Path

from verilane.host.sandbox import Sandbox
from verilane.verify.reporters.launchers import provides, write_launcher


async def install(sandbox: Sandbox, folder: Path) -> None:
    if provides(sandbox, "go"):
        write_launcher(folder, "bin/go", "go.shim")
        write_launcher(folder, "go/exec", "go.wrapper")


def variables(folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    return {}
