"""Taking turns out of the middle of a history.

A *turn* is a user's message, or a reply with its results. It stays or goes as a whole, so calls
keep their results and reasoning keeps its reply, also where one prompt led to all the turns.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lite_agent.core import Context, History, Message, Splice, ToolMessage, UserMessage
from lite_agent.strategies.compactors.job import CompactionJob
from lite_agent.strategies.compactors.marks import is_note, note
from lite_agent.strategies.compactors.tokens import estimate_tokens, message_tokens
from lite_agent.strategies.options import require_count

GAP = note("gap", "[Earlier turns were left out.]")


@dataclass(frozen=True, slots=True)
class DropMiddleTurns:
    """Drops the oldest turns until the history fits, but never the newest `keep`.

    The user's first and latest prompts stay, and so does a summary.
    """

    keep: int = 1

    def __post_init__(self) -> None:
        require_count("keep", self.keep, least=1)

    async def compact(
        self, ctx: Context[Any], history: History, budget: int, /
    ) -> Sequence[Splice]:
        """Leave a line in their place."""
        return edits_to_drop(history, budget, self.keep, CompactionJob.of(ctx).keep)


def edits_to_drop(
    history: History, budget: int, newest: int, planned: Iterable[Message] = ()
) -> list[Splice]:
    """The edits that put a line in place of the oldest turns, if that saves anything."""
    if estimate_tokens(history) <= budget:
        return []
    summaries = [message for message in history if is_note(message, "summary")]
    gone = oldest_turns(history, budget - message_tokens(GAP), newest, [*planned, *summaries])
    if estimate_tokens(messages_of(history, gone)) <= message_tokens(GAP):
        return []
    return edits_to_replace(gone, GAP)


def turns_of(history: History) -> list[range]:
    """The positions of each turn."""
    starts = [at for at, message in enumerate(history) if not isinstance(message, ToolMessage)]
    return list(map(range, starts, [*starts[1:], len(history)]))


def messages_of(history: History, turns: Iterable[range]) -> list[Message]:
    """The messages of some turns."""
    return [history[position] for turn in turns for position in turn]


def prompts_of(history: History) -> list[int]:
    """The positions of what the user said; if that is nothing, of what the agent was told."""
    told = [
        (position, message)
        for position, message in enumerate(history)
        if isinstance(message, UserMessage) and not is_note(message, "summary", "gap", "pins")
    ]
    return [at for at, message in told if not message.synthetic] or [at for at, _ in told]


def unread_from(history: History) -> int:
    """Where the input that the model has not answered begins; results go with their calls."""
    position = len(history)
    while position and isinstance(last := history[position - 1], UserMessage):
        if is_note(last, "summary", "gap"):
            return position
        position -= 1
    return position - 2 if position and isinstance(last, ToolMessage) else position


def unread_tokens(history: History) -> int:
    """The size of the input that the model has not answered."""
    return estimate_tokens(history) - estimate_tokens(history[: unread_from(history)])


def oldest_turns(
    history: History, budget: int, newest: int, kept: Iterable[Message] = ()
) -> list[range]:
    """The turns that must go for the rest to fit, of those that may."""
    prompts, unread, wanted = prompts_of(history), unread_from(history), set(map(id, kept))
    task = {*prompts[:1], *prompts[-1:]}
    excess, gone = estimate_tokens(history) - budget, []
    for turn in turns_of(history)[:-newest]:
        if excess <= 0 or turn.start >= unread:
            break
        messages = messages_of(history, [turn])
        if turn.start not in task and wanted.isdisjoint(map(id, messages)):
            gone.append(turn)
            excess -= estimate_tokens(messages)
    return gone


def edits_to_replace(turns: Sequence[range], message: Message) -> list[Splice]:
    """The edits that remove turns, and put a message where the last of them was."""
    *earlier, last = turns
    removed = [Splice(turn.start, turn.stop) for turn in earlier]
    return [*removed, Splice(last.start, last.stop, (message,))]
