"""What code mode keeps in a session's log, under the kind `codemode`.

Each note has `v`, `note` (which of these it is), `tool` and `id`, the execution's:
- `began`: `call_id`, `code`, `seed`, `effects`, and `needs`: whether it may read earlier variables.
- `saved`: only in older logs, with the fields of the lazy note below.
- `seen`: `readings` of the clock, or `answered`: which calls were answered next, where that was
  open. It is staged before the calls that depend on it, so it is stored if they are.
- `ended`: `status`, `output`, `error`, `files`, and `left`: null if there are no variables, or
  else a random name for the interpreter's state, which no fork or rewind can mistake for its own.

The interpreter as it was before an execution is a lazy note, under the kind `codemode.saved:SEED`:
`v`, `state` (zlib, base64), `names`, its variables; `defined`, those that are functions; and
`has_files`. The seed is that of `began`, so each attempt at an execution has a kind of its own.

Under the kind `codemode.file` is each change that a capability made to a file for an execution:
`v`, `id`, `place` (the absolute path), `file` (as in `ended`; null once it is deleted), and `kept`:
how many bytes of content the execution's notes of this kind hold so far.
"""

from __future__ import annotations

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from lite_agent.codemode.executor import File
from lite_agent.core import Context, StorageError

KIND = "codemode"
FILES = "codemode.file"
_SAVED = "codemode.saved"
VERSION = 1
MAX_SAVED_BYTES = 2**20
"""How large an interpreter's state may be, compressed, to be put in the log."""

Status: TypeAlias = Literal["ok", "error", "stopped", "unfinished"]


@dataclass(slots=True)
class Journal:
    """The notes of one execution, and how the one before it left the interpreter."""

    ctx: Context[Any]
    tool: str
    id: str
    began: Mapping[str, Any] | None = None
    _saved: Mapping[str, Any] | None = None
    readings: list[float] = field(default_factory=list)
    answered: list[list[int]] = field(default_factory=list)
    before: Mapping[str, Any] | None = None
    """The last note of the execution before."""

    @classmethod
    def read(cls, ctx: Context[Any], tool: str, id: str) -> Journal:
        """Read back from the end of the log, as far as is needed."""
        journal, own = cls(ctx, tool, id), []
        for note in map(_checked, reversed(ctx.entries(KIND))):
            if note["tool"] != tool:
                continue
            if note["id"] != id:
                journal.before = note
                break
            if journal.began is None:  # what is older belongs to an attempt that came to nothing
                own.append(note)
                if note["note"] == "began":
                    journal.began = note
        for note in reversed(own):
            if note["note"] == "saved":
                journal._saved = note
            if "answered" in note:
                journal.answered.append(note["answered"])
            journal.readings += note.get("readings", ())
        return journal

    def add(self, note: str, **data: object) -> None:
        """Stage a note, to be stored with the next write."""
        self.ctx.append(
            KIND, {"v": VERSION, "note": note, "tool": self.tool, "id": self.id, **data}
        )

    def save(self, seed: int, **interpreter: object) -> None:
        """Stage the interpreter's state, which stays out of memory."""
        self.ctx.append(f"{_SAVED}:{seed}", {"v": VERSION, **interpreter}, lazy=True)

    async def saved(self, seed: int) -> Mapping[str, Any] | None:
        """What `save` was given, if anything."""
        return next(readable(await self.ctx.read(f"{_SAVED}:{seed}")), self._saved)


def readable(notes: Iterable[Any]) -> Iterator[Any]:
    """The notes, or `StorageError` at one of another version."""
    return map(_checked, notes)


def stored(files: Iterable[File]) -> list[dict[str, object]]:
    """Files as a note has them."""
    return [{"path": it.path, "size": it.size, "data": _text(it.content)} for it in files]


def restored(file: Mapping[str, Any]) -> File:
    """One of the files that `stored` was given."""
    content = None if file["data"] is None else b64decode(file["data"])
    return File(file["path"], file["size"], content)


def packed(state: bytes | None) -> str | None:
    """An interpreter's state as a note has it, unless it is too large. This may take a while."""
    small = zlib.compress(state, 1) if state and len(state) <= 32 * MAX_SAVED_BYTES else None
    return _text(small) if small and len(small) <= MAX_SAVED_BYTES else None


def unpacked(text: str) -> bytes:
    """What `packed` was given, or `ValueError`."""
    try:
        return zlib.decompressobj().decompress(b64decode(text), 32 * MAX_SAVED_BYTES)
    except zlib.error as error:
        raise ValueError(str(error)) from error


def _text(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()


def _checked(note: Any) -> Any:
    if note.get("v") != VERSION:
        raise StorageError(
            f"The session has a code mode note of version {note.get('v')!r}, and this lite-agent "
            f"reads version {VERSION}. Upgrade it."
        )
    return note
