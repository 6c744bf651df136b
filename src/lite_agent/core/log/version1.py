"""Reads version 1 of the log as version 2. The stored entries never change, nor do their numbers.

Version 1 differs in how it kept subagents:
- A subagent had a log of its own, stored in batches as notes `agent:<conversation>` of its parent.
- Its usage was stored again as its parent's.
- Each of its calls had a *mirror*: a nested call of the parent's, which the parent's gates judged.
- What its own gates asked was asked again, as a question of the parent's call.
- One in the background had its parent's gates as layers of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from lite_agent.core.log import entries as e
from lite_agent.core.log.agent_state import AgentState, CallRecord
from lite_agent.core.log.entries import ROOT
from lite_agent.core.log.state import Tree, subagent_key
from lite_agent.core.log.stored import decode
from lite_agent.foundation.jsonform import digest

Step = tuple[str, e.Entry, int]
"""An agent's key, an entry, and the number to apply it under."""


class _Original(NamedTuple):
    """The subagent's call that a mirror stands for. It may be a mirror itself."""

    agent: str
    call_id: str


class Version1:
    """Turns each entry into steps. Apply each step to the tree before taking the next."""

    def __init__(self) -> None:
        self._mirrors: dict[tuple[str, str], _Original] = {}
        self._background: set[str] = set()
        # Questions about mirrors. They can come before the batch that has the original call.
        self._early: list[tuple[str, e.Asked]] = []
        self._early_decisions: dict[str, e.Decided] = {}

    def steps(self, tree: Tree, entry: e.Entry, number: int) -> Iterator[Step]:
        """The steps for the root's entry number `number`."""
        yield from self._upgrade(tree, ROOT, entry, number)
        early, self._early = self._early, []
        for key, ask in early:
            while original := self._mirrors.get((key, ask.owner)):
                key, ask = original.agent, replace(_from_above(ask), owner=original.call_id)
            if ask.owner not in tree.agents[key].calls:
                self._early.append((key, ask))
                continue
            yield key, ask, number
            if decided := self._early_decisions.pop(ask.pending.id, None):
                yield key, decided, number
        if tree.agents[ROOT].turn_id is None:
            self._mirrors, self._early = {}, []

    def _upgrade(self, tree: Tree, key: str, entry: e.Entry, number: int) -> Iterator[Step]:
        match entry:
            case e.Noted(name, {"v": 1, "after": int(after), "entries": list(lines)}) if (
                name.startswith("agent:")
            ):
                conversation = name.removeprefix("agent:")
                yield from self._batch(tree, key, conversation, after, lines, number)
            case e.Nested(parent, call) if original := self._original(tree, key, parent, call.id):
                self._mirrors[key, call.id] = original
            case e.Asked(owner) if (key, owner) in self._mirrors:
                if entry.pending.id != entry.key:
                    self._early.append((key, entry))
            case e.Asked() if self._is_early(entry.key):
                pass  # it is asked again, one level up
            case e.Asked() if entry.pending.id == entry.key and (found := _asked(tree, entry.key)):
                if entry.key not in tree.waiting and entry.key not in tree.decisions:
                    yield *found, number
            case e.Asked(gate=True) if key in self._background:
                yield key, _from_above(entry), number
            case e.Decided(id) if self._is_early(id):
                self._early_decisions[id] = entry
            case _:
                yield key, entry, number

    def _is_early(self, pending_id: str) -> bool:
        return any(ask.pending.id == pending_id for _, ask in self._early)

    def _batch(
        self, tree: Tree, parent: str, conversation: str, after: int, lines: list[Any], number: int
    ) -> Iterator[Step]:
        key = subagent_key(parent, conversation)
        if after == 0 and key in tree.agents:
            return  # the log of a background subagent, handed over a second time
        entries = [decode(str(line).encode()).entry for line in lines]
        if entries and isinstance(entries[0], e.RunStarted):
            yield parent, self._delegation(tree, parent, conversation, entries), number
        for own_number, entry in enumerate(entries, after + 1):
            match entry:
                case e.Spent() | e.RunStarted() | e.RunEnded():
                    pass
                case e.Queued():  # negative, so that it is no number of the session's log
                    yield key, entry, -own_number
                case e.Delivered(queued):
                    yield key, e.Delivered(-queued), number
                case _:
                    yield from self._upgrade(tree, key, entry, number)

    def _delegation(
        self, tree: Tree, parent_key: str, conversation: str, entries: list[e.Entry]
    ) -> e.Delegated:
        """Version 1 did not say which call ran a subagent, so this finds it."""
        key, parent = subagent_key(parent_key, conversation), tree.agents[parent_key]
        requests = [it.request_id for it in entries if isinstance(it, e.Prompted)]
        if requests[:1] == [None]:
            self._background.add(key)
            return e.Delegated(key, "agent", conversation, "")

        def evidence(record: CallRecord) -> tuple[bool, ...]:
            return (
                _request_id(parent, record) in requests,
                any(it.subagent == key for it in record.delegations),
                conversation in (record.call.id, *record.call.arguments.values()),
            )

        running = [it for it in parent.calls.values() if it.started and it.result is None]
        record = max(reversed(running), key=evidence, default=None)
        if record is None:
            return e.Delegated(key, "agent", conversation, "")
        request_id = _request_id(parent, record)
        return e.Delegated(key, record.call.name, conversation, request_id, record.call.id)

    def _original(self, tree: Tree, key: str, parent_id: str, id: str) -> _Original | None:
        """A mirror's id is `<parent call>/<name>:<conversation>/<call id>.<failures>`."""
        calls = tree.agents[key].calls
        if original := self._mirrors.get((key, parent_id)):
            children = [original.agent]
        elif parent_id in calls:
            children = [it.subagent for it in calls[parent_id].delegations]
        else:
            return None
        rest = id.removeprefix(f"{parent_id}/").rpartition(".")[0]
        for child in children:
            name, found, call_id = rest.partition(f":{tree.subagents[child].conversation}/")
            if found and "/" not in name:
                return _Original(child, call_id)
        return None


def _request_id(agent: AgentState, record: CallRecord) -> str:
    return digest([agent.turn_id, record.call.id])


def _from_above(ask: e.Asked) -> e.Asked:
    """A question, under the key that it has when the parent's gate asks it."""
    return replace(ask, key=f"^{ask.key}")


def _asked(tree: Tree, pending_id: str) -> tuple[str, e.Asked] | None:
    """The subagent that first asked a question, and the question."""
    for key, agent in tree.agents.items():
        for ask in (it for record in agent.calls.values() for it in record.asks.values()):
            if ask.pending.id == pending_id and ask.key != pending_id:
                return key, ask
    return None
