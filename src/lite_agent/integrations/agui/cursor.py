"""What a client has been told, small enough to be an event's id."""

from __future__ import annotations

import re
import zlib
from dataclasses import dataclass

END = "end"
"""The id of a stream's last event."""

_ID = re.compile(r"\d{1,12}(?:(?:\.\d{1,12}){5})?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Told:
    """The start of a text, by its length and its checksum."""

    length: int = 0
    checksum: int = 0

    def plus(self, text: str) -> Told:
        """This, and more."""
        checksum = zlib.crc32(text.encode(errors="surrogatepass"), self.checksum)
        return Told(self.length + len(text), checksum)

    def begins(self, text: str) -> bool:
        """Whether the text goes on from this."""
        return Told().plus(text[: self.length]) == self


@dataclass(frozen=True, slots=True)
class Cursor:
    """The log up to `entry`, some of a reply that was not stored yet, and `step` events more."""

    entry: int
    step: int = 0
    thought: Told = Told()
    text: Told = Told()

    @classmethod
    def parse(cls, id: str) -> Cursor:
        """Read an event's id, or raise `ValueError`."""
        if not _ID.fullmatch(id):
            raise ValueError("it is no id of this server's")
        entry, step, *told = [*map(int, id.split(".")), 0, 0, 0, 0, 0][:6]
        return cls(entry, step, Told(*told[:2]), Told(*told[2:]))

    def __str__(self) -> str:
        thought, text = self.thought, self.text
        rest = self.step, thought.length, thought.checksum, text.length, text.checksum
        return ".".join(map(str, (self.entry, *rest))) if any(rest) else str(self.entry)


STALE = Told(0, 1)
"""The start of no text, so a client that was told this is owed a snapshot."""
