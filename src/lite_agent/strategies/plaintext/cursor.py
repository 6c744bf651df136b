"""A place in text that arrives in chunks.

A parser is a generator over these steps, and yields when it needs more text.

Invariants:
- A step's result depends on the text alone, never on where its chunks split.
- No step goes back, and none looks ahead more than a stated reach. So the work is linear.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Sequence
from typing import TypeAlias, TypeVar

from lite_agent.strategies.plaintext.marks import Marks

T = TypeVar("T")

Steps: TypeAlias = Generator[None, None, T]
Take: TypeAlias = Callable[[str], object]

_SPACE = re.compile(r"\s*")


class Cursor:
    """The text not yet read. Once it has `ended`, no step waits."""

    def __init__(self) -> None:
        self.ended = False
        self.cut = False
        """Whether the text ended before its writer was done."""
        self._chunks: list[str] = []
        self._text = ""
        self._place = 0
        self._passed = 0

    def add(self, chunk: str) -> None:
        """Make more text available."""
        self._chunks.append(chunk)
        dropped = max(self._place - 2, 0)  # two characters stay for `previous`
        self._text = self._text[dropped:] + chunk
        self._place -= dropped
        self._passed += dropped

    def so_far(self) -> str:
        """All that has been read. This copies the text, so ask once."""
        return "".join(self._chunks)[: self._passed + self._place]

    @property
    def previous(self) -> str:
        """The last two characters read."""
        return self._text[max(self._place - 2, 0) : self._place]

    def skip(self, text: str) -> str:
        """Go past `text`, which a step has found to come next."""
        self._place += len(text)
        return text

    def until(self, marks: Marks, take: Take) -> Steps[str | None]:
        """Hand over text up to the next mark, and return that unread; None at the end."""
        while True:
            place, mark = marks.find(self._text, self._place, patient=not self.ended)
            if mark is None and self.ended and not self.cut:
                place = len(self._text)
            if place > self._place:
                take(self.skip(self._text[self._place : place]))
            if mark is not None:
                return mark
            if self.ended:
                self._place = len(self._text)  # the beginning of a mark that was cut off
                return None
            yield

    def peek(self, length: int = 1) -> Steps[str]:
        """The next characters, unread. They are fewer only at the end."""
        while len(self._text) - self._place < length and not self.ended:
            yield
        return self._text[self._place : self._place + length]

    def match(self, pattern: re.Pattern[str], reach: int) -> Steps[re.Match[str] | None]:
        """What matches here within `reach`, unread. More text must not be able to lengthen it."""
        while True:
            found = pattern.match(self._text, self._place, self._place + reach)
            if found or self.ended or len(self._text) - self._place >= reach:
                return found
            yield

    def accept(self, text: str) -> Steps[bool]:
        """Go past `text` if it comes next."""
        while not self._text.startswith(text, self._place):
            ahead = self._text[self._place : self._place + len(text)]
            if self.ended or not text.startswith(ahead):
                return False
            yield
        self.skip(text)
        return True

    def opens_with(self, texts: Sequence[str]) -> Steps[bool]:
        """Whether one of `texts` comes next, unread, after at most 40 characters of white space."""
        length = 1
        while len(ahead := (yield from self.peek(length))) == length:
            words = ahead.lstrip()
            if words in texts:
                return True
            if length - len(words) > 40 or not any(text.startswith(words) for text in texts):
                break
            length += 1
        return False

    def run(self, characters: re.Pattern[str] = _SPACE) -> Steps[str]:
        """Read a run of `characters`, a pattern such as `[a-z]*`; by default, white space."""
        pieces = []
        while True:
            found = characters.match(self._text, self._place)
            pieces.append(self.skip(found[0] if found else ""))
            if self.ended or self._place < len(self._text):
                return "".join(pieces)
            yield
