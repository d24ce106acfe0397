"""Recognise credentials by their shape, to refuse them in a patch and to keep them off the screen.

Only shapes that an issuer documents are listed. Guessing from entropy would refuse honest work.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from urllib.parse import unquote

# Not in the middle of a word, though an escape such as \n may come before.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=\\u00[0-9a-f]{2}))"
# What stands between the lines of a key that was pasted into source code.
_GLUE = r"""(?:\\[nr]|[\s"'+,\\#]){0,80}"""
_OPENAI_IN_BASE64 = "Lm9wZW5haS5jb2|5vcGVuYWkuY29t|ub3BlbmFpLmNvb"  # ".openai.com", at each offset
_PRIVATE_KEY = "a private key"
_SHAPES = [
    # (what it is, text that every match holds, pattern)
    (
        _PRIVATE_KEY,
        "PRIVATE KEY",
        rf"-----BEGIN [A-Z ]{{0,24}}PRIVATE KEY[A-Z ]{{0,8}}-----{_GLUE}"
        rf"(?:[\w-]{{1,20}}: [^\n\\]{{1,80}}{_GLUE}){{0,3}}(?:[A-Za-z0-9+/=]{{20,}}+{_GLUE})+",
    ),
    ("an AWS access key", "IA", rf"{_START}(?:AKIA|ASIA)[A-Z0-9]{{16}}(?![A-Za-z0-9])"),
    (
        "an AWS secret key",
        "",
        r"""(?i:aws_?secret_?(?:access_?)?key)["']?\s{0,8}[:=]\s{0,8}["']?[A-Za-z0-9/+]{40}(?![\w/+])""",
    ),
    ("a GitHub token", "gh", rf"{_START}gh[pousr]_[A-Za-z0-9]{{36,}}"),
    ("a GitHub token", "github_pat_", r"github_pat_\w{60,}"),
    ("a GitLab token", "glpat-", r"glpat-[\w-]{20,}"),
    ("an Anthropic key", "sk-ant-", rf"{_START}sk-ant-[a-z]{{2,8}}\d\d-[\w-]{{32,}}"),
    ("an OpenAI key", "sk-", rf"{_START}sk-(?:(?:proj|svcacct|admin)-[\w-]{{40,}}|[A-Za-z0-9]{{48}}\b)"),
    # What agent CLIs keep in their login files, which we never read and an agent can.
    (
        "a ChatGPT login",
        "eyJ",
        # Nothing is scanned twice, or a long run of starts would take quadratic time.
        rf"{_START}eyJ(?:(?![_-]eyJ)[\w-])++\.(?>[\w-]*?(?:{_OPENAI_IN_BASE64}))[\w-]*+\.[\w-]{{20,}}",
    ),
    ("a Google access token", "ya29.", rf"{_START}ya29\.[\w-]{{60,}}"),
    ("a refresh token", "refresh", r"""(?<=refresh_token":) ?"(?:rt[_.]|1//)[\w./-]{40,}"""),
    ("an OpenRouter key", "sk-or-", r"sk-or-v1-[a-f0-9]{64}"),
    ("a Google API key", "AIza", rf"{_START}AIza[\w-]{{35}}(?![\w+/-])"),
    ("a Google OAuth secret", "GOCSPX-", r"GOCSPX-[\w-]{28}"),
    ("a Slack token", "xox", rf"{_START}xox[abeprs]-\d{{6,}}-[A-Za-z0-9-]{{10,}}"),
    ("a Slack webhook", "hooks.slack.com", r"hooks\.slack\.com/services/T\w{6,}/B\w{6,}/\w{20,}"),
    ("a Stripe key", "k_live_", rf"{_START}[sr]k_live_[A-Za-z0-9]{{20,}}"),
    ("an npm token", "npm_", rf"{_START}npm_[A-Za-z0-9]{{36}}\b"),
    ("a PyPI token", "pypi-AgE", r"pypi-AgE[\w-]{50,}"),
    ("a Hugging Face token", "hf_", rf"{_START}hf_[A-Za-z0-9]{{34}}\b"),
    ("a SendGrid key", "SG.", rf"{_START}SG\.[\w-]{{22}}\.[\w-]{{43}}"),
    ("an Azure storage key", "AccountKey=", r"AccountKey=[A-Za-z0-9+/]{86}=="),
    ("an age key", "AGE-SECRET-KEY-1", r"AGE-SECRET-KEY-1[A-Z0-9]{58}"),
]
_PLACEHOLDER = re.compile(r"EXAMPLE|[xX]{8}|0{16}|(?i:placeholder|your[_-]?(?:api|key|token))")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.I)
_URL_PASSWORD = re.compile(r"://[^\s:/@]*:([^\s/]+)@")
_SHORTEST_VALUE = 12


@dataclass(frozen=True)
class Secret:
    kind: str
    start: int
    end: int


@cache
def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.ASCII)


def _secret_parts(name: str, value: str) -> Iterator[tuple[str, str]]:
    if _SECRET_NAME.search(name):
        yield f"the value of {name}", value
    for password in _URL_PASSWORD.findall(value):
        for spelling in dict.fromkeys([password, unquote(password)]):
            yield f"the password in {name}", spelling


class Secrets:
    """The known shapes, plus the values of the credentials that this run hands out."""

    def __init__(self, variables: Iterable[tuple[str, str]] = ()) -> None:
        self._values: list[tuple[str, str, str]] = []
        self.add(variables)

    def add(self, variables: Iterable[tuple[str, str]]) -> None:
        """Some credentials are only known once the run is under way."""
        for name, whole in variables:
            for kind, value in _secret_parts(name, whole):
                if (
                    len(value) >= _SHORTEST_VALUE
                    and (shape := (kind, value, re.escape(value))) not in self._values
                ):
                    self._values.append(shape)

    def adopt(self, other: "Secrets") -> None:
        """Some were handed out by an earlier run, to a server that is still there."""
        self._values += [shape for shape in other._values if shape not in self._values]

    def find(self, text: str) -> Iterator[Secret]:
        if len(text) < _SHORTEST_VALUE:
            return
        for shape in (*self._values, *_SHAPES):
            kind, hint, source = shape
            for match in _pattern(source).finditer(text) if hint in text else ():
                if shape in self._values or not _PLACEHOLDER.search(match[0][:200]):
                    yield Secret(kind, match.start(), match.start() + len(match[0].rstrip("\"'+,\\# \r\n")))

    def unfinished(self, text: str) -> int:
        """Where the end of `text` begins to spell one of the values. Its length if it does not."""
        starts = [
            at
            for _, value, _ in self._values
            for at in range(max(len(text) - len(value), 0), len(text))
            if text[at] == value[0] and value.startswith(text[at:])
        ]
        return min(starts, default=len(text))

    def redact(self, text: str) -> str:
        pieces, position = [], 0
        for secret in sorted(self.find(text), key=lambda found: found.start):
            if secret.start >= position:
                pieces += [text[position : secret.start], "[redacted]"]
            position = max(position, secret.end)
        return "".join([*pieces, text[position:]])


def why_unshowable(request: str) -> str | None:
    """A private key's header lines are free text, so its redaction could hide a command from the user."""
    if any(secret.kind == _PRIVATE_KEY for secret in Secrets().find(request)):
        return "it holds a private key, so the user cannot be shown all of it"
    return None
