"""The last resort, which needs no model and always comes as near its budget as can be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lite_agent.core import (
    AssistantMessage,
    Context,
    History,
    Message,
    Splice,
    Text,
    ToolMessage,
    UserMessage,
)
from lite_agent.strategies.compactors.edits import applied, difference
from lite_agent.strategies.compactors.marks import is_note
from lite_agent.strategies.compactors.results import SMALLEST, cut
from lite_agent.strategies.compactors.tokens import (
    clipped,
    estimate_tokens,
    message_tokens,
    part_tokens,
)
from lite_agent.strategies.compactors.transcript import transcript
from lite_agent.strategies.compactors.turns import (
    edits_to_drop,
    messages_of,
    prompts_of,
    turns_of,
    unread_from,
)

_RETOLD = "Your last turn was too long to keep. This is a record of it, not a new request:"


@dataclass(frozen=True, slots=True)
class FitBudget:
    """Drops every turn that it must and may, and then cuts the largest of what is left.

    What is cut goes to the spill store. The user's latest prompt is never cut.
    """

    async def compact(
        self, ctx: Context[Any], history: History, budget: int, /
    ) -> Sequence[Splice]:
        """Reach the budget, unless the prompt leaves no room for a line on each other message."""
        fitted = applied(history, edits_to_drop(history, budget, newest=1))
        if estimate_tokens(fitted) > budget:
            fitted = await _cut_to_equal_size(
                ctx, await _with_reply_as_text(ctx, fitted, budget), budget
            )
        smaller = estimate_tokens(fitted) < estimate_tokens(history)
        return difference(history, fitted) if smaller else []


def protected_positions(history: History) -> set[int]:
    """The positions of the latest prompt, and of others that the model has not seen."""
    prompts, unread = prompts_of(history), unread_from(history)
    return {*prompts[-1:], *(position for position in prompts if position >= unread)}


async def _with_reply_as_text(ctx: Context[Any], history: History, budget: int) -> History:
    """A reply cannot be cut, as its calls are tied to it. One that is too long becomes text."""
    whole = protected_positions(history)
    room = budget - estimate_tokens([history[position] for position in whole])
    for turn in reversed(turns_of(history)):
        reply = history[turn.start]
        if not isinstance(reply, AssistantMessage):
            continue
        least = message_tokens(reply) + SMALLEST * len(reply.calls)
        if least > max(room // 2, 4 * SMALLEST):
            record = "\n".join(transcript(messages_of(history, [turn])))
            content = await cut(ctx, [Text(f"{_RETOLD}\n{record}")], room // 2)
            retold: Message = UserMessage(content, synthetic=True)
            if not reply.calls:  # whose move it is must not change
                words = await cut(ctx, [Text(reply.text.strip() or "(no words)")], room // 2)
                retold = AssistantMessage(tuple(it for it in words if isinstance(it, Text)))
            history = applied(history, [Splice(turn.start, turn.stop, (retold,))])
    return history


async def _cut_to_equal_size(ctx: Context[Any], history: History, budget: int) -> History:
    """Cut results and earlier messages of the user to one size: the largest that fits."""
    whole = protected_positions(history)
    sizes = []
    for position, message in enumerate(history):
        if isinstance(message, ToolMessage):
            sizes += [sum(map(part_tokens, result.content)) for result in message.parts]
        elif isinstance(message, UserMessage) and position not in whole:
            sizes.append(sum(map(part_tokens, message.parts)))
    level = _level(sizes, budget - (estimate_tokens(history) - sum(sizes)))
    return History(
        [it if at in whole else await _cut(ctx, it, level) for at, it in enumerate(history)]
    )


def _level(sizes: list[int], total: int) -> int:
    """The largest cap on `sizes` under which they add up to at most `total`."""
    for index, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - index)
        if size > share:
            return max(share, SMALLEST)
        total -= size
    return max(sizes, default=0)


async def _cut(ctx: Context[Any], message: Message, tokens: int) -> Message:
    shorter = message
    if is_note(message, "summary"):
        vendor = message.parts[0].vendor if isinstance(message.parts[0], Text) else None
        shorter = UserMessage((Text(clipped(message.text, tokens), vendor),), synthetic=True)
    elif isinstance(message, UserMessage):
        shorter = replace(message, parts=await cut(ctx, message.parts, tokens))
    elif isinstance(message, ToolMessage):
        results = [replace(it, content=await cut(ctx, it.content, tokens)) for it in message.parts]
        shorter = ToolMessage(tuple(results))
    return message if shorter == message else shorter
