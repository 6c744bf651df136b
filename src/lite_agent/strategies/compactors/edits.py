"""Between histories and the splices that lead from one to another."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from lite_agent.core import ConfigError, History, Message, Splice, is_paired, spliced


def applied(history: History, splices: Iterable[Splice]) -> History:
    """A history after edits, or `ConfigError` if no vendor would take it."""
    edits = list(splices)
    if not edits:
        return history
    try:
        edited = spliced(history, edits)
    except ValueError as error:
        raise ConfigError(f"The history cannot be edited so: {error}.") from error
    if not edited or not is_paired(edited):
        raise ConfigError("The edits leave nothing, or part a call from its result.")
    return edited


def difference(old: Sequence[Message], new: Iterable[Message]) -> list[Splice]:
    """The edits from `old` to `new`. A message that both hold is not stored again."""
    places: defaultdict[int, deque[int]] = defaultdict(deque)
    for position, message in enumerate(old):
        places[id(message)].append(position)
    splices: list[Splice] = []
    added: list[Message] = []
    start = 0
    for message in new:
        found = places[id(message)]
        while found and found[0] < start:
            found.popleft()
        if not found:
            added.append(message)
            continue
        if added or found[0] > start:
            splices.append(Splice(start, found[0], tuple(added)))
        start, added = found[0] + 1, []
    if added or start < len(old):
        splices.append(Splice(start, len(old), tuple(added)))
    return splices
