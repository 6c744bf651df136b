"""Where a log can be cut for a fork or a rewind, so that no agent starts a call twice."""

from __future__ import annotations

from lite_agent.core.log import entries as e
from lite_agent.core.log import reader
from lite_agent.core.log.entries import ROOT
from lite_agent.core.log.replay import Replay
from lite_agent.core.log.state import State, Tree
from lite_agent.core.log.store import StoredLog
from lite_agent.foundation.jsonform import random_id

LOST = "The call was lost in a fork or a rewind; outcome unknown: it may have had its effect."

_Call = tuple[str, str]  # an agent's key and a call's id


async def safe_cut(log: StoredLog, number: int) -> Replay:
    """The session after entry `number`; or, if calls that are open there went on to run, later.

    Calls that wait for a person at the cut are left open: they need a new decision to run.
    """
    while True:
        cut = await reader.load(log, number)
        if cut.state.root.turn_id is None:
            return cut
        later = await _last_unattended_effect(log, cut)
        if later is None:
            return await reader.load(log, number)
        number = later


async def _last_unattended_effect(log: StoredLog, replay: Replay) -> int | None:
    """The last entry about an effect that would be repeated unasked. This uses the replay up."""
    turn_id, found = replay.state.root.turn_id, None
    at_cut = _CallsAtCut(replay.state.tree)

    def observe(agent: str, entry: e.Entry) -> None:
        nonlocal found
        tree = replay.state.tree
        if tree.agents[ROOT].turn_id == turn_id and at_cut.would_repeat(tree, agent, entry):
            found = replay.state.head + 1

    for line in await log.lines(replay.state.head):
        record = replay.parse(line, replay.state.head + 1)
        if isinstance(record.entry, e.Rewound):
            replay.rewind_to(await reader.load(log, record.entry.to))
        replay.fold(record, line, observe)
    return found


class _CallsAtCut:
    """Which of the open turn's calls would wait for a person after a cut."""

    def __init__(self, tree: Tree) -> None:
        root = tree.agents[ROOT]
        self._known: set[_Call] = set()
        self._asking: set[_Call] = set()  # it would wait itself
        self._waiting: set[_Call] = set()  # it, or a call under it, would wait
        self._decided: set[_Call] = set()  # what they do from here on follows from a decision
        for top in root.open_calls:
            for agent, record in tree.family(root, top):
                self._known.add((agent.key, record.call.id))
                ids = [ask.pending.id for ask in record.asks.values()]
                if any(tree.needs_new_decision(record, id) for id in ids):
                    self._asking.add((agent.key, record.call.id))
                    self._waiting.update(_lineage(tree, agent.key, record.call.id))

    def would_repeat(self, tree: Tree, key: str, entry: e.Entry) -> bool:
        """Whether a later entry tells of a tool that would run again without a decision."""
        if not isinstance(entry, e.Started | e.Finished) or key not in tree.agents:
            return False
        call_id = entry.call_id if isinstance(entry, e.Started) else entry.result.call_id
        if (record := tree.agents[key].calls.get(call_id)) is None:
            return False
        lineage = _lineage(tree, key, call_id)
        known = next((it for it in lineage if it in self._known), None)
        if known is None:  # a background subagent's, which a cut never resumes
            return False
        if known in self._asking:
            self._decided.update(lineage)
            return False
        if isinstance(entry, e.Finished) and not record.started:
            return False
        if known not in self._waiting:
            return True
        return known != lineage[0] and known not in self._decided


def _lineage(tree: Tree, key: str, call_id: str) -> list[_Call]:
    agent = tree.agents[key]
    return [(it.key, record.call.id) for it, record in tree.lineage(agent, agent.calls[call_id])]


def after_cut(cut: State, running: dict[str, str]) -> list[tuple[str, e.Entry]]:
    """The entries that follow a cut, by agent. `running` has the runs that are to be ended.

    Old approvals are void, no run holds the session, and background work is lost.
    """
    entries: list[tuple[str, e.Entry]] = []
    tree = cut.tree
    for key, agent in tree.agents.items():
        if key in cut.running and _is_in_background(tree, key):
            entries += [(key, e.Finished(it.call.error(LOST))) for it in agent.open_calls]
    entries.append((ROOT, e.Reissued(random_id(16))))
    return entries + [(key, e.RunEnded("aborted")) for key in running]


def _is_in_background(tree: Tree, key: str) -> bool:
    place = tree.subagents.get(key)
    return place is not None and (place.call_id is None or _is_in_background(tree, place.parent))
