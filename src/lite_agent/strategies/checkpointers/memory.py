"""Sessions in this process's memory."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from lite_agent.core import SessionInfo
from lite_agent.strategies.checkpointers.contract import busy, conflict


class MemoryCheckpointer:
    """Keeps sessions until the process ends. Agents, threads and event loops can share one."""

    def __init__(self) -> None:
        self._logs: dict[str, list[bytes]] = {}
        self._written: dict[str, datetime] = {}  # in the order of the last write
        self._held: set[str] = set()
        self._mutex = threading.Lock()

    async def append(self, session_id: str, entries: Sequence[bytes], expected_head: int, /) -> int:
        """Add all the entries or none, and return the new head."""
        batch = [bytes(entry) for entry in entries]
        with self._mutex:
            head = len(self._logs.get(session_id, ()))
            if head != expected_head:
                raise conflict(session_id, head, expected_head)
            if batch:
                self._logs.setdefault(session_id, []).extend(batch)
                self._written.pop(session_id, None)
                self._written[session_id] = datetime.now(UTC)
            return head + len(batch)

    async def read(self, session_id: str, after: int = 0, /) -> Sequence[bytes]:
        """The entries after number `after`."""
        return self._logs.get(session_id, [])[max(after, 0) :]

    async def head(self, session_id: str, /) -> int:
        """The number of the last entry."""
        return len(self._logs.get(session_id, ()))

    async def sessions(
        self, prefix: str = "", limit: int | None = None, /
    ) -> Sequence[SessionInfo]:
        """The sessions whose id starts with `prefix`, last written first."""
        with self._mutex:
            found = [item for item in reversed(self._written.items()) if item[0].startswith(prefix)]
        return [SessionInfo(id, at) for id, at in found[:limit]]

    async def delete(self, session_id: str, /) -> None:
        """Remove a session, if it exists."""
        with self._mutex:
            self._logs.pop(session_id, None)
            self._written.pop(session_id, None)

    @asynccontextmanager
    async def lock(self, session_id: str, /) -> AsyncIterator[None]:
        """Hold the session inside the block."""
        with self._mutex:
            if session_id in self._held:
                raise busy(session_id)
            self._held.add(session_id)
        try:
            yield
        finally:
            self._held.discard(session_id)
