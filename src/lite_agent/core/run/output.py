"""Structured output: what the kernel needs of it, and what happens when an answer is not valid."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from lite_agent.core.errors import OutputError
from lite_agent.core.messages import ToolMessage

if TYPE_CHECKING:
    from lite_agent.core.context import Context
    from lite_agent.core.events import Delta, Event
    from lite_agent.core.log.agent_state import AgentState
    from lite_agent.core.model import TurnRequest
    from lite_agent.core.protocols import ModelProvider, Tool, ToolCallCodec
    from lite_agent.core.run.active_call import FinalOutput


class OutputStream(Protocol):
    """Makes `output_delta` events of one reply's deltas."""

    def feed(self, delta: Delta, /) -> None:
        """Take more of the reply."""

    def flush(self) -> None:
        """Tell what has not been told."""


class OutputFormat(Protocol):
    """How a model is asked for an agent's output, and how its answer is read."""

    retries: int
    tools: tuple[Tool, ...]
    """Those by which the model answers. Every turn has them."""

    def check(self, model: ModelProvider, codec: ToolCallCodec, /) -> None:
        """Raise `ConfigError` if these cannot give the output."""

    def prepare(self, request: TurnRequest, /) -> TurnRequest:
        """A turn's request, before the layers see it."""

    def stream(self, emit: Callable[[Event], None], /) -> OutputStream:
        """Begin to watch a reply."""

    def final(self, value: object, /) -> FinalOutput:
        """What to store of a value that was passed to `ctx.finish`."""

    async def review(self, ctx: Context[Any], state: AgentState, /) -> str | None:
        """What to tell the model of the answer that it ended with; None if that stands."""

    def of(self, state: AgentState, live: FinalOutput | None, /) -> Any:
        """The output that a session ends in, or `ToolError`. `live` is what this run stored."""


class OutputCheck:
    """Sends a missing or invalid answer back, as often in one run as the agent allows."""

    def __init__(self, output: OutputFormat, ctx: Context[Any], state: AgentState) -> None:
        self._output, self._ctx, self._state = output, ctx, state
        self._failures = 0

    async def send_back_if_invalid(self) -> None:
        """Queue a message for the model, or raise `OutputError` when the retries are used up."""
        if (problem := await self._problem()) is None or self._ctx.stopping:
            return
        self._failures += 1
        if self._failures > self._output.retries:
            raise OutputError(
                f"The model gave no valid output in {self._failures} tries. The last: {problem}"
            )
        if self._state.ending:
            self._ctx.steer(problem)

    async def _problem(self) -> str | None:
        state = self._state
        if state.turn_id or state.inbox:
            return None
        if state.ending == "stop":
            return await self._output.review(self._ctx, state)
        last = state.messages[-1] if state.messages else None
        if state.ending is None and isinstance(last, ToolMessage):
            names = {it.name for it in self._output.tools}
            return next((it.text for it in last.parts if it.is_error and it.name in names), None)
        return None
