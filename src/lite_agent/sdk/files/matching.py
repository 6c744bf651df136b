"""Finding the lines of a file that match, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator
from io import BufferedReader

from anyio.from_thread import check_cancelled

from lite_agent.sdk.files.encoding import HEAD, as_text, decode_remaining, is_binary
from lite_agent.sdk.files.errors import FileError
from lite_agent.sdk.files.patterns import MATCH_SECONDS, Regex
from lite_agent.sdk.files.results import Match

MAX_LINE = 2 << 20
"""A longer line is searched in pieces that overlap."""

_OVERLAP = 4096
_BLOCK = 1 << 16
_SHOWN = 300
_GLANCE_SECONDS = 0.05


def matches(file: BufferedReader, name: str, pattern: Regex, plain: bool) -> Iterator[Match]:
    """The matches in a text file. A `plain` pattern that matches a line matches its block too."""
    if is_binary(file.read(HEAD)):
        return
    number, reported, carried = 1, 0, ""
    with as_text(file) as source:
        if source.encoding.startswith("utf-32"):  # which ripgrep cannot read
            return
        while block := source.read(_BLOCK):
            check_cancelled()
            block = carried + decode_remaining(block + source.readline(MAX_LINE))
            if not plain or _may_match(pattern, block):
                for at, line in enumerate(block.removesuffix("\n").split("\n"), number):
                    if at > reported and (text := _excerpt(pattern, line, name, at)) is not None:
                        reported = at
                        yield Match(name, at, text)
            number += block.count("\n")
            carried = block[-_OVERLAP:].rpartition("\n")[2]


def _may_match(pattern: Regex, block: str) -> bool:
    try:
        return pattern.search(block, timeout=_GLANCE_SECONDS) is not None
    except TimeoutError:
        return True


def _excerpt(pattern: Regex, line: str, name: str, number: int) -> str | None:
    check_cancelled()
    try:
        found = pattern.search(line, concurrent=True, timeout=MATCH_SECONDS)
    except (TimeoutError, MemoryError):
        raise FileError(
            f"The pattern is too slow on line {number} of {name!r}. Avoid a repeat within a "
            "repeat, such as (a+)+, and a leading .*"
        ) from None
    if found is None:
        return None
    start = max(0, min(found.start() - _SHOWN // 3, len(line) - _SHOWN))
    stop = start + _SHOWN
    return ("…" if start else "") + line[start:stop] + ("…" if stop < len(line) else "")
