"""Which model got a request. A layer further in may have chosen one with another window."""

from __future__ import annotations

from typing import Any

from lite_agent.core import Context, ModelProvider
from lite_agent.core.events import Event, ModelCallEnd
from lite_agent.middleware.context.overflow import stated

# Keys of `ctx.scratch`.
_WAS_ASKED = (__name__, "asked")
_LAST_ERROR = (__name__, "error")


def notice(ctx: Context[Any], event: Event) -> None:
    """Remember that a model was asked, and how its call ended."""
    if isinstance(event, ModelCallEnd) and event.agent_id is None:
        ctx.scratch[_WAS_ASKED] = True
        ctx.scratch[_LAST_ERROR, event.model] = event.error


def model(ctx: Context[Any], first: ModelProvider) -> ModelProvider:
    """The model that got the request which was just sent to `first`."""
    last = ctx.last_model if ctx.scratch.pop(_WAS_ASKED, False) else None
    return first if last is None or last.model == first.model else last


def hidden_overflow(ctx: Context[Any], first: ModelProvider) -> str | None:
    """The error of `first` that led to another model, if its numbers show an overflow."""
    error: str = ctx.scratch.get((_LAST_ERROR, first.model)) or ""
    window, used = stated(error)
    return error if window and used and used > window else None
