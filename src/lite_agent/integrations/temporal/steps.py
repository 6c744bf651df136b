"""Carrying out an order. Any attempt may die at any point, so the log says what is left to do."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from lite_agent import Agent
from lite_agent.core import (
    Answer,
    Approve,
    Decision,
    Deny,
    RunResult,
    SessionState,
    UserMessage,
)
from lite_agent.foundation.tasks import resolved
from lite_agent.integrations.temporal import outcome
from lite_agent.integrations.temporal.attempt import WOKEN, Attempt
from lite_agent.integrations.temporal.payloads import Report

_DECISIONS: dict[str, type[Decision]] = {"approve": Approve, "deny": Deny, "answer": Answer}


async def carry_out(
    agent: Agent[Any, Any], deps_for: Callable[[str], object] | None, attempt: Attempt
) -> Report:
    """Run the agent, if there is anything for it to do."""
    session_id = attempt.step.session_id
    if report := _without_running(attempt, await agent.state(session_id)):
        return report
    deps = await resolved(deps_for(session_id)) if deps_for else None
    result = await _run(agent, deps, attempt)
    if attempt.noted:
        return Report(attempt.id)
    # A prompt that was answered before gets that answer, and no layer hears of it.
    note = outcome.note_of(attempt.id, result) | {"repeated": True}
    await agent.visit(session_id, lambda ctx: ctx.append(outcome.KIND, note), deps=deps)
    return Report(attempt.id, ran=False)


async def _run(agent: Agent[Any, Any], deps: object, attempt: Attempt) -> RunResult[Any]:
    order = attempt.step.order
    async with agent.run(
        outcome.parsed(UserMessage, order.body) if order.kind == "prompt" else None,
        session_id=attempt.step.session_id,
        decisions=_decisions(order.body) if order.kind == "decide" else None,
        request_id=order.request_id,
        on_pending=order.on_pending,
        deps=deps,
        take_over=True,  # if the checkpointer cannot tell: the last attempt was given up for dead
    ) as attempt.run:
        if attempt.aborted:
            attempt.run.abort()
        return await attempt.run.result()


def _decisions(body: dict[str, Any]) -> dict[str, Decision | bool]:
    return {
        id: it if isinstance(it, bool) else outcome.parsed(_DECISIONS[it["type"]], it)
        for id, it in body.items()
    }


def _without_running(attempt: Attempt, state: SessionState) -> Report | None:
    """The report, if no run is due. A needless one would revive a run that was stopped."""
    order, notes = attempt.step.order, outcome.of_runs(state)
    last = notes[-1] if notes else None
    if last and last["id"] == attempt.id:  # perhaps only the word to Temporal was lost
        return Report(attempt.id) if _still_stands(last, state) else None
    unchanged = Report(last["id"] if last else None, ran=False)
    match order.kind:
        case "decide" if last and not state.running and _are_settled(set(order.body), notes, state):
            return unchanged
        case "wake" if not _is_due(attempt, state):
            return unchanged
        case "close" if not state.running:
            if not state.messages or state.messages[-1].role == "assistant":
                return Report()
    return None


def _still_stands(note: dict[str, Any], state: SessionState) -> bool:
    """A steer that comes as a run ends makes it go on, after its outcome was logged."""
    steered = note["stop_reason"] == "stop" and state.queued
    return not (state.running or steered) and note["messages"] == len(state.messages)


def _are_settled(ids: set[str], notes: list[dict[str, Any]], state: SessionState) -> bool:
    """Whether these calls once waited, and a run has ended since they stopped waiting."""
    recent = {it.id for it in state.pending} | {it["id"] for it in notes[-1]["pending"]}
    return not ids & recent and ids <= {it["id"] for note in notes for it in note["pending"]}


def _is_due(attempt: Attempt, state: SessionState) -> bool:
    if state.running or attempt.waking in state.entries(WOKEN):
        return True
    if not state.pending:
        return bool(state.queued)
    return any(it.expires_at is not None and it.expires_at <= time.time() for it in state.pending)
