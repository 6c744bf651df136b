"""Keeping finished subagents out of memory, and reading one back when it is needed again."""

from __future__ import annotations

from lite_agent.core.log import reader
from lite_agent.core.log.entries import ROOT, Unloaded
from lite_agent.core.log.state import State
from lite_agent.core.log.store import StoredLog
from lite_agent.core.log.writer import RunLog
from lite_agent.core.run.session import OpenSession

IDLE_SUBAGENTS_KEPT = 8


def unload_idle_subagents(log: RunLog, session: OpenSession) -> None:
    """Stage the unloading of all finished subagents but those that were used last."""
    tree = log.tree
    if not log.is_stored or len(tree.agents) <= IDLE_SUBAGENTS_KEPT + 1:
        return
    busy = {ROOT, *session.runs, *(it.agent for it in log.writer.staged)}
    busy.update(it.agent for it in session.background.values())
    idle = [
        key
        for key, agent in tree.agents.items()
        if key not in busy and not (tree.subagents[key].call_id or agent.turn_id or agent.inbox)
    ]
    for key in idle[:-IDLE_SUBAGENTS_KEPT]:
        log.writer.stage(log.run_id, key, [Unloaded()])


async def last_state_with(log: StoredLog, state: State, key: str) -> State:
    """This state; or, if the agent has been unloaded, the last one that had it."""
    if key in state.tree.agents:
        return state
    return (await reader.load(log, state.tree.subagents[key].unloaded_at - 1)).state
