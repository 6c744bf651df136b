"""One client's stream of one run.

Invariants:
- Messages come from the log, so any process can tell them, and a lost connection loses none.
- The events for an entry depend only on the log and the cursor, so a client goes on from any event.
- Deltas run ahead of the log. If the stored reply does not go on from them, as after a retry, a
  snapshot takes them back.
- The log before the transcript's start is read only for a snapshot, which has every message.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Literal, TypeAlias

import ag_ui.core as ag

from lite_agent import Sessions
from lite_agent.agent import Follower
from lite_agent.core import Event, SessionState, TextDelta
from lite_agent.core.events import Custom, ToolProgress
from lite_agent.integrations.agui.cursor import END, STALE, Cursor
from lite_agent.integrations.agui.feed import NOTICES_KEPT, Draft, Feed
from lite_agent.integrations.agui.notes import MARK, STATE, latest, note_of
from lite_agent.integrations.agui.transcript import (
    BEGINNING,
    PartialSnapshot,
    Place,
    Transcript,
    thought_id,
)

Frame: TypeAlias = tuple[str, ag.BaseEvent]
"""An event, after its id."""

_NEW_HISTORY = ("seeded", "rewound")


class Stream:
    """Call `read`; then `open_run`, `open_thread` or `resume`; then `frames` until `over`."""

    def __init__(
        self, sessions: Sessions, session_id: str, follower: Follower, transcript: Transcript
    ) -> None:
        self.session_id = session_id
        self.transcript = transcript
        self.clients_results: dict[str, ag.ToolMessage] = {}
        """The tool messages that the client is known to have, by id."""
        self.over = False
        self._sessions = sessions
        self._follower = follower
        self._start = transcript.start
        self._earlier: list[ag.Message] | None = None if transcript.start.entry else []
        self._untaken: deque[Event] = deque()
        self._histories: dict[int, SessionState] = {}
        self._cursor = Cursor(0)
        self._draft: tuple[Draft, int] | None = None  # and how many of its deltas are told
        self._noticed: tuple[Feed, int] | None = None
        self._notices: deque[tuple[int, Custom | ToolProgress]] = deque(maxlen=NOTICES_KEPT)

    @classmethod
    def of(cls, sessions: Sessions, session_id: str, thread_id: str, start: Place) -> Stream:
        """A stream that will read a thread from a place on."""
        follower = sessions.follow(session_id, start.entry)
        return cls(sessions, session_id, follower, Transcript(thread_id, start))

    def successor(self) -> Stream | None:
        """A stream that reads on where this one ended, if it told all that it had read."""
        if self._untaken:
            return None
        self.transcript.forget_settled()
        return Stream(self._sessions, self.session_id, self._follower, self.transcript)

    @property
    def head(self) -> int:
        """How far the log has been read."""
        return self._follower.head

    @property
    def state(self) -> SessionState:
        """The session at `head`."""
        return self._follower.state

    async def read(self) -> None:
        """Fetch what is new in the log."""
        for event in await self._follower.read():
            if event.agent_id is not None:  # the client sees the call that delegated
                continue
            if event.type == "compaction" and event.reason in _NEW_HISTORY:
                self._histories[event.seq] = await self._sessions.state(self.session_id, event.seq)
            self._untaken.append(event)

    async def earlier_messages(self) -> list[ag.Message]:
        """Those before the transcript's start. This reads the whole log."""
        if self._earlier is None:
            whole = Stream.of(self._sessions, self.session_id, self.transcript.thread_id, BEGINNING)
            await whole.read()
            whole.resume(Cursor(self._start.entry))
            self._earlier = whole.transcript.messages
        return self._earlier

    def place_of(self, run_id: str) -> int | None:
        """The entry that names a run, if it is among those not yet taken."""
        marks = ((it.seq, note_of(it, MARK)) for it in self._untaken)
        return next((seq for seq, mark in marks if mark and mark["run_id"] == run_id), None)

    def resume(self, cursor: Cursor) -> None:
        """Go on after an event that the client has."""
        while self._untaken and self._untaken[0].seq <= cursor.entry:
            self._take(self._untaken.popleft())
        self._cursor = cursor

    def open_run(self, place: int) -> Frame:
        """Begin at the start of a run, for a client that has the messages before it."""
        self.resume(Cursor(place))
        return str(self._cursor), self.transcript.started()

    def open_thread(self) -> Frame:
        """Begin at the end of the log, for a client that has nothing."""
        self.resume(Cursor(self.head, text=STALE))
        return str(self._cursor), self.transcript.started()

    async def frames(self, feed: Feed | None) -> list[Frame]:
        """All that there is to tell now."""
        frames = list(self._frames(feed))
        for at, (id, event) in enumerate(frames):
            if isinstance(event, PartialSnapshot):
                messages = [*await self.earlier_messages(), *event.messages]
                frames[at] = id, ag.MessagesSnapshotEvent(messages=messages)
        return frames

    def _frames(self, feed: Feed | None) -> Iterator[Frame]:
        if self._cursor.text == STALE:
            if STATE in (state := self.state).kinds:
                yield str(self._cursor), ag.StateSnapshotEvent(snapshot=latest(state, STATE))
            yield self._snapshot()
        self._gather_notices(feed)
        while self._untaken and not self.over:
            yield from self._tell_notices(before=self._untaken[0].seq)
            yield from self._tell(self._untaken.popleft())
        if self.over:
            return
        yield from self._tell_notices(before=self.head + 1)
        if feed is None and not (state := self.state).running:
            self.over = True
            yield END, self.transcript.finished(self.transcript.end, state.pending)
        elif feed and feed.draft and self.transcript.replied_at <= feed.draft.after <= self.head:
            yield from self._tell_draft(feed.draft)

    def _take(self, event: Event) -> None:
        if history := self._histories.pop(event.seq, None):
            self.transcript.restart(event.seq, history.messages)
        self.transcript.take(event)

    def _tell(self, event: Event) -> Iterator[Frame]:
        if shared := note_of(event, STATE):  # a reply's deltas may be ahead of it
            self._cursor = replace(self._cursor, entry=event.seq, step=0)
            yield str(self._cursor), ag.StateSnapshotEvent(snapshot=shared["value"])
            return
        before, told = self._cursor, self._events_for(event)
        self._take(event)
        if told or event.type == "message":  # whose deltas may have told all of it
            self._cursor, self._draft = Cursor(event.seq), None
        if not told:
            return
        self.over = event.type in ("done", "error")
        ids = [str(replace(before, step=step)) for step in range(1, len(told))]
        ids.append(END if self.over else str(self._cursor))
        yield from list(zip(ids, told, strict=True))[before.step :]

    def _events_for(self, event: Event) -> list[ag.BaseEvent]:
        transcript, cursor = self.transcript, self._cursor
        if history := self._histories.get(event.seq):
            restarted = Transcript(transcript.thread_id)
            restarted.restart(event.seq, history.messages)
            state = ag.StateSnapshotEvent(snapshot=latest(history, STATE, {}))
            return (
                [restarted.snapshot(), state] if STATE in history.kinds else [restarted.snapshot()]
            )
        if (kept := transcript.kept_after(event)) is not None:
            return [transcript.snapshot(kept)]
        messages = transcript.messages_of(event)
        if not messages and event.type not in ("message", "done", "error"):
            return []
        reply = event.message if event.type == "message" else None
        told: list[ag.BaseEvent] = []
        if not self._goes_on(reply.reasoning if reply else "", reply.text if reply else ""):
            told, cursor = [transcript.snapshot()], Cursor(cursor.entry)
        for message in messages:
            if message.role == "tool" and message.tool_call_id in transcript.result_ids:
                has = self.clients_results.get(message.id)
                if has is None or has.content != message.content:  # an event would double it
                    told.append(transcript.snapshot([*transcript.messages, message]))
            elif message.role != "user":
                told += _rest_of(message, cursor)
            elif isinstance(message.content, str) and message.id != transcript.queued_id:
                told.append(_text(message.id, message.content, "user"))
            else:  # chunks carry no media, and would double what the client has already
                told.append(transcript.snapshot([*transcript.messages, message]))
        if event.type == "done" or event.type == "error":
            told.append(transcript.finished(event, event.pending if event.type == "done" else ()))
        return told

    def _goes_on(self, thought: str, text: str) -> bool:
        return self._cursor.thought.begins(thought) and self._cursor.text.begins(text)

    def _snapshot(self) -> Frame:
        self._cursor = Cursor(self._cursor.entry)
        return str(self._cursor), self.transcript.snapshot()

    def _tell_draft(self, draft: Draft) -> Iterator[Frame]:
        count = len(draft.deltas)
        if self._draft is not None and self._draft[0] is draft:
            runs = groupby(draft.deltas[self._draft[1] :], lambda it: isinstance(it, TextDelta))
            news = [(is_text, "".join(it.text for it in deltas)) for is_text, deltas in runs]
        else:
            thought = "".join(it.text for it in draft.deltas if not isinstance(it, TextDelta))
            text = "".join(it.text for it in draft.deltas if isinstance(it, TextDelta))
            if not self._goes_on(thought, text):
                yield self._snapshot()
            cursor = self._cursor
            news = [(False, thought[cursor.thought.length :]), (True, text[cursor.text.length :])]
        self._draft, id = (draft, count), self.transcript.reply_id
        for is_text, delta in news:
            if not delta:
                continue
            cursor = self._cursor
            if is_text:
                self._cursor = replace(cursor, text=cursor.text.plus(delta))
                yield str(self._cursor), _text(id, delta)
            else:
                self._cursor = replace(cursor, thought=cursor.thought.plus(delta))
                yield str(self._cursor), _thought(thought_id(id), delta)

    def _gather_notices(self, feed: Feed | None) -> None:
        """Take what has happened since this stream last looked, if the feed still has it."""
        seen, self._noticed = self._noticed, (feed, feed.noticed) if feed else None
        if seen is not None and (new := seen[0].noticed - seen[1]):
            self._notices += list(seen[0].notices)[-new:]

    def _tell_notices(self, before: int) -> Iterator[Frame]:
        """Those that came before an entry, so that none is told ahead of its call."""
        while self._notices and self._notices[0][0] < before:
            yield str(self._cursor), _notice(self._notices.popleft()[1])

    def hear(self, feed: Feed) -> None:
        """Tell a new run's progress from its beginning."""
        self._noticed = feed, 0


def _rest_of(message: ag.Message, cursor: Cursor) -> Iterator[ag.BaseEvent]:
    if message.role == "reasoning":
        if rest := message.content[cursor.thought.length :]:
            yield _thought(message.id, rest)
    elif message.role == "assistant":
        if rest := (message.content or "")[cursor.text.length :]:
            yield _text(message.id, rest)
        for call in message.tool_calls or ():
            yield ag.ToolCallChunkEvent(
                tool_call_id=call.id,
                tool_call_name=call.function.name,
                parent_message_id=message.id,
                delta=call.function.arguments,
            )
    elif message.role == "tool":
        yield ag.ToolCallResultEvent(
            message_id=message.id,
            tool_call_id=message.tool_call_id,
            content=message.content,
            role="tool",
            metadata=None if message.error is None else {"isError": True},
        )


def _text(id: str, delta: str, role: Literal["assistant", "user"] = "assistant") -> ag.BaseEvent:
    return ag.TextMessageChunkEvent(message_id=id, role=role, delta=delta)


def _thought(id: str, delta: str) -> ag.BaseEvent:
    return ag.ReasoningMessageChunkEvent(message_id=id, delta=delta)


def _notice(event: Custom | ToolProgress) -> ag.BaseEvent:
    if isinstance(event, Custom):
        return ag.CustomEvent(name=event.name, value=event.data)
    value = {"toolCallId": event.call.id, "message": event.message, "fraction": event.fraction}
    return ag.CustomEvent(name=event.type, value=value)
