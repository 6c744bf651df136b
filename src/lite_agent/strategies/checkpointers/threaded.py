"""What the checkpointers on files and databases share: blocking work, done in worker threads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from lite_agent.core import SessionInfo
from lite_agent.strategies.checkpointers.contract import appending, failures
from lite_agent.strategies.checkpointers.thread_pool import ThreadPool

T = TypeVar("T")


class ThreadedCheckpointer(ABC):
    """The five methods of a `Checkpointer`, over blocking ones. Failures name `place`.

    `quick_appends` says that an append waits for neither a disk nor a network.
    """

    def __init__(self, place: object, *, quick_appends: bool, threads: int = 8) -> None:
        self._place = place
        self._quick_appends = quick_appends
        self._workers = ThreadPool(threads)

    async def append(self, session_id: str, entries: Sequence[bytes], expected_head: int, /) -> int:
        """Add all the entries or none, and return the new head."""
        batch = [bytes(entry) for entry in entries]
        quick = self._quick_appends
        with failures(appending(session_id, expected_head), self._place):
            append = partial(self._append, session_id, batch, expected_head)
            await self._run_write(session_id, append, quick=quick)
        return expected_head + len(batch)

    async def read(self, session_id: str, after: int = 0, /) -> Sequence[bytes]:
        """A page of the entries after number `after`."""
        with failures(f"read session {session_id!r}", self._place):
            return await self._run_read(session_id, partial(self._read, session_id, max(after, 0)))

    async def head(self, session_id: str, /) -> int:
        """The number of the last entry."""
        with failures(f"read session {session_id!r}", self._place):
            return await self._run_read(session_id, partial(self._head, session_id))

    async def sessions(
        self, prefix: str = "", limit: int | None = None, /
    ) -> Sequence[SessionInfo]:
        """The sessions whose id starts with `prefix`, last written first."""
        with failures("list the sessions", self._place):
            return await self._run_read(None, partial(self._sessions, prefix, limit))

    async def delete(self, session_id: str, /) -> None:
        """Remove a session, if it exists."""
        with failures(f"delete session {session_id!r}", self._place):
            await self._run_write(session_id, partial(self._delete, session_id), quick=False)

    async def _run_read(self, session_id: str | None, work: Callable[[], T]) -> T:
        return await self._workers.run(work)

    async def _run_write(self, session_id: str, work: Callable[[], None], *, quick: bool) -> None:
        await self._workers.run(work, quick=quick)

    @abstractmethod
    def _append(self, session_id: str, entries: list[bytes], expected_head: int, /) -> None: ...

    @abstractmethod
    def _read(self, session_id: str, after: int, /) -> Sequence[bytes]: ...

    @abstractmethod
    def _head(self, session_id: str, /) -> int: ...

    @abstractmethod
    def _sessions(self, prefix: str, limit: int | None, /) -> Sequence[SessionInfo]: ...

    @abstractmethod
    def _delete(self, session_id: str, /) -> None: ...
