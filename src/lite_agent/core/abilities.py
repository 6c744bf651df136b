"""What a strategy may offer beyond its Protocol. The kernel uses each where it finds it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    from lite_agent.core.model import ModelRequest
    from lite_agent.core.protocols import ModelProvider


@runtime_checkable
class CountsTokens(Protocol):
    """A provider that can measure a request without answering it."""

    async def count_tokens(self, request: ModelRequest, /) -> int | None:
        """The request's input tokens, or None if this server cannot count."""


@runtime_checkable
class KnowsWindow(Protocol):
    """A provider that can tell how much its model takes."""

    async def context_window(self) -> int | None:
        """The tokens that a request and its reply may have together, or None if it is not known."""


@runtime_checkable
class EditsContext(Protocol):
    """A provider whose server can shorten a request by itself."""

    def with_context_edits(self, tokens: int, /) -> ModelProvider:
        """A provider like this one, whose server shortens the requests that pass `tokens`."""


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
