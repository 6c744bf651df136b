"""What a compactor can know beyond its history and its budget."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lite_agent.core import Context, LiteAgentError, Message, ModelProvider, ModelResponse
from lite_agent.strategies.compactors.spills import LogSpillStore, SpillStore


@dataclass(frozen=True, slots=True, kw_only=True)
class CompactionJob:
    """The compaction that is under way. A compactor gets it with `CompactionJob.of(ctx)`."""

    model: ModelProvider
    """The model that is to read the history."""
    store: SpillStore = field(default_factory=LogSpillStore)
    room: int | None = None
    """The estimated tokens of history that the model can take, if that is known."""
    instructions: str = ""
    by_hand: bool = False
    keep: Sequence[Message] = ()
    """The messages that the planner wants kept as they are."""
    retry: Callable[..., Awaitable[ModelResponse]] = Context.side_call
    """`await job.retry(ctx, request, ask)` calls `ask(request)` under the agent's `Retry`."""

    @classmethod
    def of(cls, ctx: Context[Any]) -> CompactionJob:
        """The job of this run's layer; a plain one, for a compactor that is called by itself."""
        job: CompactionJob | None = ctx.scratch.get(cls)
        return job or cls(model=ctx.model)


def cause(error: Exception) -> str:
    """An error in a diagnostic's words."""
    if isinstance(error, LiteAgentError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
