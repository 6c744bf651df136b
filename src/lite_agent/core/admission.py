"""The start of a run: what the caller brought goes into the log in one write, or not at all."""

from __future__ import annotations

import time
from bisect import bisect_right

from lite_agent.core import closing
from lite_agent.core.asking import EXPIRED, resolution
from lite_agent.core.decisions import Decision, as_decision
from lite_agent.core.entries import Decided, Delivered, Entry, Prompted, Queued, RunStarted, Seeded
from lite_agent.core.errors import (
    ConfigError,
    ConflictError,
    DecisionError,
    LiteAgentError,
    PendingError,
    SessionBusyError,
    SessionNotFoundError,
)
from lite_agent.core.events import Diagnostic
from lite_agent.core.inbox import screened
from lite_agent.core.messages import UserMessage
from lite_agent.core.pairing import repair_history
from lite_agent.core.runtime import Runtime
from lite_agent.core.state import CallRecord, State

_GO_ON = UserMessage.of("Your reply was interrupted. Go on from there.", synthetic=True)


def answered_before(rt: Runtime) -> State | None:
    """If the order was taken before and the session has moved on, the state that it led to."""
    state, order = rt.state, rt.order
    taken_at = None if order.request_id is None else state.requests.get(order.request_id)
    if (
        order.prompt is None
        and order.decisions
        and order.decisions.keys() <= state.decided_at.keys()
    ):
        taken_at = max(state.decided_at[id] for id in order.decisions)
    if taken_at is None or (later := bisect_right(state.prompts, taken_at)) == len(state.prompts):
        return None
    return state.as_of(state.prompts[later] - 1)


async def admit(rt: Runtime) -> None:
    """Take the session for this run, with its history, decisions and prompt."""
    order, state = rt.order, rt.state
    is_repeat = order.request_id in state.requests
    seed, repairs = ([], []) if is_repeat else _seed(rt)
    decisions = _decisions(rt)
    entries: list[Entry] = [RunStarted(rt.log.writer), *seed]
    entries += [Decided(id, decision) for id, decision in decisions.items()]
    events = [resolution(state.asks[id], decision) for id, decision in decisions.items()]
    events += [Diagnostic("history_repaired", " ".join(repairs))] if repairs else []

    closed: list[CallRecord] = []
    if order.prompt is not None and not is_repeat:
        waits = _must_wait(rt, decisions)
        prompt = await screened(rt, order.prompt)
        if waits:
            entries.append(Queued(prompt, request_id=order.request_id))
        else:
            closed = state.open_calls
            entries += _making_way(state, closed)
            entries.append(Prompted(prompt, order.request_id))
    elif not state.messages and not seed and not state.inbox:
        raise _nothing_to_continue(rt)
    elif state.ending == "aborted" and not state.inbox:
        entries.append(Queued(_GO_ON))

    crashed = [record for record in closed if not state.is_waiting(record)]
    try:
        await rt.log.append(*entries)
    except ConflictError as error:
        raise SessionBusyError(f"Another run took session {order.session_id!r} first.") from error
    for event in events:
        rt.emit(event)
    for record in closed:
        closing.announce(rt, record, crashed=record in crashed)


def _seed(rt: Runtime) -> tuple[list[Entry], list[str]]:
    history, repairs = repair_history(rt.order.history or ())
    if history and rt.state.messages:
        raise ConfigError(
            f"Session {rt.order.session_id!r} has a history already. Pass history= or the id of "
            "a stored session, not both."
        )
    return [Seeded(history)] if history else [], repairs


def _decisions(rt: Runtime) -> dict[str, Decision]:
    """The decisions that are new. Time decides first: what has expired is denied."""
    state, now = rt.state, time.time()
    decisions: dict[str, Decision] = {}
    for id, value in rt.order.decisions.items():
        if id in state.asks:
            decisions[id] = as_decision(value, state.asks[id])
        elif id not in state.decisions:
            raise DecisionError(
                f"Session {rt.order.session_id!r} has no pending call {id!r}, so no decision was "
                f"taken. Pending: {', '.join(state.asks) or 'none'}."
            )
    for pending in state.asks.values():
        if pending.expires_at is not None and pending.expires_at <= now:
            decisions[pending.id] = EXPIRED
    return decisions


def _must_wait(rt: Runtime, decisions: dict[str, Decision]) -> bool:
    """Whether the prompt goes after the results of calls that this run is yet to settle."""
    undecided = tuple(pending for pending in rt.state.pending if pending.id not in decisions)
    if not undecided:
        return bool(decisions)
    if rt.order.on_pending == "raise":
        names = ", ".join(pending.call.name for pending in undecided)
        raise PendingError(
            f"Session {rt.order.session_id!r} waits for a decision on: {names}. Pass decisions=, "
            'or on_pending="queue" to keep the prompt for later, or "close" to drop the calls.',
            undecided,
        )
    return rt.order.on_pending == "queue"


def _making_way(state: State, records: list[CallRecord]) -> list[Entry]:
    """Before a new prompt, open calls are closed and older steers are said."""
    entries: list[Entry] = []
    for record in records:
        cut = closing.INTERRUPTED if state.is_waiting(record) else closing.CRASHED
        entries.append(closing.last_words(record, closing.SUPERSEDED, cut))
    return entries + [Delivered(at) for at, queued in state.inbox.items() if not queued.follow_up]


def _nothing_to_continue(rt: Runtime) -> LiteAgentError:
    name = repr(rt.order.session_id)
    if rt.state.head:
        return ConfigError(f"There is no prompt, and session {name} has no messages to go on from.")
    hint = "" if rt.config.checkpointer else " This agent has no checkpointer, so it keeps none."
    return SessionNotFoundError(f"There is no prompt, and no session {name} to continue.{hint}")
