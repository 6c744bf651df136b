"""The start of a run: what the caller brought goes into the log in one write, or not at all."""

from __future__ import annotations

import time
from collections.abc import Mapping

from lite_agent.core.decisions import Decision, Deny, as_decision
from lite_agent.core.errors import (
    ConfigError,
    ConflictError,
    DecisionError,
    LiteAgentError,
    PendingError,
    SessionBusyError,
    SessionNotFoundError,
)
from lite_agent.core.events import Diagnostic, ToolRecovered, ToolResultEvent, resolution_event
from lite_agent.core.log import entries as e
from lite_agent.core.log.agent_state import CallRecord
from lite_agent.core.log.state import Tree
from lite_agent.core.log.writer import RunLog
from lite_agent.core.loop import Loop
from lite_agent.core.messages import UserMessage
from lite_agent.core.pairing import repair_history
from lite_agent.core.run.active_run import ActiveRun
from lite_agent.core.run.config import RunRequest
from lite_agent.core.tools import interrupted
from lite_agent.core.tools.approvals import EXPIRED, NO_SUCH_TOOL, still_waits
from lite_agent.core.tools.toolsets import ToolFinder

_GO_ON = UserMessage.of("Your reply was interrupted. Go on from there.", synthetic=True)


async def start(run: ActiveRun, loop: Loop) -> None:
    """Log that the run has started, with its history, decisions and prompt."""
    request, log, state = run.request, run.log, run.log.state
    is_repeat = request.request_id in state.requests
    seed, repairs = ([], []) if is_repeat else _seed(request, log)
    decisions = {} if run.parent else _new_decisions(request, log.tree)
    entries: list[e.Entry] = [*seed, *(e.Decided(id, it) for id, it in decisions.items())]
    events = [resolution_event(log.tree.waiting[id], it) for id, it in decisions.items()]
    events += [Diagnostic("history_repaired", " ".join(repairs))] if repairs else []

    closed: list[CallRecord] = []
    if request.prompt is not None and not is_repeat:
        waits = _prompt_must_wait(request, log, decisions)
        was_stopping = run.stopping
        prompt = await loop.inbox.apply_prompt_hooks(request.prompt)
        digest = None if run.parent else request.prompt_digest  # see `_earlier_delegation`
        if run.stopping != was_stopping:
            run.prompt_refused = True  # a hook has stopped the run, so the prompt is not kept
        elif waits:
            entries.append(e.Queued(prompt, False, request.request_id, digest))
        else:
            closed = state.open_calls
            entries += [*_before_new_prompt(log), e.Prompted(prompt, request.request_id, digest)]
    elif not state.messages and not seed and not state.inbox:
        raise _nothing_to_continue(request, log)
    elif state.ending == "aborted" and not state.inbox:
        entries.append(e.Queued(_GO_ON))
    if state.turn_id is not None and not closed:
        await _refuse_approvals_that_cannot_work(run, loop, decisions)

    crashed = [it for it in closed if it.started and not log.tree.pending_under(state, it)]
    await log_start(run, *entries)
    for event in events:
        run.emit(event)
    for record in closed:
        if record in crashed:
            run.emit(ToolRecovered(record.call, "unknown"))
        if record.result is not None:
            run.emit(ToolResultEvent(record.call, record.result))


async def log_start(run: ActiveRun, *entries: e.Entry) -> None:
    """Log the run's start and these entries, and the end of subagents' runs that have died."""
    log, session = run.log, run.session
    session.known_runs.add(log.run_id)
    request = run.request
    had = [it for it in request.unstored if it != "deps" or request.deps is not None]
    log.stage(e.RunStarted(log.run_id, tuple(had)), *entries)
    for key in (
        [] if run.parent else [it for it in log.session_state.running if it not in session.runs]
    ):
        log.writer.stage(log.run_id, key, [e.RunEnded("error")])
    try:
        await log.flush()
    except ConflictError as error:
        if run.parent:
            raise
        raise SessionBusyError(f"Another run took session {session.id!r} first.") from error


def _seed(request: RunRequest, log: RunLog) -> tuple[list[e.Entry], list[str]]:
    history, repairs = repair_history(request.history or ())
    if history and log.state.messages:
        raise ConfigError(
            f"Session {request.session_id!r} has a history already. Pass history= or the id of "
            "a stored session, not both."
        )
    return [e.Seeded(history)] if history else [], repairs


def _new_decisions(request: RunRequest, tree: Tree) -> dict[str, Decision]:
    """Time decides first: what has expired is denied."""
    decisions: dict[str, Decision] = {}
    for id, value in request.decisions.items():
        if id in tree.waiting:
            decisions[id] = as_decision(value, tree.waiting[id])
        elif id not in tree.decided_at:
            raise DecisionError(
                f"Session {request.session_id!r} has no pending call {id!r}, so no decision was "
                f"taken. Pending: {', '.join(tree.waiting) or 'none'}."
            )
    now = time.time()
    for pending in tree.waiting.values():
        if pending.expires_at is not None and pending.expires_at <= now:
            decisions[pending.id] = EXPIRED
    return decisions


async def _refuse_approvals_that_cannot_work(
    run: ActiveRun, loop: Loop, decisions: Mapping[str, Decision]
) -> None:
    """Raise `DecisionError` if the run lacks what it takes to act on an approval."""
    log, state = run.log, run.log.state
    approved = {id for id, it in decisions.items() if not isinstance(it, Deny)}
    for record in state.open_calls if approved else ():
        if approved.isdisjoint(it.id for it in log.tree.pending_under(state, record)):
            continue
        name = record.call.name
        if lacking := [it for it in state.turn_unstored if it not in run.request.unstored]:
            why = f"the run that made it had {lacking[0]}=, and this one has none. Pass it again"
            raise still_waits(name, why)
        if await _is_missing(name, loop.tools):
            raise still_waits(name, NO_SUCH_TOOL)


async def _is_missing(name: str, tools: ToolFinder) -> bool:
    """If a toolset fails, that is not known: the run then fails, and a later one makes the call."""
    try:
        return name not in await tools.for_open_turn()
    except DecisionError:
        raise
    except Exception:
        return False


def _prompt_must_wait(request: RunRequest, log: RunLog, decisions: Mapping[str, Decision]) -> bool:
    """Whether the prompt goes after the results of calls that this run is yet to settle."""
    pending = log.tree.pending(log.state)
    undecided = tuple(it for it in pending if it.id not in decisions)
    if not undecided:
        return bool(pending)
    if request.on_pending == "raise":
        names = ", ".join(it.call.name for it in undecided)
        raise PendingError(
            f"Session {request.session_id!r} waits for a decision on: {names}. Pass decisions=, "
            'or on_pending="queue" to keep the prompt for later, or "close" to drop the calls.',
            undecided,
        )
    return request.on_pending == "queue"


def _before_new_prompt(log: RunLog) -> list[e.Entry]:
    """Open calls are closed, and older steers join the conversation."""
    entries: list[e.Entry] = []
    for record in log.state.open_calls:
        waits = log.tree.pending_under(log.state, record)
        cut = interrupted.INTERRUPTED if waits else interrupted.CRASHED
        entries.append(interrupted.interrupted_result(log, record, interrupted.SUPERSEDED, cut))
    return entries + [e.Delivered(at) for at, it in log.state.inbox.items() if not it.follow_up]


def _nothing_to_continue(request: RunRequest, log: RunLog) -> LiteAgentError:
    name = repr(request.session_id)
    if log.session_state.head:
        return ConfigError(f"There is no prompt, and session {name} has no messages to go on from.")
    hint = "" if log.is_stored else " This agent has no checkpointer, so it keeps none."
    return SessionNotFoundError(f"There is no prompt, and no session {name} to continue.{hint}")
