"""JSON from an agent, a model or a check. Whatever takes the value later may recurse through it."""

import json
from typing import Any

from verilane.contracts import limits


class TooDeepError(ValueError):
    def __init__(self) -> None:
        super().__init__(f"nested deeper than {limits.JSON_DEPTH} levels")


def load_json(text: str | bytes, **options: Any) -> Any:
    """As `json.loads`, but every failure is a ValueError."""
    try:
        value = json.loads(text, **options)
    except RecursionError:
        raise TooDeepError from None
    level = [value]
    for _ in range(limits.JSON_DEPTH + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return value
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    raise TooDeepError
