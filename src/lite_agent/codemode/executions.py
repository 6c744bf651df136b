"""The programs of a session and of its subagents, as its log has them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lite_agent.codemode import notes
from lite_agent.codemode.executor import File
from lite_agent.core import Context, SessionState, StorageError
from lite_agent.core.state import State
from lite_agent.core.storedform import decode

_SUBAGENT = "agent:"


@dataclass(frozen=True, slots=True)
class Execution:
    """One program of a session. It is `unfinished` if it runs, waits, or was interrupted."""

    call_id: str
    """The id of its `run_code` call: the `parent_id` of the calls that it made."""
    code: str
    status: notes.Status = "unfinished"
    output: str = ""
    error: str | None = None
    files: tuple[File, ...] = ()
    """Those that capabilities wrote for it, and then those that its own code wrote."""
    subagent: str | None = None
    """Whose it is: what follows `name:` in that subagent's `agent_id`; `outer/inner` if nested."""


def executions(session: SessionState | Context[Any]) -> list[Execution]:
    """A session's executions, oldest first, and then those of each of its subagents."""
    kinds = [notes.KIND, notes.FILES, *(it for it in session.kinds if it.startswith(_SUBAGENT))]
    return list(_of_tree({kind: session.entries(kind) for kind in kinds}, None))


def _of_tree(log: Mapping[str, Sequence[Any]], subagent: str | None) -> Iterator[Execution]:
    yield from _of_agent(log, subagent)
    for kind, batches in log.items():
        if kind.startswith(_SUBAGENT):
            child = "/".join(filter(None, [subagent, kind.removeprefix(_SUBAGENT)]))
            yield from _of_tree(_unfolded(batches, child), child)


def _of_agent(log: Mapping[str, Sequence[Any]], subagent: str | None) -> Iterator[Execution]:
    found: dict[str, Execution] = {}
    for note in notes.readable(log.get(notes.KIND, ())):
        if note["note"] == "began":
            found[note["id"]] = Execution(note["call_id"], note["code"], subagent=subagent)
        elif note["note"] == "ended":
            told = {key: note[key] for key in ("status", "output", "error")}
            files = tuple(map(notes.restored, note["files"]))
            found[note["id"]] = replace(found[note["id"]], files=files, **told)
    latest: dict[str, dict[str, Any]] = {}
    for note in notes.readable(log.get(notes.FILES, ())):
        latest.setdefault(note["id"], {})[note["place"]] = note["file"]
    for id, execution in found.items():
        written = [notes.restored(it) for it in latest.get(id, {}).values() if it is not None]
        # A program that works in the workspace itself sees the capabilities' files as its own.
        yield replace(execution, files=tuple(dict.fromkeys([*written, *execution.files])))


def _unfolded(batches: Sequence[Any], subagent: str) -> Mapping[str, Sequence[Any]]:
    """The notes in a log that `SubagentLog` has put in its parent's."""
    lines: list[str] = []
    try:
        for batch in batches:
            lines[batch["after"] :] = batch["entries"]
        return State(decode(line.encode()).entry for line in lines).notes
    except (LookupError, TypeError, ValueError) as error:
        raise StorageError(f"The log of subagent {subagent!r} cannot be read: {error}.") from error
