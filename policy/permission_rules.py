"""One `permit:` or `forbid:` line, and what it matches."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import get_args

from verilane.contracts.approvals import Effect
from verilane.contracts.errors import UsageError
from verilane.contracts.mcp import TOOL_PREFIX
from verilane.policy.paths import PathRules
from verilane.policy.shell import UNKNOWN, Segment
from verilane.policy.wrappers import program_of

# Any other variable may change what a program runs, as PATH, LD_PRELOAD and GIT_PAGER do.
_HARMLESS = re.compile(
    r"(?:CI|LANG|LC_\w+|TZ|NO_COLOR|FORCE_COLOR|COLUMNS|NODE_ENV|RUST_BACKTRACE|RUST_LOG"
    r"|PYTHON(?:UNBUFFERED|HASHSEED|DONTWRITEBYTECODE))=[\w.:+-]*"
)


class Rule:
    def __init__(self, line: str) -> None:
        self.line = line
        effect, colon, pattern = (part.strip() for part in line.partition(":"))
        if effect not in get_args(Effect):
            raise self._bad("it must start with read, modify or execute, as in `execute:git log*`")
        if colon and not pattern:
            raise self._bad(f"nothing follows the colon. `{effect}` alone covers everything")
        self.effect, self.pattern = effect, pattern
        self.names_tools = effect == "execute" and pattern.startswith(TOOL_PREFIX)
        """It is about MCP tools. As a command, `mcp__x__*` would permit `mcp__x__/../anything`."""
        if effect == "execute":
            self._command = self._command_pattern()
        elif pattern.startswith(("!", "~")):
            raise self._bad("its glob starts at the repository's root, and cannot be negated")
        else:
            try:
                self._paths = PathRules(deny=[pattern or "**"])
            except UsageError as error:
                raise self._bad(error.message.rstrip(".")) from None

    def covers(self, effect: Effect, path: str) -> bool:
        return effect == self.effect and self._paths.refusal(path) is not None

    def covers_tool(self, effect: Effect, name: str) -> bool:
        """An MCP tool, by its name or as one of everything with that effect."""
        if self.names_tools:
            return _fits(self.pattern, name)
        return effect == self.effect and self.pattern in ("", "*")

    def surely_matches(self, segment: Segment) -> bool:
        """For `permit`: the command as it is spelled, whatever its unknown parts turn out to be."""
        if self.names_tools:
            return False
        telling = [each for each in segment.assignments if not _HARMLESS.fullmatch(each)]
        forms = ([*segment.assignments, *segment.words], [*telling, *segment.words])
        return self.effect == "execute" and any(
            _fits(pattern, _joined(words))
            for words in forms
            for pattern in (self._command, self._command.removesuffix(" *"))
        )

    def may_match(self, segment: Segment) -> bool:
        """For `forbid`: in any spelling, with further arguments, and whatever is unknown in it."""
        if self.effect != "execute" or self.names_tools:
            return False
        pattern = self._command.replace("\x1f", " ").removesuffix(" *")
        start = pattern.partition("*")[0]
        for form in map(" ".join, _spellings(segment)):
            known, unknown, _ = form.partition(UNKNOWN)
            if _fits(pattern, form) or _fits(f"{pattern} *", form):
                return True
            if unknown and (start.startswith(known) or ("*" in pattern and known.startswith(start))):
                return True
        return False

    def _command_pattern(self) -> str:
        lexer = shlex.shlex(self.pattern or "*", posix=False, punctuation_chars=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        try:
            words, tokens = shlex.split(self.pattern or "*"), list(lexer)
        except ValueError as error:
            raise self._bad(str(error).lower()) from None
        if any(re.fullmatch(r"[;&|<>]+", token) for token in tokens):
            raise self._bad("commands are judged one by one, so give a rule for each, without redirections")
        return _joined(words)

    def _bad(self, why: str) -> UsageError:
        return UsageError("bad_rule", f"The rule `{self.line}` cannot be used: {why}.")


def _joined(words: Sequence[str]) -> str:
    """A blank inside a word must not pass for the end of that word."""
    return " ".join(word.replace(" ", "\x1f") for word in words)


def _spellings(segment: Segment) -> Iterator[Sequence[str]]:
    program, arguments = program_of(segment), segment.words[1:]
    yield segment.words
    yield (program, *arguments)
    yield (*segment.assignments, *segment.words)
    # `git -C . push` is `git push`. Any option may have taken the word after it.
    for index, word in enumerate(arguments[:32]):
        if not (word.startswith("-") or (index and arguments[index - 1].startswith("-"))):
            break
        yield (program, *arguments[index + 1 :])


def _fits(pattern: str, text: str) -> bool:
    """`*` stands for anything, and nothing else is special."""
    first, *rest = pattern.split("*")
    if not rest or not text.startswith(first):
        return pattern == text
    at = len(first)
    for piece in rest[:-1]:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text[at:].endswith(rest[-1])
