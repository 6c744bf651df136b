"""Finding out what a model refuses in a request, by asking it again with less.

Invariants:
- A part is blamed only on evidence: the model took the request without it, and not with it.
- The user's new prompts are in every request, unchanged.
- One refusal leads to at most `MAX_PROBES` more requests.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence, Set
from typing import Generic, TypeVar

from lite_agent.core.errors import ProviderError
from lite_agent.core.history import History
from lite_agent.core.messages import Message, ToolMessage, UserMessage
from lite_agent.core.model_call.omissions import Part, parts_of, result_key, without

Reply = TypeVar("Reply")

MAX_PROBES = 24


def is_invalid_request(error: ProviderError) -> bool:
    """Whether a request was refused for its form, so that one with less in it may pass."""
    return error.kind == "bad_request" and not (error.retryable or error.content_policy)


class Search(Generic[Reply]):
    """Looks for the parts of `history` that a model refuses. `ask` sends one request.

    `omitted` has the keys of what the model is known to refuse, which no request has.
    """

    def __init__(
        self, history: History, omitted: Set[str], ask: Callable[[History], Awaitable[Reply]]
    ) -> None:
        self.culprits: list[Part] = []
        self.unproven: list[Part] = []
        """What is left out too, because the requests were used up before it was cleared."""
        self.reply: Reply | None = None
        """The reply to the request without those two."""
        self._history, self._omitted, self._ask = history, omitted, ask
        self._probes = 0

    async def run(self, *, whole_messages: bool) -> None:
        """Leave out more and more until a request passes, and then put back all that can be."""
        suspects: list[Part] = []
        for group in self._groups(whole_messages):
            known_too_few = len(suspects)
            suspects += group
            if group and await self._passes(suspects):
                await self._narrow(suspects, known_too_few)
                return

    @property
    def is_cure(self) -> bool:
        """Whether the run may go on without these parts, and need not ask anyone."""
        if self.reply is None or any(it.kind in ("result", "message") for it in self.unproven):
            return False
        if any(it.kind == "message" for it in self.culprits):
            return False
        results = [it.position for it in self.culprits if it.kind == "result"]
        if not results:
            return True
        newest = _newest_results(self._history)
        return set(results) == {newest} and not self._was_withheld(results[0] - 2)

    def _was_withheld(self, position: int) -> bool:
        message = self._history[position] if position >= 0 else None
        return isinstance(message, ToolMessage) and any(
            result_key(result) in self._omitted for result in message.parts
        )

    def _groups(self, whole_messages: bool) -> list[list[Part]]:
        """The suspects, in the order of what the model loses without them."""
        newest = _newest_results(self._history)
        parts = {it.key: it for it in parts_of(self._history) if it.key not in self._omitted}
        groups: dict[str, list[Part]] = {
            name: [] for name in ("media", "reasoning", "newest", "result", "message")
        }
        for part in parts.values():
            is_newest = part.kind == "result" and part.position == newest
            groups["newest" if is_newest else part.kind].append(part)
        if not whole_messages:
            del groups["message"]
        return list(groups.values())

    async def _narrow(self, suspects: list[Part], too_few: int) -> None:
        """Bisect. The last of the shortest run of suspects that is enough must be a culprit."""
        while suspects and self._probes < MAX_PROBES:
            if len(suspects) - too_few > 1:
                middle = (too_few + len(suspects)) // 2
                if await self._passes(self.culprits + suspects[:middle]):
                    del suspects[middle:]
                else:
                    too_few = middle
            else:
                self.culprits.append(suspects.pop())
                too_few = 0
                if suspects and await self._passes(self.culprits):
                    suspects.clear()
        self.unproven = suspects

    async def _passes(self, parts: Sequence[Part]) -> bool:
        self._probes += 1
        keys = {*self._omitted, *(part.key for part in parts)}
        try:
            self.reply = await self._ask(without(self._history, keys))
        except ProviderError as error:
            if not is_invalid_request(error):
                raise
            return False
        return True


def _newest_results(history: History) -> int | None:
    """The position of the results that no model has replied to yet, if there are any."""
    for position in reversed(range(len(history))):
        if not isinstance(history[position], UserMessage):
            return position if isinstance(history[position], ToolMessage) else None
    return None


def described(parts: Sequence[Part]) -> str:
    """Parts in words, for a person."""
    names = {
        "media": "an image or a file of message {position}",
        "reasoning": "the reasoning of message {position}",
        "result": "the result of call {id!r}",
        "message": "message {position}",
    }
    words = [
        names[it.kind].format(position=it.position, id=it.key.partition(":")[2]) for it in parts
    ]
    more = f" and {len(words) - 5} more" if len(words) > 5 else ""
    return ", ".join(words[:5]) + more


def how_to_leave_out(session_id: str | None, messages: Sequence[int | str]) -> str:
    """The call and the command that leave messages out. Without a stored session, there is none."""
    if session_id is None:
        return "leave that out of history="
    import shlex

    call = ", ".join(map(repr, [session_id, *messages]))
    command = shlex.join([session_id, *map(str, messages)])
    return (
        f"call `await agent.sessions.leave_out({call})` "
        f"or run `lite-agent sessions leave-out {command}`"
    )


def longest(history: History) -> int:
    """The position of the message that takes the most room."""
    return max(range(len(history)), key=lambda position: _size(history[position]))


def _size(message: Message) -> int:
    return len(repr(message))


def with_advice(error: ProviderError, advice: str) -> ProviderError:
    """A copy of an error, with more to say. The provider may still hold the original."""
    copy = type(error).__new__(type(error), f"{error}\n{advice}")
    copy.__dict__.update(error.__dict__)
    return copy
