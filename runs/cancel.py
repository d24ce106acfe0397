"""A way to stop runs from outside their thread."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Cancel:
    """Ends every call that was given it as `cancelled`: those under way, and those yet to start."""

    def __init__(self) -> None:
        # No lock, since a signal handler may call `cancel` while its thread would hold one.
        self._cancelled = False
        self._listeners: dict[object, Callable[[], None]] = {}

    @property
    def cancelled(self) -> bool:
        return self._cancelled

    def cancel(self) -> None:
        """Returns at once. Any thread, callback or signal handler may call it, any number of times."""
        self._cancelled = True
        for listener in self._listeners.copy().values():
            listener()


@contextmanager
def on_cancel(token: Cancel | None, listener: Callable[[], None]) -> Iterator[None]:
    """`listener` is called on the thread that cancels, perhaps twice, and perhaps just after the block."""
    token, key = token or Cancel(), object()
    token._listeners[key] = listener
    try:
        if token.cancelled:
            listener()
        yield
    finally:
        del token._listeners[key]
