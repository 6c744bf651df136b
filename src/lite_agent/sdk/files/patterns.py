"""Regular expressions and globs from a model or a repository, which must not hang the process.

`re` can be neither interrupted nor run beside other threads, so both are matched by `regex`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import TypeAlias

import regex
from wcmatch import glob

from lite_agent.sdk.files.errors import FileError

Regex: TypeAlias = "regex.Pattern[str]"

MATCH_SECONDS = 1.0
_MAX_LENGTH = 10_000
_MAX_REPEATS = 20_000  # `regex` writes counted repeats out in memory
_RECURSIVE = re.compile(r"(?<!\\)(\\\\)*\(\?(R|[-+]?\d|&|P[>&])")  # (?R), (?1), (?&name), (?P>name)
_VERBOSE = re.compile(r"\(\?[a-zA-Z01]*x[a-zA-Z01-]*[:)]")  # its spaces could hide a repeat's count
_GLOB = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.CASE | glob.FORCEUNIX


def compile_regex(pattern: str, ignore_case: bool) -> Regex:
    """A regular expression, or `FileError`."""
    if len(pattern) > _MAX_LENGTH or _repeats(pattern) > _MAX_REPEATS:
        raise FileError(
            f"A pattern has at most {_MAX_LENGTH:,} characters and {_MAX_REPEATS:,} repeats."
        )
    if _RECURSIVE.search(pattern) or _VERBOSE.search(pattern):
        raise FileError("A pattern cannot be recursive or verbose.")
    try:
        flags = regex.VERSION0 | regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0)
        return regex.compile(pattern, flags, cache_pattern=False)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        raise FileError(
            f"The pattern is not a regular expression: {error}. Put \\ before a literal ( [ or *."
        ) from None


def _repeats(pattern: str) -> int:
    """A bound on how often a part is written out. Only the count of a group can multiply others."""
    counts = [(close, int(it[:9])) for close, it in re.findall(r"(\)?)\{0*(\d+)", pattern)]
    of_groups = math.prod(max(count, 1) for close, count in counts if close)
    return of_groups * max(1, sum(count for close, count in counts if not close))


def compile_glob(pattern: str) -> Callable[[str], bool]:
    """A test of whole paths, with `*`, `?`, `[...]`, `{a,b}` and `**`; or `FileError`."""
    try:
        if len(pattern) > _MAX_LENGTH:
            raise ValueError(f"it has over {_MAX_LENGTH:,} characters")
        choices, _ = glob.translate(pattern, flags=_GLOB)
        compiled = regex.compile("|".join(choices) or "(?!)", regex.VERSION0)
    except Exception as error:  # wcmatch's errors have no public base
        raise FileError(f"The glob {pattern[:200]!r} cannot be used: {error}.") from None

    def test(path: str) -> bool:
        try:
            return compiled.match(path, timeout=MATCH_SECONDS) is not None
        except TimeoutError:
            raise FileError(f"The glob {pattern!r} is too slow: it has too many `*`.") from None

    return test
