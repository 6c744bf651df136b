"""A subagent's log, kept in its parent's: both are resumed, forked and deleted together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lite_agent.core import Context, SessionInfo, StorageError

VERSION = 1


class SubagentLog:
    """A checkpointer with one session, and one writer: the parent's run."""

    def __init__(self, ctx: Context[Any], conversation: str) -> None:
        self._ctx = ctx
        self._kind = f"agent:{conversation}"
        self._frozen = False

    def freeze(self) -> None:
        """Leave the log as a crash would. The parent knows which calls wait; the child does not."""
        self._frozen = True

    async def append(self, session_id: str, entries: Sequence[bytes], expected_head: int, /) -> int:
        """Add entries, in one entry of the parent's."""
        if self._frozen:
            raise StorageError("The parent's run is ending.")
        await self._ctx.flush()  # if the parent's log has failed, add nothing to it
        lines = [entry.decode() for entry in entries]
        await self._ctx.append(self._kind, {"v": VERSION, "after": expected_head, "entries": lines})
        return expected_head + len(entries)

    async def read(self, session_id: str, after: int = 0, /) -> Sequence[bytes]:
        """The entries after number `after`."""
        await self._ctx.flush()  # what is only staged must not pass for stored
        lines: list[str] = []
        for batch in self._ctx.entries(self._kind):
            if batch["v"] != VERSION:
                raise StorageError(
                    f"A subagent's log has format version {batch['v']!r}, and this release of "
                    f"lite-agent reads version {VERSION}; upgrade lite-agent."
                )
            lines[batch["after"] :] = batch["entries"]
        return [line.encode() for line in lines[after:]]

    async def head(self, session_id: str, /) -> int:
        """The number of the last entry."""
        return len(await self.read(session_id))

    async def sessions(
        self, prefix: str = "", limit: int | None = None, /
    ) -> Sequence[SessionInfo]:
        """None: its session is not one of its own."""
        return []

    async def delete(self, session_id: str, /) -> None:
        """Refuse."""
        raise StorageError("A subagent's log goes with its parent's session.")
