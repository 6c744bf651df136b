"""What a caller gets back: a run's result, and a session's state."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from lite_agent.core.decisions import Pending
from lite_agent.core.errors import OutputError, ToolError
from lite_agent.core.frozen import frozen_by_keyword
from lite_agent.core.history import History
from lite_agent.core.messages import UserMessage
from lite_agent.core.model import NO_USAGE, StopReason, Usage
from lite_agent.core.state import State

if TYPE_CHECKING:
    from lite_agent.core.runtime import Runtime

Output = TypeVar("Output", default=str, covariant=True)


@frozen_by_keyword
class RunResult(Generic[Output]):
    """How a run ended."""

    text: str
    """The text of the last reply."""
    stop_reason: StopReason
    messages: History
    """The whole conversation, earlier runs included."""
    usage: Usage
    """What this run used, subagents included."""
    session_id: str
    pending: tuple[Pending, ...] = ()
    """The calls that wait for a decision."""
    queued: tuple[UserMessage, ...] = ()
    """Messages that the model has not seen yet. The session's next run delivers them."""
    stop_details: Mapping[str, Any] | None = None
    """What the vendor said of why the last reply ended, such as the category of a refusal."""
    _output: tuple[Any, ...] = field(default=(), repr=False)

    @property
    def output(self) -> Output:
        """The validated output, or the text. A run that ended without one raises `OutputError`."""
        if not self._output:
            raise OutputError(f"The run ended as {self.stop_reason!r}, with no valid output.")
        output: Output = self._output[0]
        return output


@frozen_by_keyword
class SessionState:
    """A session, as its log has it."""

    session_id: str
    head: int
    """The number of its last entry; 0 if it does not exist."""
    messages: History
    pending: tuple[Pending, ...]
    queued: tuple[UserMessage, ...]
    usage: Usage
    """What all its runs have used."""
    running: bool
    """A run has begun and not ended: it is live, or it died."""
    _notes: Mapping[str, list[Any]] = field(repr=False)

    @property
    def kinds(self) -> list[str]:
        """The kinds of which it has `entries`."""
        return list(self._notes)

    def entries(self, kind: str) -> list[Any]:
        """The data that tools and layers have appended under this kind, oldest first."""
        return list(self._notes.get(kind, ()))


def result_of(rt: Runtime, reason: StopReason, state: State | None = None) -> RunResult[Any]:
    """The result of a run that ends now."""
    state = state or rt.state
    return RunResult(
        text=state.text,
        stop_reason=reason,
        messages=state.messages,
        usage=sum(rt.usage.values(), NO_USAGE),
        session_id=rt.order.session_id,
        pending=state.pending,
        queued=_queued(state),
        stop_details=state.stop_details,
        _output=_output_of(rt, state),
    )


def _output_of(rt: Runtime, state: State) -> tuple[Any, ...]:
    if rt.config.output is None:
        return (state.final.answer if state.final else state.text,)
    try:
        return (rt.config.output.of(state),) if state.ending == "stop" else ()
    except ToolError:
        return ()


def snapshot(session_id: str, state: State) -> SessionState:
    """A copy of a state that later entries do not change."""
    return SessionState(
        session_id=session_id,
        head=state.head,
        messages=state.messages,
        pending=state.pending,
        queued=_queued(state),
        usage=sum(state.usage.values(), NO_USAGE),
        running=state.running is not None,
        _notes={kind: list(data) for kind, data in state.notes.items()},
    )


def _queued(state: State) -> tuple[UserMessage, ...]:
    return tuple(queued.message for queued in state.inbox.values())
