"""A YAML reader that stops at the stated limits, before aliases or nesting can cost anything."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import AliasEvent

from verilane.contracts import limits


class YamlLimitError(MarkedYAMLError):
    """`problem` names the limit."""


def bounded_yaml(text: str) -> YAML:
    """A reader for `text`."""
    if len(text) > limits.YAML_CHARACTERS:
        raise YamlLimitError(problem=f"longer than {limits.YAML_CHARACTERS:,} characters")
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _Composer
    yaml.composer.warn_double_anchors = False
    return yaml


class _Composer(Composer):
    """Counts an alias as all that it stands for."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._level = self._deepest = self._values = self._characters = 0
        self._sizes: dict[Any, tuple[int, int, int]] = {}
        """The levels, values and characters of each finished node that has an anchor."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        if isinstance(event, AliasEvent):
            node = super().compose_node(parent, index)
            if node not in self._sizes:
                problem = "endless with aliases expanded, since one stands for itself"
                raise YamlLimitError(problem=problem, problem_mark=event.start_mark)
            self._add(*self._sizes[node], event.start_mark)
            return node
        deepest, values, characters = self._deepest, self._values, self._characters
        self._deepest = 0
        text = getattr(event, "value", None)
        is_key = index is None and parent is not None and text is not None
        self._add(int(text is None), int(not is_key), len(text or ""), event.start_mark)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        if event.anchor is not None:
            self._sizes[node] = (
                self._deepest - self._level,
                self._values - values,
                self._characters - characters,
            )
        self._deepest = max(self._deepest, deepest)
        return node

    def _add(self, levels: int, values: int, characters: int, mark: Any) -> None:
        self._deepest = max(self._deepest, self._level + levels)
        self._values += values
        self._characters += characters
        for count, limit, problem in (
            (self._deepest, limits.YAML_DEPTH, "nested deeper than {:,} levels"),
            (self._values, limits.YAML_VALUES, "more than {:,} values"),
            (self._characters, limits.YAML_EXPANDED_CHARACTERS, "more than {:,} characters"),
        ):
            if count > limit:
                raise YamlLimitError(problem=f"{problem.format(limit)}, aliases expanded", problem_mark=mark)
