"""Bytes as text, and the differences between texts.

A text is held with no BOM, with LF where the file has only CRLF, and with one more LF at its end.
So every line ends alike, and a change of encoding or of line ends touches no line.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from loro import Diff, TextDelta

from lite_agent.integrations.loro.documents import load
from lite_agent.strategies.text import encoding_of

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16-le", "utf-16-be")  # as stored; UTF-16 has a BOM
_DIFF_MILLISECONDS = 2000


@dataclass(frozen=True, slots=True)
class Text:
    """A text file's lines, and how they are saved."""

    lines: str
    encoding: str = "utf-8"
    crlf: bool = False

    @classmethod
    def of(cls, data: bytes) -> Text | None:
        """None for what is not text."""
        found = encoding_of(data, "utf-8")
        encoding = "utf-8-sig" if found.bom and found.codec == "utf-8" else found.codec
        try:
            text = data.removeprefix(found.bom).decode(found.codec)
        except UnicodeDecodeError:
            return None
        if "\0" in text or encoding not in _ENCODINGS:
            return None
        crlf = 0 < text.count("\r\n") == text.count("\n") and "\r\r\n" not in text
        return cls((text.replace("\r\n", "\n") if crlf else text) + "\n", encoding, crlf)

    def encode(self) -> bytes:
        """The file's bytes."""
        if self.encoding not in _ENCODINGS:
            raise ValueError(f"the encoding {self.encoding!r:.40} is unknown")
        bom = "\ufeff" if self.encoding.startswith("utf-16") else ""
        text = self.lines.removesuffix("\n")
        return (bom + (re.sub("\r?\n", "\r\n", text) if self.crlf else text)).encode(self.encoding)


class Hunk(NamedTuple):
    """Whole lines, from one character to another, and what replaces them."""

    start: int
    end: int
    lines: str

    @property
    def inside(self) -> int:
        """Where the new lines go. At an edge, they could change places with another agent's."""
        return min(self.start + 1, self.end)

    def collides(self, other: Hunk) -> bool:
        """Whether both cannot be had without a choice."""
        if not (self.lines or other.lines):
            return False
        if self.start < other.end and other.start < self.end:
            return True
        return bool(self.lines and other.lines) and self.inside == other.inside


def hunks(old: str, new: str) -> list[Hunk]:
    """What turns one text into another, in order. If that is too slow to find, all is replaced."""
    doc = load()
    text = doc.get_text("text")
    text.insert(0, old)
    doc.commit()
    before = doc.oplog_frontiers
    try:
        text.update_by_line(new, False, _DIFF_MILLISECONDS)
    except ValueError:
        return [Hunk(0, len(old), new)]
    doc.commit()
    found: list[Hunk] = []
    position = 0
    for _, diff in doc.diff(before, doc.oplog_frontiers).get_diff():
        for delta in diff.diff if isinstance(diff, Diff.Text) else ():
            if isinstance(delta, TextDelta.Retain):
                position += delta.retain
                continue
            continues = found and found[-1].end == position
            start, _, lines = found.pop() if continues else Hunk(position, position, "")
            if isinstance(delta, TextDelta.Insert):
                lines += delta.insert
            elif isinstance(delta, TextDelta.Delete):
                position += delta.delete
            found.append(Hunk(start, position, lines))
    return found
