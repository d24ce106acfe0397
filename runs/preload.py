"""Import what a run will soon need while it is waiting for a probe or an agent."""

import threading
from contextlib import suppress
from functools import cache
from importlib import import_module

JUDGE = ("verilane.audit.patch", "verilane.verify.sealing.trees", "verilane.verify.planting")


@cache
def preload(*modules: str) -> None:
    def load() -> None:
        with suppress(Exception):  # The import that needs the module raises it again.
            for name in modules:
                import_module(name)

    threading.Thread(target=load, name="preload").start()
