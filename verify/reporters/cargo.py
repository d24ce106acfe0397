"""Put a `cargo` of our own on PATH, through which `cargo test` reports each test."""

from collections.abc import Mapping
from pathlib import Path

from verilane.host.sandbox import Sandbox
from verilane.verify.reporters.launchers import provides, write_launcher


async def install(sandbox: Sandbox, folder: Path) -> None:
    if provides(sandbox, "cargo"):
        write_launcher(folder, "bin/cargo", "cargo.shim")
        write_launcher(folder, "bin/verilane-test-runner", "cargo.runner")
        write_launcher(folder, "cargo/rustdoc", "cargo.doctests")


def variables(folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    return {}
