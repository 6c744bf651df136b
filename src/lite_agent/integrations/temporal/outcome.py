"""How a run ended. It goes from worker to client by the session's log, and not by Temporal."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from lite_agent.core import (
    OutputError,
    Pending,
    RunResult,
    SessionState,
    StopReason,
    StorageError,
    jsonable,
)

T = TypeVar("T")

KIND = "temporal.outcome"
VERSION = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How a run on a worker ended. The conversation and its usage are in `Fleet.sessions`."""

    session_id: str
    stop_reason: StopReason
    text: str = ""
    """The text of the last reply."""
    output: Any = None
    """The run's output as JSON data, or None if it ended without one."""
    pending: tuple[Pending, ...] = ()
    """The calls that wait for a decision."""


def note_of(id: str, result: RunResult[Any]) -> dict[str, Any]:
    """The entry for a result. An output that is just the text is left out."""
    note = {
        "v": VERSION,
        "id": id,
        "stop_reason": result.stop_reason,
        "text": result.text,
        "pending": jsonable(result.pending),
        "messages": len(result.messages),
    }
    try:
        output = jsonable(result.output, fallback=str)
    except OutputError:
        output = None
    return note if output == result.text else note | {"output": output}


def of_runs(state: SessionState) -> list[dict[str, Any]]:
    """A session's entries, without those that only repeat an old answer."""
    return [it for it in state.entries(KIND) if not it.get("repeated")]


def outcome_of(session_id: str, note: dict[str, Any]) -> Outcome:
    """Read an entry."""
    if note["v"] != VERSION:
        raise StorageError(
            f"Session {session_id!r} has an outcome of format {note['v']}. Upgrade lite-agent."
        )
    return Outcome(
        session_id=session_id,
        stop_reason=note["stop_reason"],
        text=note["text"],
        output=note.get("output", note["text"]),
        pending=tuple(parsed(Pending, it) for it in note["pending"]),
    )


def parsed(kind: type[T], data: object) -> T:
    """JSON data as one of the kernel's dataclasses."""
    value: T = _adapter(kind).validate_python(data)  # type: ignore[arg-type]
    return value


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
