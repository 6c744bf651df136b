"""Where a log can be cut for a fork or a rewind, so that no call is started twice."""

from __future__ import annotations

from lite_agent.core.entries import Entry, Finished, Reissued, RunEnded, Started
from lite_agent.core.replica import random_id
from lite_agent.core.state import State


def safe_cut(state: State, number: int) -> int:
    """Entry `number`; or, if it leaves calls open that went on to run, the last word of those.

    Calls that wait for a person at the cut are left open: they need a new decision to run.
    """
    then = state.as_of(number)
    turn = then.turn_id
    if not turn:
        return number
    reissued = State([*then.entries, Reissued("")])
    unattended = [record for record in reissued.open_calls if not reissued.is_waiting(record)]
    at_risk = {record.call.id for record in unattended}
    cut = number
    for entry in state.entries[number:]:
        if then.turn_id == turn and _top_call(then, entry) in at_risk:
            cut = then.head + 1
        then.fold(entry)
    return cut


def _top_call(state: State, entry: Entry) -> str | None:
    """If an entry tells of a tool's running, the model's call that this was part of."""
    match entry:
        case Started(call_id) if call_id in state.calls:
            record = state.calls[call_id]
        case Finished(result) if result.call_id in state.calls:
            record = state.calls[result.call_id]
            if not record.started:
                return None
        case _:
            return None
    while record.parent_id is not None:
        record = state.calls[record.parent_id]
    return record.call.id


def fresh_start(*, running: bool) -> list[Entry]:
    """What follows a cut: old approvals are void, and no run holds the session."""
    return [Reissued(random_id(16)), *([RunEnded("aborted")] if running else [])]
