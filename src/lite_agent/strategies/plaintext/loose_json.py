"""JSON as models write it. Slips of spelling are forgiven; nothing missing is ever supplied."""

from __future__ import annotations

import json
import re
from math import isfinite
from typing import Any

from lite_agent.core import jsonable
from lite_agent.strategies.plaintext.cursor import Cursor, Steps, Take
from lite_agent.strategies.plaintext.marks import Form, Marks

_BREAKS = ("<", "`", "\nAction", "\nObservation", "\nFinal Answer")
# Runs of brackets and plain strings are taken in one step, where a chunk happens to hold them.
_STRUCTURE = Marks([*"}]'", *_BREAKS], Form(r'[{\[]+|"(?:[^"\\\n]*+")?', "(?!)", 0))
_ESCAPE = Form(r"\\[^\n]", r"\\", 1)
_IN_STRING = {quote: Marks([quote, "\n"], _ESCAPE) for quote in "\"'"}
_IN_TEXT = Marks(['"', "\\"])

_MORE = re.compile(r"\s*[,}\]]")
_KEY = re.compile(r"""[\s}\]]*+(?:,\s*+[a-z_]\w*+|,?\s*+["'][\w -]++["']) ?:""")

_TOKEN = re.compile(
    r""" "(?:[^"\\]++|\\.)*+"? | '(?:[^'\\]++|\\.)*+'? | ,(?=\s*+[}\]]) | \w++(?:\s*+:)? """,
    re.VERBOSE | re.DOTALL,
)
_QUOTING = re.compile(r'\\.|"', re.DOTALL)
_SPELLINGS = {"True": "true", "False": "false", "None": "null", ",": ""}
_REQUOTED = {"\\'": "'", '"': '\\"'}
_HIGH_SURROGATE = re.compile(r"\\u[dD][89abAB]")
_LOW_SURROGATE = re.compile(r"\\u[dD][c-fC-F][0-9a-fA-F]{2}")


def parse(text: str) -> Any:
    """Read JSON, or raise `ValueError`.

    Forgiven are trailing commas, single quotes, bare keys, line breaks in strings, and Python's
    `True`, `False` and `None`.
    """
    try:
        try:
            return jsonable(_DECODER.decode(text))
        except json.JSONDecodeError:
            return jsonable(_DECODER.decode(_TOKEN.sub(_respelled, text)))
    except RecursionError:
        raise ValueError("the value nests too deeply") from None


def scan(cursor: Cursor, take: Take, *, depth: int = 0, lines: bool = True) -> Steps[bool]:
    """Hand over the object or array that begins here, and say whether it was closed.

    It breaks off before a tag, fence or label outside a string; without `lines`, also at a line
    break inside one. `depth` counts the brackets that the caller has read.
    """
    quote = ""
    while mark := (yield from cursor.until(_IN_STRING[quote] if quote else _STRUCTURE, take)):
        if mark in _BREAKS or (mark == "\n" and not lines):
            break
        take(cursor.skip(mark))
        if mark in "\"'":
            quote = "" if quote else mark
        elif mark[0] in "{[":
            depth += len(mark)
        elif mark in "}]" and (depth := depth - 1) == 0:
            return True
    return False


def written(cursor: Cursor, *, depth: int = 0) -> Steps[str]:
    """All that `scan` hands over, as one text."""
    pieces: list[str] = []
    yield from scan(cursor, pieces.append, depth=depth)
    return "".join(pieces)


def closed_early(cursor: Cursor) -> Steps[bool]:
    """Whether keys follow the call just scanned, which a bracket too early has then left out."""
    if not (yield from cursor.match(_MORE, 8)):
        return False
    return bool((yield from cursor.match(_KEY, 100)))


def stream_string(cursor: Cursor, take: Take) -> Steps[bool]:
    """Hand over the text of the string that was just opened, and say whether it was closed."""
    while (mark := (yield from cursor.until(_IN_TEXT, take))) == "\\":
        escape = yield from cursor.peek(2)
        if escape == "\\u":
            escape = yield from cursor.peek(6)
        if _HIGH_SURROGATE.match(escape) and _LOW_SURROGATE.match(
            pair := (yield from cursor.peek(12)), 6
        ):
            escape = pair
        try:
            meant = json.loads(f'"{escape}"')
        except ValueError:  # such as LaTeX's \( or Python's \'
            escape = escape[:2]
            meant = _REQUOTED.get(escape, escape)
        cursor.skip(escape)
        take(meant)
    cursor.skip(mark or "")
    return mark is not None


def _respelled(token: re.Match[str]) -> str:
    text = token[0]
    if text[0] in "\"'":
        if len(text) < 2 or text[-1] != text[0]:
            raise ValueError("a string is not closed")
        return '"' + _QUOTING.sub(lambda it: _REQUOTED.get(it[0], it[0]), text[1:-1]) + '"'
    if text.endswith(":"):
        return f'"{text[:-1].rstrip()}":'
    return _SPELLINGS.get(text, text)


def _finite(text: str) -> float:
    if not isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)
