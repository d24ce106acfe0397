"""The values in a server's settings that must not show in anything that it says, or that is said of it.

The run's `Secrets` also refuse a patch that holds one, and so take only what is surely a credential and too
long to occur by chance. These may be a project's name or a short password, and are only hidden.
"""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from verilane.policy.secrets import Secrets

_TELLING = re.compile(r"(?:key|token|secret|pass(?:w(?:or)?d)?|pwd|credentials?|auth|sig(?:nature)?)$", re.I)
_LOGIN = re.compile(r"://([^\s:/@]*)(?::([^\s/]*))?@")
_QUERY = re.compile(r"[?&;]([^\s=&;?#]+)(?:=([^\s&#]*))?")
_DISTINCT = 8
"""A shorter value is as likely to be an ordinary word, such as `true`."""


class Veil:
    def __init__(self) -> None:
        self._patterns: dict[str, re.Pattern[str]] = {}

    def hide(self, value: str) -> None:
        """Whatever it is. A short one is hidden where it stands as a word."""
        value = value.strip()
        spellings = {value, unquote(value), unquote_plus(value), quote(value, safe=""), quote_plus(value)}
        spellings |= {each for text in spellings for each in (json.dumps(text)[1:-1], repr(text)[1:-1])}
        for text in filter(str.strip, spellings):
            word = re.escape(text)
            self._patterns[text] = re.compile(word if len(text) >= _DISTINCT else rf"(?<!\w){word}(?!\w)")

    def hide_setting(self, name: str, value: str) -> None:
        if len(value) >= _DISTINCT or _TELLING.search(name):
            self.hide(value)
        self.hide_parts(value)

    def hide_parts(self, text: str) -> None:
        """The login and the query values of any URL in `text`."""
        for user, password in _LOGIN.findall(text):
            if password:
                self.hide(password)
                self.hide(f"{user}:{password}")
            elif len(user) >= _DISTINCT:  # It may be a token.
                self.hide(user)
        for name, value in _QUERY.findall(text.partition("://")[2]):
            if value and not (len(value) >= _DISTINCT or _TELLING.search(name)):
                self.hide(f"{name}={value}")
            elif value or len(name) >= _DISTINCT:
                self.hide(value or name)

    def hide_arguments(self, words: Sequence[str]) -> None:
        for before, word in pairwise(words):
            name, _, value = word.partition("=")
            if before.startswith("-") and "=" not in before and not word.startswith("-"):
                name, value = (before, word) if _TELLING.search(before) else (name, value)
            if _TELLING.search(name):
                self.hide(value)
            self.hide_parts(word)

    def cover(self, text: str, secrets: Secrets) -> str:
        """What lies within one of `secrets` is left to them, since they would not know the remains."""
        spans = [
            match.span()
            for value, pattern in self._patterns.items()
            if value in text
            for match in pattern.finditer(text)
        ]
        if not spans:
            return text
        known = [(each.start, each.end) for each in secrets.find(text)]
        merged: list[tuple[int, int]] = []
        for start, end in sorted([*spans, *known], key=lambda span: (span[0], -span[1])):
            if merged and start < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            else:
                merged.append((start, end))
        pieces, position, theirs = [], 0, set(known)
        for start, end in merged:
            if (start, end) not in theirs:
                pieces += [text[position:start], "[redacted]"]
                position = end
        return "".join([*pieces, text[position:]])
