"""Strings to look out for in text that arrives in chunks."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

CALL, END_CALL = "<tool_call>", "</tool_call>"
THINK, END_THINK = "<think>", "</think>"


class Form(NamedTuple):
    """A mark as a pattern, with the pattern of its beginnings and the length of the longest."""

    whole: str
    beginning: str
    reach: int


class Marks:
    """Finds any of some marks."""

    def __init__(self, marks: Iterable[str], *forms: Form) -> None:
        literals = sorted({mark for mark in marks if mark}, key=len)
        beginnings = {mark[:length] for mark in literals for length in range(1, len(mark))}
        whole = [*map(re.escape, literals), *[form.whole for form in forms]]
        begun = [*map(re.escape, beginnings), *[form.beginning for form in forms]]
        self._whole = re.compile("|".join(whole) or "(?!)")
        self._begun = re.compile(rf"(?:{'|'.join(begun) or '(?!)'})\Z")
        self._reach = max([0, *map(len, literals), *[form.reach for form in forms]])

    def find(self, text: str, start: int = 0, *, patient: bool = False) -> tuple[int, str | None]:
        """The first mark and its place; or else None, and the place where one may be beginning.

        A `patient` search does not report a mark while one that began before it may yet end.
        """
        found, near_end = self._whole.search(text, start), len(text) - self._reach
        if found and (not patient or found.start() <= near_end):
            return found.start(), found.group()
        begun = self._begun.search(text, max(start, near_end))
        if found and (not begun or found.start() <= begun.start()):
            return found.start(), found.group()
        return begun.start() if begun else len(text), None
