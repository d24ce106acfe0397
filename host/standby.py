"""A process of our own that outlives us, to finish what must not stay half done."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def standing_by(script: str, *arguments: Path) -> Iterator[None]:
    """Run a Python file, whose input closes when this block ends or this process dies.

    It has its own session, so a signal to our process group passes it by.
    """
    names = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LC_ALL", "LC_CTYPE", "LANG")
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", script, *arguments],
        cwd="/",
        env={name: os.environ[name] for name in names if name in os.environ},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ):
        yield
