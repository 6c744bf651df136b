"""What code mode keeps in a session's log, under the kind `codemode`.

Each note has `v`, `note` (which of these it is), `tool` and `id`, the execution's:
- `began`: `call_id`, `code`, `seed`, `effects`, and `needs`: whether it may read earlier variables.
- `saved`: `state`, the interpreter before it (zlib, base64), and `names`, its variables.
- `seen`: `readings` of the clock, or `answered`: which calls were answered next, where that was
  open. It is staged before the calls that depend on it, so it is stored if they are.
- `ended`: `status`, `output`, `error`, `files`, and `left`: null if there are no variables, or
  else a random name for the interpreter's state, which no fork or rewind can mistake for its own.
"""

from __future__ import annotations

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from lite_agent.codemode.executor import File
from lite_agent.core import Context, SessionState, StorageError

KIND = "codemode"
VERSION = 1
MAX_SAVED_BYTES = 2**20
"""How large an interpreter's state may be, compressed, to be put in the log."""

Status: TypeAlias = Literal["ok", "error", "stopped", "unfinished"]


@dataclass(frozen=True, slots=True)
class Execution:
    """One program of a session. It is `unfinished` if it runs, waits, or was interrupted."""

    call_id: str
    """The id of its `run_code` call: the `parent_id` of the calls that it made."""
    code: str
    status: Status = "unfinished"
    output: str = ""
    error: str | None = None
    files: tuple[File, ...] = ()


def executions(session: SessionState | Context[Any]) -> list[Execution]:
    """A session's executions, oldest first: `executions(await agent.state(session_id))`."""
    found: dict[str, Execution] = {}
    for note in map(_checked, session.entries(KIND)):
        if note["note"] == "began":
            found[note["id"]] = Execution(note["call_id"], note["code"])
        elif note["note"] == "ended":
            files = tuple(
                File(it["path"], it["size"], None if it["data"] is None else b64decode(it["data"]))
                for it in note["files"]
            )
            told = {key: note[key] for key in ("status", "output", "error")}
            found[note["id"]] = replace(found[note["id"]], files=files, **told)
    return list(found.values())


@dataclass(slots=True)
class Journal:
    """The notes of one execution, and how the one before it left the interpreter."""

    ctx: Context[Any]
    tool: str
    id: str
    began: Mapping[str, Any] | None = None
    saved: Mapping[str, Any] | None = None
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
            if journal.began is None:
                own.append(note)
                journal.began = note if note["note"] == "began" else None
        for note in reversed(own):
            journal.saved = note if note["note"] == "saved" else journal.saved
            journal.readings += note.get("readings", ())
            journal.answered += [note["answered"]] if "answered" in note else []
        return journal

    def add(self, note: str, **data: object) -> None:
        """Stage a note, to be stored with the next write."""
        self.ctx.append(
            KIND, {"v": VERSION, "note": note, "tool": self.tool, "id": self.id, **data}
        )


def stored(files: Iterable[File]) -> list[dict[str, object]]:
    """Files as a note has them."""
    return [{"path": it.path, "size": it.size, "data": _text(it.content)} for it in files]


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
