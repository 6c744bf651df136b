"""Which model a `Fallback` further in has turned to. Its window and its counts are its own."""

from __future__ import annotations

from typing import Any

from lite_agent.core import Context, ModelProvider
from lite_agent.core.events import Event, ModelCallEnd
from lite_agent.middleware.context.overflow import stated
from lite_agent.middleware.fallback import Fallback

# Keys of `ctx.scratch`.
_LAST_ASKED = (__name__, "model")
_LAST_ERROR = (__name__, "error")


def notice(ctx: Context[Any], event: Event) -> None:
    """Remember which model this run has asked last, and how each one's last call ended."""
    if isinstance(event, ModelCallEnd) and event.agent_id is None:
        ctx.scratch[_LAST_ASKED] = event.model
        ctx.scratch[_LAST_ERROR, event.model] = event.error


def asked(ctx: Context[Any], first: ModelProvider) -> ModelProvider:
    """The model that got the request which was just sent to `first`."""
    name = ctx.scratch.pop(_LAST_ASKED, first.model)
    if name == first.model:
        return first
    spares = (it for layer in ctx.middleware if isinstance(layer, Fallback) for it in layer.models)
    return next((it for it in spares if it.model == name), first)


def hidden_overflow(ctx: Context[Any], first: ModelProvider) -> str | None:
    """The error of `first` that led to a spare, if its numbers show that it was an overflow."""
    error: str = ctx.scratch.get((_LAST_ERROR, first.model)) or ""
    window, used = stated(error)
    return error if window and used and used > window else None
