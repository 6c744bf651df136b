"""Where in a thread's log a connection begins to read."""

from __future__ import annotations

from contextlib import suppress

from lite_agent import Sessions
from lite_agent.core import SessionNotFoundError
from lite_agent.integrations.agui.notes import MARK, checked
from lite_agent.integrations.agui.stream import Stream
from lite_agent.integrations.agui.transcript import BEGINNING, Place

THREADS_KEPT = 128


class Streams:
    """Opens streams. One that has told its run to the end is kept, for the thread's next run."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._ended: dict[str, Stream] = {}

    async def open(
        self, session_id: str, thread_id: str, run_id: str | None, after: int | None
    ) -> Stream:
        """A stream that has read enough to tell a run, or to go on after an entry; else all."""
        start = BEGINNING
        if run_id is not None or after is not None:
            marks = (await self._sessions.state(session_id)).entries(MARK)
            named = [at for at, it in enumerate(marks) if checked(MARK, it)["run_id"] == run_id]
            if not named and after is None and (kept := await self._kept(session_id, marks)):
                return kept
            for mark in marks[: named[0] + 1] if named else marks:
                place = Place(*mark.get("start", BEGINNING))
                if after is None or place.entry + 1 < after:
                    start = place
        stream = Stream.of(self._sessions, session_id, thread_id, start)
        await stream.read()
        return stream

    def keep(self, stream: Stream) -> None:
        """Take a stream that is over."""
        self._ended.pop(stream.session_id, None)
        if successor := stream.successor():
            self._ended[stream.session_id] = successor
        if len(self._ended) > THREADS_KEPT:
            del self._ended[next(iter(self._ended))]

    async def _kept(self, session_id: str, marks: list[object]) -> Stream | None:
        if stream := self._ended.pop(session_id, None):
            with suppress(SessionNotFoundError):  # it was deleted, and perhaps begun again
                await stream.read()
                if stream.state.entries(MARK) == marks:
                    return stream
        return None
