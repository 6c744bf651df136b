"""The reducer: what a log means. No I/O, no clock, no randomness.

Invariants:
- `fold` is the only thing that changes a `State`, live and on replay.
- `messages` is paired, except that while `turn` is open it ends with that turn's reply. The results
  join it in one message, in the calls' order, when the last of them is in.
- `calls` and `asks` describe the open turn only, so folding an entry takes constant time.
- The first result of a call stands, and word of a call whose turn is over means nothing: a task
  that a tool left behind cannot make a log unreadable.
- A rewind takes back everything but what was spent and who holds the session.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from lite_agent.core import entries as e
from lite_agent.core.decisions import Decision, Pending
from lite_agent.core.history import History
from lite_agent.core.jsonform import digest
from lite_agent.core.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
    is_blank,
)
from lite_agent.core.model import NO_USAGE, Usage
from lite_agent.core.values import Splice


@dataclass(slots=True)
class CallRecord:
    """How far a call has come."""

    call: ToolCall
    parent_id: str | None = None
    started: bool = False
    result: ToolResult | None = None
    pinned: Mapping[str, Any] | None = None
    children: list[CallRecord] = field(default_factory=list)
    asks: dict[str, e.Asked] = field(default_factory=dict)

    def family(self) -> Iterator[CallRecord]:
        """This call, and all the calls under it."""
        yield self
        for child in self.children:
            yield from child.family()


class State:
    """A session, as of its last entry."""

    def __init__(self, entries: Iterable[e.Entry] = ()) -> None:
        self.entries: list[e.Entry] = []
        self.usage: dict[str, Usage] = {}
        self.running: str | None = None
        self.last_model: str | None = None
        self._begin()
        for entry in entries:
            self.fold(entry)

    def _begin(self) -> None:
        self.messages: History = History()
        self.call_ids: set[str] = set()
        self.notes: dict[str, list[Any]] = {}
        self.inbox: dict[int, e.Queued] = {}
        # Entry numbers: of each prompt, and of the entry that took each request id and decision.
        self.prompts: list[int] = []
        self.requests: dict[str, int] = {}
        self.decided_at: dict[str, int] = {}

        # How the model last ended, or None if it is its move.
        self.ending: Literal["stop", "max_tokens", "refusal", "aborted"] | None = None
        self.text = ""
        self.final: e.Finished | None = None
        self.stop_details: Mapping[str, Any] | None = None
        self.omitted: dict[str, frozenset[str]] = {}  # by model, the keys of what it refuses
        self.replied_at = 0
        self.rejections = 0
        self.heard: list[Message] = []  # the prompts and steers that no model has accepted yet

        self.turn: e.Replied | None = None
        self.calls: dict[str, CallRecord] = {}
        self._unanswered = 0
        self.asks: dict[str, Pending] = {}
        self.decisions: dict[str, Decision] = {}

    @property
    def head(self) -> int:
        """The number of the last entry."""
        return len(self.entries)

    @property
    def turn_id(self) -> str:
        """The id of the reply whose calls are open."""
        return self.turn.id if self.turn else ""

    @property
    def pending(self) -> tuple[Pending, ...]:
        """What waits for a decision, in the order of the calls."""
        asks = (ask for top in self.open_calls for it in top.family() for ask in it.asks.values())
        return tuple(ask.pending for ask in asks if ask.pending.id in self.asks)

    @property
    def open_calls(self) -> list[CallRecord]:
        """The model's calls that have no result yet."""
        return [it for it in self.calls.values() if it.parent_id is None and it.result is None]

    def is_waiting(self, record: CallRecord) -> bool:
        """Whether a call, or one under it, waits for a decision."""
        return any(
            ask.pending.id in self.asks for it in record.family() for ask in it.asks.values()
        )

    def as_of(self, number: int) -> State:
        """The state that this session had after an entry."""
        return State(self.entries[:number])

    def fold(self, entry: e.Entry) -> None:
        """Take the next entry. One that cannot follow raises `LookupError` or `ValueError`."""
        match entry:
            case e.Spent(model, usage):
                self.usage[model] = self.usage.get(model, NO_USAGE) + usage
                self.last_model = model
            case e.RunStarted(run):
                self.running = run
            case e.RunEnded():
                self.running = None
            case e.Rewound(to):
                self._rewind(to)
            case _:
                self._apply(entry, self.head + 1)
        self.entries.append(entry)

    def _apply(self, entry: e.Entry, number: int) -> None:
        match entry:
            case e.Replied():
                self._reply(entry, number)
            case e.Started(call_id) if call_id in self.calls:
                self.calls[call_id].started = True
            case e.Finished(result) if result.call_id in self.calls:
                self._finish(entry)
            case e.Nested(parent, call) if parent in self.calls:
                self.calls[call.id] = CallRecord(call, parent)
                self.calls[parent].children.append(self.calls[call.id])
            case e.Asked(owner) if owner in self.calls:
                self._ask(entry)
            case e.Pinned(call_id, arguments) if call_id in self.calls:
                self.calls[call_id].pinned = arguments
            case e.Decided(id, decision):
                self.decided_at[id] = number
                self.asks.pop(id, None)
                self.decisions[id] = decision
            case e.Noted(name, data):
                self.notes.setdefault(name, []).append(data)
            case e.Prompted(message, request_id):
                self._hear(message)
                self.prompts.append(number)
                self._take(request_id, number)
            case e.Queued(request_id=request_id):
                self.inbox[number] = entry
                self._take(request_id, number)
            case e.Delivered(queued):
                self._hear(self.inbox.pop(queued).message)
            case e.Seeded(messages):
                self.messages = History(messages)
                self.heard = [it for it in messages[-1:] if isinstance(it, UserMessage)]
                self._learn_ids(messages)
                self._settle()
            case e.Edited(splices):
                self.messages = spliced(self.messages, splices)
                self._learn_ids(message for splice in splices for message in splice.messages)
            case e.Withdrawn(splice):
                self._withdraw(splice)
            case e.Omitted(model, keys):
                self.omitted[model] = self.omitted.get(model, frozenset()).union(keys)
            case e.Reissued(salt):
                self._reissue(salt)

    def _hear(self, message: UserMessage) -> None:
        self._require_no_turn()
        self.messages = self.messages.appended(message)
        self.heard.append(message)
        self.ending, self.text, self.final, self.stop_details = None, "", None, None

    def _take(self, request_id: str | None, number: int) -> None:
        if request_id is not None:
            self.requests[request_id] = number

    def _reply(self, entry: e.Replied, number: int) -> None:
        self._require_no_turn()
        message, calls = entry.message, entry.message.calls
        if not is_blank(message):
            self.messages = self.messages.appended(message)
        self.text, self.final = message.answer, None
        self.replied_at, self.stop_details = number, entry.stop_details
        if entry.finish != "refusal":
            self.rejections, self.heard = 0, []
        if entry.finish == "pause" or (calls and entry.finish == "stop"):
            self.ending = None
        else:
            self.ending = entry.finish
        if calls:
            self.turn, self._unanswered = entry, len(calls)
            self.calls = {call.id: CallRecord(call) for call in calls}
            self.call_ids.update(self.calls)

    def _finish(self, entry: e.Finished) -> None:
        record = self.calls[entry.result.call_id]
        if record.result is not None:
            return
        record.result = entry.result
        if self.asks:
            for ask in (ask for it in record.family() for ask in it.asks.values()):
                self.asks.pop(ask.pending.id, None)
        if entry.final and self.final is None:
            self.final, self.ending = entry, "stop"
        if record.parent_id is None:
            self._unanswered -= 1
        if not self._unanswered:
            results = [it.result for it in self.calls.values() if it.result and not it.parent_id]
            self.messages = self.messages.appended(ToolMessage(tuple(results)))
            self.turn, self.calls = None, {}

    def _ask(self, entry: e.Asked) -> None:
        asks = self.calls[entry.owner].asks
        if entry.gate:  # a call waits at one gate at a time, so an older question is void
            for key, older in list(asks.items()):
                if older.gate and older.pending.id in self.asks:
                    del asks[key], self.asks[older.pending.id]
        asks[entry.key] = entry
        self.asks[entry.pending.id] = entry.pending

    def _reissue(self, salt: str) -> None:
        self.asks = {}
        for record in self.calls.values():
            if record.result is not None:
                continue
            for key, ask in record.asks.items():
                waits = ask.pending.id not in self.decisions
                # What a running tool was already told stays told: it may have acted on it.
                if waits or not record.started:
                    pending = replace(ask.pending, id=digest([salt, ask.pending.id]))
                    record.asks[key] = replace(ask, pending=pending)
                    self.asks[pending.id] = pending

    def _withdraw(self, splice: Splice) -> None:
        self.messages = spliced(self.messages, [splice])
        self.rejections += 1
        waiting = self.inbox.keys()
        self.requests = {
            id: at for id, at in self.requests.items() if at < self.replied_at or at in waiting
        }
        if self.ending != "refusal":  # the caller is still to hear of that
            self._settle()

    def _rewind(self, to: int) -> None:
        if not 0 <= to <= self.head:
            raise ValueError(f"there is no entry {to} to rewind to")
        line: list[int] = []
        while to:
            entry = self.entries[to - 1]
            line.append(to)
            to = entry.to if isinstance(entry, e.Rewound) else to - 1
        self._begin()
        for number in reversed(line):
            self._apply(self.entries[number - 1], number)

    def _settle(self) -> None:
        """Tell from the messages alone whose move it is."""
        last = self.messages[-1] if self.messages else None
        answered = isinstance(last, AssistantMessage)
        self.ending = "stop" if answered else None
        self.text = last.answer if isinstance(last, AssistantMessage) else ""

    def _learn_ids(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if isinstance(message, AssistantMessage):
                self.call_ids.update(call.id for call in message.calls)

    def _require_no_turn(self) -> None:
        if self.turn is not None:
            raise ValueError("the calls before it have no results")


def spliced(history: History, splices: Iterable[Splice]) -> History:
    """Apply edits that are in order and apart, or raise `ValueError`."""
    old, position = list(history), 0
    new: list[Message] = []
    for splice in splices:
        if not position <= splice.start <= splice.stop <= len(old):
            raise ValueError(
                f"the splice {splice.start}:{splice.stop} is out of order, overlaps another, "
                f"or leaves the {len(old)} messages"
            )
        new += [*old[position : splice.start], *splice.messages]
        position = splice.stop
    return History(new + old[position:])
