"""The values that callers get, made from a state. Later entries do not change them."""

from __future__ import annotations

from copy import deepcopy
from functools import partial
from typing import Any

from lite_agent.core.errors import ToolError
from lite_agent.core.log.agent_state import AgentState
from lite_agent.core.log.entries import ROOT
from lite_agent.core.log.state import State, Tree
from lite_agent.core.messages import UserMessage
from lite_agent.core.model import NO_USAGE, StopReason
from lite_agent.core.results import RunResult, SessionState
from lite_agent.core.run.active_run import ActiveRun
from lite_agent.core.run.config import speaker_of
from lite_agent.core.run.costs import copied, cost_of, usage_by_model


def result_of(run: ActiveRun, reason: StopReason, tree: Tree | None = None) -> RunResult[Any]:
    """The result of a run that ends now, or that ended in an earlier `tree`."""
    tree = tree or run.log.tree
    state = tree.agents[run.log.state.key]
    by_model = usage_by_model(run.charges)
    return RunResult(
        text="" if run.prompt_refused else state.text,
        stop_reason=reason,
        messages=state.messages,
        usage=sum(by_model.values(), NO_USAGE),
        usage_by_model=by_model,
        _cost=partial(cost_of, copied(run.charges), run.price_finder()),
        agent=speaker_of(run.entry, state.speaker).name,
        session_id=run.request.session_id,
        pending=tree.pending(state),
        queued=_queued(state),
        stop_details=run.stop_details or state.stop_details,
        _output=() if run.prompt_refused else _output_of(run, state, reason),
    )


def _output_of(run: ActiveRun, state: AgentState, reason: StopReason) -> tuple[Any, ...]:
    if run.config.output is None and "stop" in (state.ending, reason):
        return (state.final.answer if state.final else state.text,)
    if run.config.output is None or state.ending != "stop":
        return ()
    try:
        return (run.config.output.of(state, run.output),)
    except ToolError:
        return ()


def session_state(session_id: str, state: State, key: str = ROOT) -> SessionState:
    """The session as one of its agents has it."""
    tree = state.tree

    def notes_of(key: str) -> dict[str, list[Any]]:
        notes = tree.notes_of(key)
        return {kind: list(notes.data.get(kind, ())) for kind in notes.kinds}

    agent = tree.agents[key]
    return SessionState(
        session_id=session_id,
        head=state.head,
        messages=agent.messages,
        pending=tree.pending(agent),
        queued=_queued(agent),
        usage=state.usage,
        agent=agent.speaker,
        running=key in state.running,
        title=state.labels.title if state.labels else "",
        metadata=deepcopy(state.labels.metadata) if state.labels else {},
        _notes=notes_of(key),
        _subagent_notes={path: notes_of(it) for it, path in tree.paths_below(key).items()},
    )


def _queued(state: AgentState) -> tuple[UserMessage, ...]:
    return tuple(queued.message for queued in state.inbox.values())
