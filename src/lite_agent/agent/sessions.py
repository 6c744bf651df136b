"""Stored sessions from the outside, with no model: read, fork, rewind, move and delete them."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from lite_agent.agent import archive
from lite_agent.agent.cuts import fresh_start, safe_cut
from lite_agent.agent.follower import Follower
from lite_agent.core import (
    Checkpointer,
    ConfigError,
    ConflictError,
    Prompt,
    SessionBusyError,
    SessionInfo,
    SessionNotFoundError,
    SessionState,
    StorageError,
    UserMessage,
)
from lite_agent.core.context import spoken
from lite_agent.core.entries import AbortRequested, Edited, Entry, Noted, Prompted, Queued, Rewound
from lite_agent.core.frozen import frozen
from lite_agent.core.holding import hold
from lite_agent.core.omissions import leaving_out
from lite_agent.core.replica import Replica, Replicas, random_id, storage_errors
from lite_agent.core.results import snapshot
from lite_agent.core.storedform import decode, encode


@frozen
class Checkpoint:
    """The moment before a prompt. Give `entry` to `fork` or `rewind` to go back to it."""

    entry: int
    prompt: UserMessage
    at: datetime


class Sessions:
    """The sessions of a checkpointer. An agent's are `agent.sessions`.

    What changes a session takes its lock, and raises `SessionBusyError` if a run is live. If the
    checkpointer has no locks, `take_over=True` takes an unfinished run for dead.
    """

    def __init__(self, checkpointer: Checkpointer) -> None:
        self.checkpointer = checkpointer
        self._replicas = Replicas()
        self._of_runs = Replicas()  # an agent's runs borrow these, so readers only look at them

    async def list(self, prefix: str = "", limit: int | None = None) -> Sequence[SessionInfo]:
        """The sessions whose id starts with `prefix`, last written first."""
        with storage_errors("list", prefix + "*"):
            return await self.checkpointer.sessions(prefix, limit)

    async def state(self, session_id: str, at: int | None = None) -> SessionState:
        """A session now, or as it was after entry number `at`. An unknown one is empty."""
        replica = self._of_runs.peek(session_id)
        if replica is None or not await replica.is_current(self.checkpointer):
            with self._replicas.borrow(session_id) as replica:
                await replica.refresh(self.checkpointer)
        state = replica.state
        return snapshot(session_id, state if at is None else state.as_of(_within(replica, at)))

    def follow(self, session_id: str, after: int = 0) -> Follower:
        """Watch a session from entry number `after` on, whichever process runs it."""
        return Follower(self.checkpointer, session_id, after)

    async def is_abandoned(self, session_id: str) -> bool:
        """Whether its run has died, and waits to be continued. Without locks or leases, False."""
        if not (await self.state(session_id)).running:
            return False  # and takes no lock, which would turn away a run that is starting
        with suppress(SessionBusyError):
            async with hold(self.checkpointer, session_id, lambda lost: None) as exclusive:
                return exclusive and (await self.state(session_id)).running
        return False

    async def checkpoints(self, session_id: str) -> Sequence[Checkpoint]:
        """One for each prompt of the conversation, oldest first."""
        replica, lines = await self._load(session_id)
        found = []
        for number in replica.state.prompts:
            stored = decode(lines[number - 1])
            assert isinstance(stored.entry, Prompted)
            at = datetime.fromtimestamp(stored.at, UTC)
            found.append(Checkpoint(number - 1, stored.entry.message, at))
        return found

    async def entries(self, session_id: str, kind: str, after: int = 0) -> Sequence[Any]:
        """What was appended under a kind after an entry, also where it has been rewound since."""
        with self._replicas.borrow(session_id) as replica:
            await self._refresh(replica)
            later = replica.state.entries[_within(replica, after) :]
        return [it.data for it in later if isinstance(it, Noted) and it.name == kind]

    async def fork(self, session_id: str, at: int | None = None, new_id: str | None = None) -> str:
        """Copy a session up to entry number `at`, or whole, and return the copy's id.

        Pending calls get new ids. A cut among calls that went on to run moves to after them.
        """
        replica, lines = await self._load(session_id)
        cut = len(lines) if at is None else safe_cut(replica.state, _within(replica, at))
        new_id = random_id(16) if new_id is None else new_id
        await self._create(new_id, _as_new_log(replica, lines[:cut]))
        return new_id

    async def rewind(self, session_id: str, to: int, *, take_over: bool = False) -> int:
        """Go on from entry number `to`, cut as `fork` does, and return the entry that was used.

        Nothing is destroyed: to undo this, rewind to the head that the session had before.
        """
        async with self._held(session_id, take_over):
            with self._replicas.borrow(session_id) as replica:
                await self._refresh(replica)
                cut = safe_cut(replica.state, _within(replica, to))
                running = replica.state.running is not None
                await self._append(replica, [Rewound(cut), *fresh_start(running=running)])
                return cut

    async def leave_out(
        self, session_id: str, *messages: int | str, take_over: bool = False
    ) -> None:
        """Put a note in place of messages that a model refuses. The log keeps what they said.

        Name a message by its index in `messages`, or a single result by the id of its call.
        """
        async with self._held(session_id, take_over):
            with self._replicas.borrow(session_id) as replica:
                await self._refresh(replica)
                state = replica.state
                settled = state.messages[:-1] if state.turn else state.messages
                await self._append(replica, [Edited(leaving_out(settled, messages), "left_out")])

    async def steer(self, session_id: str, prompt: Prompt, *, follow_up: bool = False) -> None:
        """Leave a message for the session's run, in whichever process, or for its next one.

        It is stored as it is given: for `on_prompt` hooks to see it, use `Agent.steer`.
        """
        await self._post(session_id, Queued(spoken(prompt), follow_up))

    async def abort(self, session_id: str) -> None:
        """Have the session's live run abort, in whichever process.

        It does so when it next writes, or at once if it has the layer `RemoteControl`.
        """
        await self._post(session_id, AbortRequested())

    async def export(self, session_id: str) -> bytes:
        """A whole log as JSON lines, for `import_` on any backend."""
        lines = await self._lines(session_id)
        if not lines:
            raise _not_found(session_id)
        return archive.pack(session_id, lines)

    async def import_(self, data: bytes, session_id: str | None = None) -> str:
        """Check and store an export, and return its id. Under another id, it is a fork."""
        exported_id, lines = archive.unpack(data)
        replica = Replica(exported_id)
        await replica.take(lines)
        if session_id is None or session_id == exported_id:
            await self._create(exported_id, lines)
            return exported_id
        await self._create(session_id, _as_new_log(replica, lines))
        return session_id

    async def delete(self, session_id: str, *, take_over: bool = False) -> None:
        """Remove a session for good, if it exists, damaged or not."""
        async with self._held(session_id, take_over):
            with storage_errors("delete", session_id):
                await self.checkpointer.delete(session_id)
            self._forget(session_id)

    async def prune(
        self,
        *,
        older_than: timedelta | None = None,
        max_bytes: int | None = None,
        prefix: str = "",
        dry_run: bool = False,
    ) -> builtins.list[str]:
        """Delete what was last written before `older_than` ago, and the oldest past `max_bytes`.

        Sessions that are live, wait for a decision or cannot be read are kept. Returns the ids.
        """
        if older_than is None and max_bytes is None:
            raise ConfigError("prune needs older_than=, max_bytes= or both.")
        if (max_bytes or 0) < 0 or (older_than or timedelta()) < timedelta():
            raise ConfigError("The limits of prune cannot be negative.")
        now, total, pruned = datetime.now(UTC), 0, []
        for info in await self.list(prefix):
            with suppress(SessionBusyError, SessionNotFoundError, StorageError):
                head = await self.checkpointer.head(info.id)
                if max_bytes is not None and total <= max_bytes:
                    total += sum(map(len, await self._lines(info.id)))
                too_old = older_than is not None and now - info.updated_at > older_than
                if too_old or (max_bytes is not None and total > max_bytes):
                    pruned += await self._prune_one(info, head, now, dry_run)
        return pruned

    async def _prune_one(
        self, info: SessionInfo, head: int, listed_at: datetime, dry_run: bool
    ) -> builtins.list[str]:
        async with self._held(info.id, take_over=False):
            replica, lines = await self._load(info.id)
            used_since = len(lines) != head or decode(lines[-1]).at > listed_at.timestamp() + 0.001
            if replica.state.pending or used_since:
                return []
            if not dry_run:
                await self.checkpointer.delete(info.id)
                self._forget(info.id)
        return [info.id]

    def _forget(self, session_id: str) -> None:
        self._replicas.forget(session_id)
        self._of_runs.forget(session_id)

    @asynccontextmanager
    async def _held(self, session_id: str, take_over: bool) -> AsyncIterator[None]:
        async with hold(self.checkpointer, session_id, lambda lost: None) as exclusive:
            if not exclusive and not take_over:
                with suppress(StorageError):  # no run can be using what cannot be read
                    if (await self.state(session_id)).running:
                        raise SessionBusyError(
                            f"Session {session_id!r} has a run that has not ended. "
                            "If it is dead, pass take_over=True."
                        )
            yield

    async def _lines(self, session_id: str) -> builtins.list[bytes]:
        lines: list[bytes] = []
        with storage_errors("read", session_id):
            while page := await self.checkpointer.read(session_id, len(lines)):
                lines += map(bytes, page)
        return lines

    async def _load(self, session_id: str) -> tuple[Replica, builtins.list[bytes]]:
        replica, lines = Replica(session_id), await self._lines(session_id)
        if not lines:
            raise _not_found(session_id)
        await replica.take(lines)
        return replica, lines

    async def _refresh(self, replica: Replica) -> None:
        await replica.refresh(self.checkpointer)
        if not replica.state.head:
            raise _not_found(replica.session_id)

    async def _create(self, session_id: str, lines: Sequence[bytes]) -> None:
        async with hold(self.checkpointer, session_id, lambda lost: None):
            try:
                await self._write(session_id, lines, 0)
            except ConflictError as error:
                raise ConflictError(f"Session {session_id!r} exists already.") from error

    async def _post(self, session_id: str, entry: Entry) -> None:
        with self._replicas.borrow(session_id) as replica:
            await self._refresh(replica)
            while True:
                head = replica.state.head
                try:
                    return await self._append(replica, [entry])
                except ConflictError:  # the run wrote first
                    await self._refresh(replica)
                    if replica.state.head == head:
                        raise

    async def _append(self, replica: Replica, entries: Iterable[Entry]) -> None:
        writer = random_id(6)
        lines = [encode(entry, replica.log_id, writer) for entry in entries]
        await self._write(replica.session_id, lines, replica.state.head)

    async def _write(self, session_id: str, lines: Sequence[bytes], head: int) -> None:
        with storage_errors("write", session_id):
            try:
                await self.checkpointer.append(session_id, lines, head)
            except ConflictError:
                raise
            except Exception:  # only the acknowledgement may have been lost
                page = await self.checkpointer.read(session_id, head + len(lines) - 1)
                if not page or page[0] != lines[-1]:
                    raise


def _as_new_log(source: Replica, lines: Sequence[bytes]) -> list[bytes]:
    """A copy under a log id of its own, that owes nothing to the original's approvals or runs."""
    log_id, writer = random_id(), random_id(6)
    old, new = f'"{source.log_id}"'.encode(), f'"{log_id}"'.encode()
    running = source.state.as_of(len(lines)).running is not None
    copied = [line.replace(old, new, 1) for line in lines]
    return copied + [encode(entry, log_id, writer) for entry in fresh_start(running=running)]


def _within(replica: Replica, number: int) -> int:
    if not isinstance(number, int) or not 0 <= number <= replica.state.head:
        raise ConfigError(
            f"Session {replica.session_id!r} has no entry {number!r}; "
            f"give a number from 0 to {replica.state.head}."
        )
    return number


def _not_found(session_id: str) -> SessionNotFoundError:
    return SessionNotFoundError(f"There is no session {session_id!r}.")
