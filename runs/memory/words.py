"""Compare texts by their words, in any script."""

import re
import sqlite3
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import pairwise

# In a handful of notes, bm25 cannot tell that these say nothing.
_FILLERS = re.compile(
    "a|an|and|are|as|at|be|by|do|for|from|i|if|in|is|it|not|of|on|or|so|that|the|this|to|we|when|with|you"
)
_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
# Thai and Lao, Burmese, Khmer, kana, and Korean, which joins its particles to the word.
_UNSPACED = re.compile(f"([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u31ff\uac00-\ud7af{_HAN}]+)")
_HUMPS = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_TOKENIZER = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
_QUERY_CHARACTERS, _QUERY_WORDS = 100_000, 2000


def gist(text: str) -> str:
    """What two notes share if they differ only in case, spacing or a final full stop."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub("(?<![./ ])[.\u3002\u0964\u06d4]$", "", plain)  # The dots of `./...` or `add .` count.


def ranked(texts: Sequence[str], about: str) -> list[int]:
    """The positions of the texts that share a word with `about`, the best first.

    The index is made for each search. So it cannot be damaged or out of date, keeps no forgotten word,
    and weighs a word by these texts alone.
    """
    words = dict.fromkeys(_words(about[:_QUERY_CHARACTERS]))
    if not (texts and (telling := [word for word in words if not _FILLERS.fullmatch(word)])):
        return []
    query = " OR ".join(f'"{word}"' for word in telling[:_QUERY_WORDS])
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute(f'CREATE VIRTUAL TABLE words USING fts5(text, tokenize = "{_TOKENIZER}")')
        rows = enumerate(" ".join(_words(text)) for text in texts)
        index.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", rows)
        search = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words), rowid"
        return [position for (position,) in index.execute(search, (query,))]


def _words(text: str) -> Iterator[str]:
    """`parseDate` counts whole and as two words. Scripts without spaces count in pairs of characters."""
    text = unicodedata.normalize("NFKC", text)
    # `\w` leaves out marks, which are the vowels of Hindi or Thai.
    gaps = {ord(each): " " for each in set(text) if unicodedata.category(each)[0] not in "LNM"}
    for piece in _UNSPACED.sub(r" \1 ", text.translate(gaps)).split():
        if len(piece) > 1 and _UNSPACED.match(piece):
            yield from map("".join, pairwise(piece))
            yield from re.findall(f"[{_HAN}]", piece)
        else:
            yield from map(str.casefold, dict.fromkeys([piece, *_HUMPS.split(piece)]))
