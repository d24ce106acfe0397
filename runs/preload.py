"""Import the judge's largest parts while a run is waiting for git and for the sandbox's probe."""

import threading
from contextlib import suppress
from functools import cache
from importlib import import_module

# None of them defines or builds a pydantic model, which two threads must not do at once.
_MODULES = ("verilane.audit.patch", "verilane.verify.sealing.trees", "verilane.verify.planting")


@cache
def preload_judge() -> None:
    threading.Thread(target=_load, name="preload").start()


def _load() -> None:
    with suppress(Exception):  # The import that needs the module raises it again.
        for name in _MODULES:
            import_module(name)
