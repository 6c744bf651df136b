"""A session's log told as events, for a reader in any process."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator
from dataclasses import replace

import anyio

from lite_agent.core import Checkpointer, ConfigError, Event, SessionNotFoundError, SessionState
from lite_agent.core import entries as e
from lite_agent.core.asking import resolution
from lite_agent.core.events import (
    ApprovalRequest,
    CompactionEvent,
    Custom,
    Diagnostic,
    Done,
    ErrorEvent,
    InputRequest,
    MessageEvent,
    Steer,
    ToolCallStart,
    ToolResultEvent,
    ToolUse,
)
from lite_agent.core.model import NO_USAGE
from lite_agent.core.replica import Replica
from lite_agent.core.results import snapshot
from lite_agent.core.state import State
from lite_agent.core.storedform import decode

_POLL_SECONDS = 0.25
_EDITS = (e.Seeded, e.Edited, e.Withdrawn, e.Rewound, e.Reissued)


class Follower:
    """Reads a session from a place in its log. Iterating it waits for more, for ever.

    An entry is at most one event, whose `seq` is the entry's number. Deltas are not stored.
    """

    def __init__(self, checkpointer: Checkpointer, session_id: str, after: int) -> None:
        if type(after) is not int or after < 0:
            raise ConfigError(f"after= is an entry's number, from 0 up; not {after!r}.")
        self._checkpointer = checkpointer
        self._replica = Replica(session_id)
        self._after = after
        self._usage = NO_USAGE  # of the run that the log has come to
        self._unread: deque[Event] = deque()

    @property
    def state(self) -> SessionState:
        """The session, as far as it has been read."""
        return snapshot(self._replica.session_id, self._replica.state)

    @property
    def head(self) -> int:
        """The number of the last entry that has been read."""
        return self._replica.state.head

    async def read(self) -> list[Event]:
        """The events that are new, if any. A deleted session raises `SessionNotFoundError`."""
        await self._take_new()
        events, self._unread = list(self._unread), deque()
        return events

    def __aiter__(self) -> AsyncIterator[Event]:
        return self

    async def __anext__(self) -> Event:
        while not self._unread:
            await self._take_new()
            if not self._unread:
                await anyio.sleep(_POLL_SECONDS)
        return self._unread.popleft()

    async def _take_new(self) -> None:
        replica = self._replica
        if await replica.stored_head(self._checkpointer) == replica.state.head:
            return
        page = await replica.next_page(self._checkpointer)
        if page is None:
            raise SessionNotFoundError(f"Session {replica.session_id!r} was deleted.")
        while page:
            await replica.take(page, self._take)
            page = await replica.read(self._checkpointer, replica.state.head)

    def _take(self, line: bytes) -> None:
        replica, state = self._replica, self._replica.state
        entry = replica.parse(line)
        if isinstance(entry, e.RunStarted):
            self._usage = NO_USAGE
        elif isinstance(entry, e.Spent):
            self._usage += entry.usage
        event, before = self._event_of(entry, state), len(state.messages)
        replica.fold(entry, line)
        if isinstance(entry, _EDITS):
            reason = entry.reason if isinstance(entry, e.Edited) else entry.kind
            event = CompactionEvent(reason, before, len(state.messages))
        if event is not None and state.head > self._after:
            self._unread.append(replace(event, seq=state.head, time=decode(line).at))

    def _event_of(self, entry: e.Entry, state: State) -> Event | None:
        """What an entry tells, given the state before it."""
        match entry:
            case e.Prompted(message):
                return Steer(message)
            case e.Delivered(number) if number in state.inbox:
                return Steer(state.inbox[number].message)
            case e.Replied(message=reply):
                return MessageEvent(reply)
            case e.Nested(parent, call):
                return ToolUse(call, parent)
            case e.Started(call_id) if call_id in state.calls:
                return ToolCallStart(state.calls[call_id].call)
            case e.Finished(result) if record := state.calls.get(result.call_id):
                is_first = record.result is None
                return ToolResultEvent(record.call, result, record.parent_id) if is_first else None
            case e.Asked(pending=pending):
                return (ApprovalRequest if pending.kind == "approval" else InputRequest)(pending)
            case e.Decided(id, decision) if id in state.asks:
                return resolution(state.asks[id], decision)
            case e.Noted(name, data):
                return Custom(name, data)
            case e.AbortRequested() if state.running:
                return Diagnostic("abort_requested", "The run was asked to abort.")
            case e.RunEnded("error"):
                return ErrorEvent("LiteAgentError", "The run failed. Its own process knows why.")
            case e.RunEnded(reason) if reason != "error":
                session_id = self._replica.session_id
                return Done(reason, state.text, self._usage, session_id, state.pending)
        return None
