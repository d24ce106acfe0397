"""The URLs that a repository may travel by."""

import re
from collections.abc import Sequence

from verilane.contracts.errors import UsageError

_HOST = r"(?:[A-Za-z0-9][\w.-]*|\[[0-9a-fA-F:]+\])"
_USER = r"(?:\w[\w.-]*@)"
_PATH = r"[\w.~+/-]+"
_FORMS = {
    "https": rf"https://{_HOST}(?::\d+)?/{_PATH}",
    "http": rf"http://{_HOST}(?::\d+)?/{_PATH}",
    "git": rf"git://{_HOST}(?::\d+)?/{_PATH}",
    "ssh": rf"ssh://{_USER}?{_HOST}(?::\d+)?/{_PATH}|{_USER}{_HOST}:(?!-){_PATH}",
    "file": rf"file:///{_PATH}",
}


def protocol_of(url: str) -> str:
    """Refuses all but a plain URL. The error leaves it out, since it may hold a token."""
    found = next((name for name, form in _FORMS.items() if re.fullmatch(form, url, re.ASCII)), None)
    if found and not {".", ".."} & set(re.split("[/:]", url)):
        return found
    raise UsageError(
        "bad_repo_url",
        "--repo-url takes a plain URL such as https://HOST/PATH or git@HOST:PATH, with no password, token, "
        "`..` or escape in it. Workers fetch with their own credentials.",
    )


def is_listed(url: str, allowed: Sequence[str]) -> bool:
    """An entry is a whole URL or, if it ends in `/`, the start of many."""
    return any(url == entry or (entry.endswith("/") and url.startswith(entry)) for entry in allowed)
