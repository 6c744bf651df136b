"""The states of the sessions that were used last, so that only new entries have to be read."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lite_agent.core.errors import ConflictError
from lite_agent.core.log import reader
from lite_agent.core.log.replay import Replay
from lite_agent.core.log.snapshot import SnapshotSchedule
from lite_agent.core.log.store import StoredLog
from lite_agent.core.log.writer import LogWriter
from lite_agent.core.protocols import Checkpointer
from lite_agent.foundation.semaphore import Semaphore
from lite_agent.foundation.tasks import running_loop

SESSIONS_KEPT = 128


class CachedSession:
    """One session's state, which its readers and its writer share."""

    def __init__(self, log: StoredLog) -> None:
        self.log = log
        self.writer: LogWriter | None = None
        self.snapshots = SnapshotSchedule()
        self.dead_runs: set[str] = set()  # known to be over, whatever the log says
        self._replay: Replay | None = None
        self._reading = Semaphore()
        self._users = 0
        self._loop: object = None  # the event loop of its users

    async def current(
        self, *, wait_for_write: bool = False, earlier: Replay | None = None
    ) -> Replay:
        """The session as it is stored. Take what is needed from it before the next `await`.

        `earlier` is for `fold_lines`.
        """
        async with self._reading:
            if (writer := self.writer) is None:
                return await self._catch_up(earlier)
        if wait_for_write or not writer.is_writing:
            with suppress(ConflictError):  # the run hears of that at its next write
                await writer.refresh()
        return await reader.load(self.log) if writer.failure else writer.replay

    async def _catch_up(self, earlier: Replay | None) -> Replay:
        lines = await reader.new_lines(self._replay, self.log) if self._replay else None
        replay, self._replay = self._replay, None  # half a fold is of no use
        if replay is None or lines is None:
            replay = await reader.load(self.log)
        else:
            await reader.fold_lines(replay, lines, self.log, earlier)
        self._replay = replay
        return replay


class SessionCache:
    """A checkpointer's last `SESSIONS_KEPT` sessions, and those that are in use."""

    def __init__(self, checkpointer: Checkpointer) -> None:
        self._checkpointer = checkpointer
        self._idle: dict[str, CachedSession] = {}
        self._in_use: dict[str, CachedSession] = {}
        self._lock = threading.Lock()

    @contextmanager
    def use(self, session_id: str) -> Iterator[CachedSession]:
        """Give the session's entry. While another event loop uses that, give a new one."""
        loop = running_loop()
        with self._lock:
            cached = self._in_use.get(session_id) or self._idle.pop(session_id, None)
            if cached is None or (cached._users and cached._loop != loop):
                cached = CachedSession(StoredLog(self._checkpointer, session_id))
            self._in_use.setdefault(session_id, cached)
            cached._users, cached._loop = cached._users + 1, loop
        try:
            yield cached
        finally:
            with self._lock:
                cached._users -= 1
                if not cached._users and self._in_use.get(session_id) is cached:
                    self._idle[session_id], cached._loop = self._in_use.pop(session_id), None
                    if len(self._idle) > SESSIONS_KEPT:
                        del self._idle[next(iter(self._idle))]

    def forget(self, session_id: str) -> None:
        """Free the memory of a session that was deleted."""
        with self._lock:
            self._idle.pop(session_id, None)
