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
        turn, superseded = ctx.scratch.get(rewrite, (None, []))
        ctx.scratch[rewrite] = ctx.turn, [*superseded, old] if turn == ctx.turn else [old]
        await ctx.edit_history(splices, reason)
    return bool(splices)


def current(ctx: Context[Any], view: History) -> History:
    """A request's messages, with the conversation as it is now in place of an earlier one."""
    now = ctx.messages
    turn, superseded = ctx.scratch.get(rewrite, (None, []))
    if view is now or turn != ctx.turn:
        return view
    for old in sorted([now, *superseded], key=len, reverse=True):
        if (start := _find(view, old)) is not None:
            if old is now:
                return view
            rest = now + view[start + len(old) :] if len(view) > start + len(old) else now
            return History([*view[:start], *rest]) if start else rest
    return view


def holds_conversation(ctx: Context[Any], view: History) -> bool:
    """Whether a request has the conversation's own messages, so that an edit carries over."""
    return view is ctx.messages or _find(view, ctx.messages) is not None


def _find(view: History, part: History) -> int | None:
    for start in range(len(view) - len(part) + 1):
        if part and view[start] is part[0] and all(map(is_, list(view)[start:], part)):
            return start
    return None
