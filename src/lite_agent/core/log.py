"""A run's pen: the only way that the kernel adds to a session.

Invariants:
- An entry is folded only once it is stored, so the state never runs ahead of the log.
- Only what can be read back is stored, and it is folded as it was read back.
- Entries are stored in the order staged. Parallel calls share a write.
- Every write names the head that it expects. If others have added inbox entries, they are folded
  and the write is made again; anything else means that this run is stale, and it is fenced.
- A write that reports a failure may have landed, so it is read back before it is given up.
- After a failure every flush raises, so no effect follows it. Only `close` tries once more.
"""

from __future__ import annotations

from collections.abc import Callable

from lite_agent.core.entries import (
    AbortRequested,
    Delivered,
    Entry,
    Queued,
    RunStarted,
    Seeded,
    Started,
    Unknown,
)
from lite_agent.core.errors import ConfigError, ConflictError, LiteAgentError
from lite_agent.core.grace import Grace
from lite_agent.core.protocols import Checkpointer
from lite_agent.core.replica import Replica, random_id, storage_error
from lite_agent.core.semaphore import Semaphore
from lite_agent.core.storedform import encode, read_back

_KERNELS_OWN = (Started, RunStarted, Delivered)


class Log:
    """Writes one run's entries. Without a checkpointer, it only folds them."""

    def __init__(
        self,
        replica: Replica,
        checkpointer: Checkpointer | None,
        grace: Grace,
        on_abort: Callable[[], None],
    ) -> None:
        self.state = replica.state
        self.writer = random_id(6)
        self.failure: LiteAgentError | None = None
        self._replica = replica
        self._checkpointer = checkpointer
        self._grace = grace
        self._on_abort = on_abort
        self._staged: list[tuple[Entry, bytes]] = []
        self._lock = Semaphore()
        self._closed = False

    @property
    def staged(self) -> list[Entry]:
        """The entries that wait for a write."""
        return [entry for entry, _ in self._staged]

    def stage(self, *entries: Entry) -> None:
        """Have entries written by the next flush, all or none."""
        if self._closed:
            raise LiteAgentError("This run has ended, so nothing more can be added to its log.")
        if self._checkpointer is None:
            for entry in entries:
                self.state.fold(entry)
        else:
            self._staged += [self._storable(entry) for entry in entries]

    def _storable(self, entry: Entry) -> tuple[Entry, bytes]:
        try:
            line = encode(entry, self._replica.log_id, self.writer)
            if isinstance(entry, _KERNELS_OWN):
                return entry, line
            stored = read_back(entry, line)
        except (ValueError, TypeError) as error:
            raise ConfigError(f"A {entry.kind!r} entry cannot be stored: {error}.") from error
        return entry if isinstance(entry, Seeded) else stored, line  # a history keeps its caches

    async def append(self, *entries: Entry) -> None:
        """Store and fold entries, and all that were staged before them."""
        self.stage(*entries)
        if self._staged or self.failure:
            await self._flush()

    async def refresh(self) -> None:
        """Fold what others have added, without waiting for a write to find it."""
        async with self._lock:
            if self._checkpointer is not None and self.failure is None and not self._closed:
                try:
                    await self._catch_up(self._checkpointer)
                except ConflictError as error:
                    self.failure = error
                    raise

    async def close(self, *entries: Entry) -> None:
        """Write the run's last entries, with what a failed write left over."""
        self.stage(*entries)
        self._closed = True
        if self.failure and not isinstance(self.failure, ConflictError):
            # These tools never ran, because their write failed.
            self._staged = [item for item in self._staged if not isinstance(item[0], Started)]
            self.failure = None
        await self._flush()

    async def _flush(self) -> None:
        if self.failure is None and self._checkpointer is not None:
            try:
                with self._grace.shield():
                    async with self._lock:
                        if self._staged and self.failure is None:
                            await self._write(self._checkpointer)
            except Exception as error:
                failure = storage_error("write", self._replica.session_id, error)
                self.failure = self.failure or failure
        if self.failure:
            raise self.failure

    async def _write(self, checkpointer: Checkpointer) -> None:
        due = len(self._staged)
        while due > 0:
            lines = [line for _, line in self._staged[:due]]
            head = self.state.head
            try:
                await checkpointer.append(self._replica.session_id, lines, head)
            except Exception as error:
                due -= await self._catch_up(checkpointer)
                if due > 0 and not isinstance(error, ConflictError):
                    raise
                if self.state.head == head:
                    raise self._fenced() from error
            else:
                stored, self._staged = self._staged[:due], self._staged[due:]
                for entry, line in stored:
                    self._replica.fold(entry, line)
                return

    async def _catch_up(self, checkpointer: Checkpointer) -> int:
        """Fold what the log has gained, and say how many of the staged entries are in it."""
        landed = 0
        while page := await self._replica.read(checkpointer, self.state.head):
            for line in page:
                if self._staged and line == self._staged[0][1]:
                    self._replica.fold(*self._staged.pop(0))
                    landed += 1
                else:
                    self._take_from_another(line)
        return landed

    def _take_from_another(self, line: bytes) -> None:
        if not self.state.head or not self._replica.is_own(line):
            raise self._fenced()
        entry = self._replica.parse(line)
        if not isinstance(entry, Queued | AbortRequested | Unknown):
            raise self._fenced()
        self._replica.fold(entry, line)
        if isinstance(entry, AbortRequested):
            self._on_abort()

    def _fenced(self) -> ConflictError:
        return ConflictError(
            f"Session {self._replica.session_id!r} was taken over or deleted while this run held "
            "it. The run has stopped, and wrote nothing more."
        )
