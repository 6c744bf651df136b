"""A stored session's state, held in memory and brought up to date by reading only what is new."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from anyio.lowlevel import checkpoint

from lite_agent.core.entries import Entry, Unknown
from lite_agent.core.errors import LiteAgentError, StorageError
from lite_agent.core.protocols import Checkpointer
from lite_agent.core.state import State
from lite_agent.core.storedform import decode

REPLICAS_KEPT = 128
_ENTRIES_BETWEEN_YIELDS = 500


def random_id(size: int = 8) -> str:
    """So many random bytes, in hex."""
    return os.urandom(size).hex()


def storage_error(action: str, session_id: str, error: Exception) -> LiteAgentError:
    """What a backend raised, as an error of ours that names the session."""
    if isinstance(error, LiteAgentError):
        return error
    cause = f"{type(error).__name__}: {error}"
    failure = StorageError(f"Could not {action} session {session_id!r}: {cause}")
    failure.__cause__ = error
    return failure


@contextmanager
def storage_errors(action: str, session_id: str) -> Iterator[None]:
    """Raise whatever a backend raises as its `storage_error`."""
    try:
        yield
    except LiteAgentError:
        raise
    except Exception as error:
        raise storage_error(action, session_id, error) from error


class Replica:
    """The fold of a prefix of one session's log."""

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        self.dead_runs: tuple[str | None, ...] = ()  # known to be over, whatever the log says
        self._reset()

    def _reset(self) -> None:
        self.state = State()
        self.log_id = random_id()
        self._last_line = b""

    async def refresh(self, checkpointer: Checkpointer) -> None:
        """Catch up, or start again if the session is no longer the one that was read."""
        page = await self.next_page(checkpointer)
        if page is None:
            self._reset()
            page = await self.read(checkpointer, 0)
        while page:
            await self.take(page)
            page = await self.read(checkpointer, self.state.head)

    async def next_page(self, checkpointer: Checkpointer) -> Sequence[bytes] | None:
        """The lines that come next; None if the session is no longer the one that was read."""
        if self.state.head:
            page = await self.read(checkpointer, self.state.head - 1)
            if not page or page[0] != self._last_line:
                return None
            if len(page) > 1:
                return page[1:]
        return await self.read(checkpointer, self.state.head)

    async def is_current(self, checkpointer: Checkpointer) -> bool:
        """Whether the state is that of the whole log. This changes nothing."""
        head, last_line = self.state.head, self._last_line
        page = await self.read(checkpointer, head - 1) if head else ()
        if not page or page[0] != last_line:
            return False
        return await self.stored_head(checkpointer) == self.state.head

    async def stored_head(self, checkpointer: Checkpointer) -> int:
        """The number of the log's last entry."""
        with storage_errors("read", self.session_id):
            return await checkpointer.head(self.session_id)

    async def read(self, checkpointer: Checkpointer, after: int) -> Sequence[bytes]:
        """Read a page."""
        with storage_errors("read", self.session_id):
            return await checkpointer.read(self.session_id, after)

    async def take(
        self, page: Sequence[bytes], fold: Callable[[bytes], None] | None = None
    ) -> None:
        """Fold the lines that come next, or have a function do it."""
        for count, line in enumerate(page, 1):
            if fold is None:
                self.fold(self.parse(line), line)
            else:
                fold(line)
            if count % _ENTRIES_BETWEEN_YIELDS == 0:
                await checkpoint()

    def is_own(self, line: bytes) -> bool:
        """Whether a line is of this log, and not of one that has taken its place."""
        return self.log_id.encode() in line

    def parse(self, line: bytes) -> Entry:
        """Read the line that comes next."""
        try:
            stored = decode(line)
        except ValueError as error:
            raise self._unreadable(str(error)) from error
        if not self.state.head:
            self.log_id = stored.log
        return stored.entry if stored.log == self.log_id else Unknown(stored.entry.kind)

    def fold(self, entry: Entry, line: bytes) -> None:
        """Take an entry that is known to be stored."""
        try:
            self.state.fold(entry)
        except (LookupError, ValueError) as error:
            failure = self._unreadable(f"it does not follow from those before it ({error!r})")
            self._reset()
            raise failure from error
        self._last_line = line

    def _unreadable(self, why: str) -> StorageError:
        place = f"Entry {self.state.head + 1} of session {self.session_id!r}"
        return StorageError(f"{place} cannot be read: {why}. Nothing was changed.")


class Replicas:
    """The sessions that an agent used last. Each is lent to one user at a time."""

    def __init__(self) -> None:
        self._kept: dict[str, Replica] = {}
        self._lent: dict[str, Replica] = {}

    @contextmanager
    def borrow(self, session_id: str) -> Iterator[Replica]:
        """Lend the session's replica, or a new one. It may be out of date."""
        kept = self._kept.pop(session_id, None)
        replica = self._lent[session_id] = kept or Replica(session_id)
        try:
            yield replica
        finally:
            self._lent.pop(session_id, None)
            self._kept[session_id] = replica
            for oldest in list(self._kept)[:-REPLICAS_KEPT]:
                self._kept.pop(oldest, None)

    def peek(self, session_id: str) -> Replica | None:
        """The session's replica, lent or not, to look at."""
        return self._lent.get(session_id) or self._kept.get(session_id)

    def forget(self, session_id: str) -> None:
        """Free the memory of a session that was deleted."""
        self._kept.pop(session_id, None)
