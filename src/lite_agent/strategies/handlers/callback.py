"""A function as a handler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lite_agent.core import Answer, Deny, Pending, ToolContext
from lite_agent.strategies.threads import call_sync_or_async


class CallbackHandler:
    """An `ApprovalHandler` and `InputHandler` that calls `function(ctx, pending)`.

    A sync function runs in a thread, so it may wait for a person. None means "later". To a
    question, any value but a `Deny` is the answer.
    """

    def __init__(self, function: Callable[[ToolContext[Any], Pending], Any]) -> None:
        self._function = function

    async def approve(self, ctx: ToolContext[Any], pending: Pending, /) -> Any:
        """What the function returns. The kernel takes only True and `Approve` for a yes."""
        return await call_sync_or_async(self._function, ctx, pending)

    async def answer(self, ctx: ToolContext[Any], pending: Pending, /) -> Answer | Deny | None:
        """What the function returns, as an answer."""
        value = await self.approve(ctx, pending)
        return value if value is None or isinstance(value, Answer | Deny) else Answer(value)
