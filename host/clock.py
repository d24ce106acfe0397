"""Time limits that stand still while a person is being waited for."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import anyio


class Clock:
    def __init__(self) -> None:
        self.waited = 0.0
        """The seconds that it has stood still."""
        self._left: dict[anyio.CancelScope, float] = {}
        """Each limit, and while the clock stands, the seconds that it has left."""
        self._standing = False

    @contextmanager
    def limit(self, seconds: float) -> Iterator[anyio.CancelScope]:
        """As `anyio.move_on_after`."""
        with anyio.move_on_after(seconds) as scope, self.governing(scope):
            yield scope

    @contextmanager
    def governing(self, scope: anyio.CancelScope) -> Iterator[None]:
        self._left[scope] = math.inf
        if self._standing:
            self._hold(scope)
        try:
            yield
        finally:
            del self._left[scope]

    @contextmanager
    def stopped(self) -> Iterator[None]:
        assert not self._standing, "one question is asked at a time"
        self._standing, began = True, anyio.current_time()
        for scope in self._left:
            self._hold(scope)
        try:
            yield
        finally:
            self._standing, now = False, anyio.current_time()
            self.waited += now - began
            for scope, left in self._left.items():
                scope.deadline = now + left

    def _hold(self, scope: anyio.CancelScope) -> None:
        self._left[scope], scope.deadline = scope.deadline - anyio.current_time(), math.inf
