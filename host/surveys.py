"""What is found out about the machine once for a command, and again for each call of a long-lived program."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

_Survey = TypeVar("_Survey", bound=Callable[..., Any])
_clears: list[Callable[[], None]] = []


def surveyed(survey: _Survey) -> _Survey:
    cached = lru_cache(maxsize=8)(survey)
    _clears.append(cached.cache_clear)
    return cast(_Survey, cached)


def forget_surveys() -> None:
    for clear in _clears:
        clear()
