"""A function as a handler."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import anyio

from lite_agent.core import Answer, Deny, Pending, ToolContext


class CallbackHandler:
    """An `ApprovalHandler` and `InputHandler` that calls `function(ctx, pending)`.

    A sync function runs in a thread, so it may wait for a person. None means "later". To a
    question, any value but a `Deny` is the answer.
    """

    def __init__(self, function: Callable[[ToolContext[Any], Pending], Any]) -> None:
        self._function = function

    async def approve(self, ctx: ToolContext[Any], pending: Pending, /) -> Any:
        """What the function returns. The kernel takes only True and `Approve` for a yes."""
        if inspect.iscoroutinefunction(self._function):
            return await self._function(ctx, pending)
        (value,) = await anyio.to_thread.run_sync(
            lambda: (self._function(ctx, pending),), abandon_on_cancel=True
        )
        return await value if inspect.isawaitable(value) else value

    async def answer(self, ctx: ToolContext[Any], pending: Pending, /) -> Answer | Deny | None:
        """What the function returns, as an answer."""
        value = await self.approve(ctx, pending)
        return value if value is None or isinstance(value, Answer | Deny) else Answer(value)
