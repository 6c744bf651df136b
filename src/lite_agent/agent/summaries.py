"""What an application lists of its sessions: titles, metadata and the calls that wait.

A run's last entry sums the session up, so a session that waits for nothing is known from the end of
its log. Any other is loaded.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from lite_agent.core import ConfigError, Pending, SessionInfo, StorageError
from lite_agent.core.log import entries as e
from lite_agent.core.log import reader
from lite_agent.core.log.store import StoredLog
from lite_agent.core.log.stored import decode, to_json
from lite_agent.foundation.frozen import frozen
from lite_agent.foundation.jsonform import jsonable

MAX_LABELS = 16_384
_TAIL_ENTRIES = 16
_POSTED = (e.Labelled, e.Queued, e.AbortRequested)  # what is added to a session from outside


@frozen
class SessionSummary:
    """A line of a list of sessions. With an `error`, its log could not be read."""

    id: str
    updated_at: datetime
    title: str
    metadata: Mapping[str, Any]
    pending: tuple[Pending, ...] = ()
    """What waits for a person, also in a subagent in the background."""
    error: StorageError | None = None


def relabelled(old: e.Labelled | None, title: object, metadata: object) -> e.Labelled:
    """Labels with a caller's changes, or `ConfigError`."""
    old, metadata = old or e.Labelled("", {}), {} if metadata is None else metadata
    if not isinstance(title, str | None):
        raise ConfigError(f"A session's title is a string, not {title!r}.")
    if not isinstance(metadata, Mapping) or not all(isinstance(key, str) for key in metadata):
        raise ConfigError(f"A session's metadata is a dict with string keys, not {metadata!r}.")
    try:
        merged = {**old.metadata, **jsonable(dict(metadata))}
        kept = {key: value for key, value in merged.items() if value is not None}
        new = e.Labelled(old.title if title is None else title, kept)
        size = len(new.title) + len(to_json(kept))
    except ValueError as error:
        raise ConfigError(f"A session's metadata must be JSON: {error}") from error
    if size > MAX_LABELS:
        raise ConfigError(
            f"A session's title and metadata may take {MAX_LABELS:,} characters; "
            f"these take {size:,}. Nothing was changed."
        )
    return new


def carried(labels: e.Labelled | None) -> list[tuple[str, e.Entry]]:
    """What gives a copy its original's labels, wherever it was cut."""
    return [(e.ROOT, labels)] if labels else []


async def summary_of(log: StoredLog, info: SessionInfo) -> SessionSummary | None:
    """A listed session, or None if it has been deleted since."""
    if not (head := await log.head()):
        return None
    labels, pending = await _labels_if_nothing_waits(log, head), None
    if labels is None:
        state = (await reader.load(log, head)).state
        labels, pending = state.labels or e.Labelled("", {}), state.tree.waiting.values()
    return SessionSummary(
        info.id, info.updated_at, labels.title, labels.metadata, tuple(pending or ())
    )


async def _labels_if_nothing_waits(log: StoredLog, head: int) -> e.Labelled | None:
    """None if the end of the log does not tell."""
    try:
        tail = await _entries(log, head - 1, head)
        while 0 < len(tail) < min(head, _TAIL_ENTRIES) and isinstance(tail[0], _POSTED):
            if not (before := await _entries(log, head - len(tail) - 1, head - len(tail))):
                return None
            tail = before + tail
        match next((it for it in reversed(tail) if not isinstance(it, _POSTED)), None):
            case e.RunEnded(summary=e.Summary(head=as_of, waiting=0, labels=labels)):
                if as_of < head - len(tail):  # entries came between the summary and its write
                    tail = await _entries(log, as_of, head)
            case _:
                return None
    except ValueError:  # loading it says why
        return None
    for entry in tail[as_of - head :]:
        if isinstance(entry, e.Asked | e.Rewound):
            return None
        if isinstance(entry, e.Labelled):
            labels = entry
    return labels or e.Labelled("", {})


async def _entries(log: StoredLog, after: int, last: int) -> list[e.Entry]:
    return [decode(line).entry for line in await log.lines(after, last)]
