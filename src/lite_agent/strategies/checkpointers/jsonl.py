"""One session as a JSON Lines file: a header, then a line for each entry.

    {"layout":"lite-agent/file","version":1,"session":"s1"}
    {"n":1,"end":2,"entry":{"any":"JSON object, byte for byte"}}
    {"n":2,"end":2,"text":"any other entry"}

Invariants:
- `n` counts from 1, and `end` is the number of the batch's last entry. A batch counts once its
  last line is whole. What follows the last such line is a torn write, and is dropped.
- A write that is cut leaves a prefix of itself. So a bad line that has a line end is damage.
- The head is read from the file's end and an entry is found by bisection. Nothing is cached, so
  nothing is stale.
- What editors change is ignored: a BOM, CRLF, blank lines, and the last line end.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple, NoReturn
from urllib.parse import quote, unquote_to_bytes

from lite_agent.core import StorageError
from lite_agent.strategies.checkpointers.contract import (
    DamageError,
    check_layout,
    damaged,
    id_bytes,
    id_text,
    page_of,
)
from lite_agent.strategies.checkpointers.disk import BLOCK_BYTES, lines_backwards

LAYOUT, VERSION = "lite-agent/file", 1

_START = re.compile(rb'\s*\{\s*"n": ?(\d{1,18}), ?"end": ?(\d{1,18}), ?"(entry|text)": ?')
_BREAKS = re.compile("[\r\n\x85\u2028\u2029]")


class Line(NamedTuple):
    """An entry, its number, and the number of its batch's last entry."""

    n: int
    end: int
    entry: bytes


def header(session_id: str) -> bytes:
    """A file's first line."""
    fields = {"layout": LAYOUT, "version": VERSION, "session": quote(id_bytes(session_id))}
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def first_line(file: BinaryIO) -> bytes:
    """The first line that is not blank."""
    return next((raw for raw in file if raw.decode("utf-8-sig", "replace").strip()), b"")


def session_in(file: BinaryIO) -> str | None:
    """The id that a header names."""
    try:
        return id_text(unquote_to_bytes(json.loads(first_line(file))["session"]))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def batch(entries: Sequence[bytes], head: int) -> bytes:
    """The lines of one append."""
    end = head + len(entries)
    return b"".join(
        b'{"n":%d,"end":%d,%b}\n' % (n, end, _field(entry))
        for n, entry in enumerate(entries, head + 1)
    )


def _field(entry: bytes) -> bytes:
    if _is_object(entry):
        return b'"entry":' + entry
    return b'"text":' + json.dumps(entry.decode(errors="surrogateescape")).encode()


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


# It only checks, so `len` stands in for `int`, which refuses a number of over 4,300 digits.
_STRICT = json.JSONDecoder(parse_constant=_refuse, parse_int=len)


def _is_object(entry: bytes, *, if_too_deep: bool = False) -> bool:
    """Whether an entry is a JSON object on one line.

    What is too deep to check depends on the stack, so a reader must take what a writer would not.
    """
    if not (entry.startswith(b"{") and entry.endswith(b"}")):
        return False
    try:
        text = entry.decode()
        _STRICT.decode(text)
    except ValueError:
        return False
    except RecursionError:
        return if_too_deep
    return not _BREAKS.search(text)


def _parse(raw: bytes) -> Line | None:
    start, raw = _START.match(raw), raw.rstrip()
    if not start or not raw.endswith(b"}") or not 0 < int(start[1]) <= int(start[2]):
        return None
    value = raw[start.end() : -1]
    if start[3] == b"text":
        try:
            value = json.loads(value).encode(errors="surrogateescape")
        except (ValueError, AttributeError, RecursionError):
            return None
    elif not _is_object(value, if_too_deep=True):
        return None
    return Line(int(start[1]), int(start[2]), value)


class LogFile:
    """An open file, whose whole batches end at offset `stop` with entry number `head`."""

    def __init__(self, file: BinaryIO, session_id: str) -> None:
        self._file = file
        self._session_id = session_id
        first = first_line(file)
        self._head = self.stop = 0
        self._has_damaged_end = False
        self._damage_at: int | None = None  # the offset of a bad line that a read has met
        # A power cut can leave a new file empty, or with part of its header.
        if first.endswith(b"\n") or not header(session_id).startswith(first.rstrip(b"\0")):
            self._check_header(first)
            self._start = file.tell()
            try:
                self._head, self.stop = self._last_batch()
            except DamageError:
                self._has_damaged_end, self.stop = True, file.seek(0, os.SEEK_END)

    @property
    def head(self) -> int:
        """The number of the last entry. If the end is damaged, that is not known."""
        if self._has_damaged_end:
            raise self._damage()
        return self._head

    def lead(self) -> bytes:
        """What has to be written at `stop` before another batch."""
        if not self.stop:
            return header(self._session_id)
        self._file.seek(self.stop - 1)
        return b"" if self._file.read(1) == b"\n" else b"\n"

    def page(self, after: int) -> list[bytes]:
        """The next entries. Damage before them makes no difference, and damage after ends them."""
        if after >= self._head and not self._has_damaged_end:
            return []
        start = self._find(after)
        page = page_of(self._session_id, self._entries(start, after), after, after)
        if self._damage_at is not None:
            # Where numbers repeat, as after a merge, the next read might miss the damage.
            last = after + len(page)
            if 0 < self._head <= last or self._find(last) >= self._damage_at:
                error = self._damage()
                error.last_sound_page = page
                raise error
        return page

    def _entries(self, offset: int, after: int) -> Iterator[tuple[int, bytes]]:
        number, has_arrived = after + 1, not after
        for raw in self._forwards(offset, self.stop):
            if not has_arrived:
                found = int(start[1]) if (start := _START.match(raw)) else 0
                has_arrived = found >= after
                if found <= after:
                    continue
            if (line := _parse(raw)) is None or line.n != number:
                self._damage_at = self._file.tell() - len(raw)
                raise self._damage()
            yield number, line.entry
            number += 1
        if number <= self._head or self._has_damaged_end:
            raise self._damage()

    def _check_header(self, raw: bytes) -> None:
        try:
            fields = json.loads(raw)
        except (ValueError, RecursionError):
            fields = None
        place = f"Session {self._session_id!r} ({self._file.name})"
        if not isinstance(fields, dict) or fields.get("layout") != LAYOUT:
            raise StorageError(
                f"{place} is damaged before entry 1: its first line is not a session's header, in "
                "UTF-8 and ended by LF or CRLF. Nothing was changed."
            )
        check_layout(place, fields.get("version"), VERSION)

    def _last_batch(self) -> tuple[int, int]:
        """The number of the last whole batch's last entry, and the offset after its line."""
        torn: Line | None = None  # the earliest line seen of a batch that has no end
        for offset, raw in lines_backwards(self._file, self._start):
            if raw.isspace():
                continue
            line = _parse(raw)
            if line is None and not raw.endswith(b"\n"):
                continue
            if line is None or (torn and line.n != torn.n - 1):
                raise self._damage()
            if line.n == line.end:
                return line.n, offset + len(raw)
            if torn and line.end != torn.end:
                raise self._damage()
            torn = line
        if torn and torn.n != 1:
            raise self._damage()
        return 0, self._start

    def _forwards(self, offset: int, stop: int) -> Iterator[bytes]:
        self._file.seek(offset)
        while offset < stop and (raw := self._file.readline(stop - offset)):
            offset += len(raw)
            if not raw.isspace():
                yield raw

    def _find(self, after: int) -> int:
        """The offset of a line at, or shortly before, entry number `after`."""
        low, number, high = self._start, 1, self.stop
        while number < after and high - low > BLOCK_BYTES:
            middle = self._file.seek((low + high) // 2)
            offset = middle + len(self._file.readline(high - middle))
            start = _START.match(self._file.read(80)) if offset < high else None
            if start and number < int(start[1]) <= after:
                low, number = offset, int(start[1])
            else:
                high = middle
        return low

    def _damage(self) -> DamageError:
        """Name the first line that is wrong."""
        number, before, why = 1, None, "it changed while it was read"
        self._file.seek(0)
        skipped = self._file.read(self._start).count(b"\n")
        for place, raw in enumerate(self._file, skipped + 1):
            if raw.isspace():
                continue
            line, where = _parse(raw), f"line {place} of {self._file.name}"
            if line is None:
                why = f"{where} is not JSON with the keys n, end, and entry or text, in that order"
            elif line.n != number:
                why = f"{where} has entry {line.n} in its place"
            elif before and before.n < before.end and line.end != before.end:
                why = f"{where} is not of the batch that the line before it began"
            else:
                number, before = number + 1, line
                continue
            break
        return damaged(self._session_id, number, why)
