"""One session of a checkpointer. Whatever the backend raises becomes an error that names it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lite_agent.core.errors import LiteAgentError, StorageError
from lite_agent.core.protocols import Checkpointer
from lite_agent.foundation.frozen import frozen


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


@frozen
class StoredLog:
    """The lines of one session."""

    checkpointer: Checkpointer
    session_id: str

    async def head(self) -> int:
        """The number of the last entry."""
        with storage_errors("read", self.session_id):
            return await self.checkpointer.head(self.session_id)

    async def page(self, after: int) -> Sequence[bytes]:
        """Some of the lines after number `after`. It is empty only at the end."""
        with storage_errors("read", self.session_id):
            return await self.checkpointer.read(self.session_id, after)

    async def lines(self, after: int = 0, last: int | None = None) -> list[bytes]:
        """The lines after number `after`, up to number `last` or the end."""
        lines: list[bytes] = []
        while (last is None or after + len(lines) < last) and (
            page := await self.page(after + len(lines))
        ):
            lines += map(bytes, page)
        return lines if last is None else lines[: last - after]
