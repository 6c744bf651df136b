"""What a strategy may offer beyond its Protocol. The kernel uses each where it finds it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class ValidatesArguments(Protocol):
    """A tool that checks its arguments before any layer sees them."""

    def validate(self, arguments: Mapping[str, Any], /) -> Mapping[str, Any]:
        """Return the values that `execute` is to get, or raise `ToolError`."""


@runtime_checkable
class LocksSessions(Protocol):
    """A checkpointer with locks that die with their holder."""

    def lock(self, session_id: str, /) -> AbstractAsyncContextManager[object]:
        """Hold the session inside the block. If it is held, raise `SessionBusyError` at once."""


@runtime_checkable
class LeasesSessions(Protocol):
    """A checkpointer with locks that lapse unless they are renewed."""

    @property
    def lease_seconds(self) -> float:
        """How long a lease lasts. The kernel renews it three times in that time."""

    async def lease(self, session_id: str, holder: str, /) -> bool:
        """Take or renew the lease. False if another holder's has not lapsed."""

    async def release(self, session_id: str, holder: str, /) -> None:
        """End the lease, if it is this holder's."""
