"""Editing the conversation under a request that is already on its way through the layers.

An outer layer may have added to a request's messages, and one that retries sends the same request
again after the conversation was compacted. Both are carried over to the new conversation.
"""

from __future__ import annotations

from collections.abc import Iterable
from operator import is_
from typing import Any

from lite_agent.core import AssistantMessage, Context, History, Message
from lite_agent.strategies.compactors.edits import difference

_SUPERSEDED = (__name__, "superseded")
"""In `ctx.scratch`: a turn's number, and the conversations that were replaced during it."""


def settled(ctx: Context[Any]) -> History:
    """The conversation, without a last reply whose calls are still open."""
    messages = ctx.messages
    last = messages[-1] if messages else None
    return messages[:-1] if isinstance(last, AssistantMessage) and last.calls else messages


async def rewrite(ctx: Context[Any], messages: Iterable[Message], reason: str) -> bool:
    """Make these the settled conversation, and say whether that changed it."""
    old = settled(ctx)
    splices = difference(old, messages)
    if splices:
        ctx.scratch[_SUPERSEDED] = ctx.turn, [*_superseded(ctx), old]
        await ctx.edit_history(splices, reason)
    return bool(splices)


def current(ctx: Context[Any], view: History) -> History:
    """A request's messages, with the conversation as it is now in place of an earlier one."""
    now, superseded = ctx.messages, _superseded(ctx)
    if view is now or not superseded:
        return view
    for old in sorted([now, *superseded], key=len, reverse=True):
        if (start := _find(view, old)) is not None:
            if old is now:
                return view
            added_after = view[start + len(old) :]
            rest = now + added_after if added_after else now  # both keep the caches of `now`
            return History([*view[:start], *rest]) if start else rest
    return view


def holds_conversation(ctx: Context[Any], view: History) -> bool:
    """Whether a request has the conversation's own messages, so that an edit carries over."""
    return view is ctx.messages or _find(view, ctx.messages) is not None


def _superseded(ctx: Context[Any]) -> list[History]:
    turn, conversations = ctx.scratch.get(_SUPERSEDED, (None, []))
    return conversations if turn == ctx.turn else []


def _find(view: History, part: History) -> int | None:
    """Where `view` has the very messages of `part`, in a row."""
    for start in range(len(view) - len(part) + 1):
        if part and view[start] is part[0] and all(map(is_, list(view)[start:], part)):
            return start
    return None
