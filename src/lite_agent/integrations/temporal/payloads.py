"""All that passes through Temporal. Histories store these, so a new field needs a default."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

# The version is in the names: a change that old histories cannot replay needs new ones.
WORKFLOW = "lite-agent.session.v1"
ACTIVITY = "lite-agent.step.v1"
SUBMIT, ABORT = "submit", "abort"

ORDER_BYTES = 512 * 1024
# Waiting orders are one payload when the workflow continues as new, and Temporal takes 2 MB.
BACKLOG_BYTES = 2 * ORDER_BYTES


@dataclass
class Order:
    """What a session is to do. `wake` looks for steers and expiries; `close` logs an abort."""

    kind: Literal["prompt", "decide", "wake", "close"]
    ticket: str = ""
    body: Any = None
    request_id: str | None = None
    on_pending: Literal["raise", "queue", "close"] = "raise"

    def size(self) -> int:
        """Its bytes, as JSON."""
        return len(json.dumps(vars(self)))


@dataclass
class Step:
    """The activity's input."""

    session_id: str
    order: Order


@dataclass
class Failure:
    """An exception: the name of its class, its message, and what a `ProviderError` adds."""

    type: str
    message: str
    kind: str | None = None
    status: int | None = None
    retryable: bool = False


@dataclass
class Report:
    """The activity's result. With no `note` and no `failure`, the order was aborted unlogged."""

    note: str | None = None
    """The id under which the session's log has the outcome."""
    failure: Failure | None = None
    ran: bool = True
    """False if the order was refused, or had nothing to do."""
    waiting: bool = False
    wake_at: float | None = None


@dataclass
class Baton:
    """What each run of the workflow is given, and what it ends with."""

    session_id: str
    heartbeat_timeout: float
    attempts: int
    backlog: list[Order] = field(default_factory=list)
    waiting: bool = False
    wake_at: float | None = None
    last: Report | None = None
    answers: dict[str, Report] = field(default_factory=dict)
    """By ticket, for the orders that the run which has just ended dealt with."""
