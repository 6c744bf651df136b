"""Compaction that needs no looking after."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from lite_agent.core import (
    ConfigError,
    Context,
    History,
    Message,
    ModelProvider,
    ModelResponse,
    NextModelCall,
    TurnRequest,
)
from lite_agent.core.events import ContextStatus, Diagnostic
from lite_agent.core.hooks import resolved
from lite_agent.middleware.context import pins, views
from lite_agent.middleware.context.compaction import Compaction
from lite_agent.middleware.context.gauge import Gauge
from lite_agent.strategies import (
    BlankOldResults,
    CompactionJob,
    DropMiddleTurns,
    SpillLargeResults,
    SpillStore,
    Summarise,
    estimate_tokens,
)
from lite_agent.strategies.compactors.edits import difference
from lite_agent.strategies.compactors.job import cause

Planner: TypeAlias = Callable[[Context[Any], History], Iterable[int] | Awaitable[Iterable[int]]]
Archive: TypeAlias = Callable[[Context[Any], Sequence[Message]], object]


class ContextEngine(Compaction):
    """`Compaction` with every step, which goes only as far as the pressure demands.

    It spills large results, blanks old ones, has `summariser` (by default the turn's model) sum up
    old turns, and drops them if that fails. `planner(ctx, history)` gives the positions of messages
    to keep as they are, and `archive(ctx, messages)` gets those that leave; both may be async. With
    `native`, a server that can shorten requests does so for those that are too long after all.
    """

    def __init__(
        self,
        *,
        window: int | None = None,
        summariser: ModelProvider | str | None = None,
        instructions: str = "",
        planner: Planner | None = None,
        archive: Archive | None = None,
        native: bool = True,
        trigger: float = 0.9,
        target: float = 0.3,
        store: SpillStore | None = None,
    ) -> None:
        summarise = Summarise(summariser, instructions=instructions)
        steps = (SpillLargeResults(), BlankOldResults(), summarise, DropMiddleTurns())
        super().__init__(*steps, window=window, trigger=trigger, target=target, store=store)
        for name, hook in (("planner", planner), ("archive", archive)):
            if hook is not None and not callable(hook):
                raise ConfigError(f"{name}= takes a function, not {hook!r}.")
        self._planner, self._archive, self._native = planner, archive, native

    async def _planned(
        self, ctx: Context[Any], job: CompactionJob, history: History
    ) -> CompactionJob:
        if self._planner is None:
            return job
        try:
            positions: Iterable[int] = await resolved(self._planner(ctx, history))
            return replace(job, keep=[history[position] for position in positions])
        except Exception as error:
            ctx.publish(Diagnostic("planner_failed", f"Going on without a plan: {cause(error)}"))
            return job

    async def _commit(self, ctx: Context[Any], history: History, reason: str) -> bool:
        if self._archive is not None:
            old = pins.without_pins(views.settled(ctx))
            leaving = [it for cut in difference(old, history) for it in old[cut.start : cut.stop]]
            try:
                if leaving:
                    await resolved(self._archive(ctx, leaving))
            except Exception as error:
                ctx.publish(Diagnostic("archive_failed", f"Only the log has these: {cause(error)}"))
        return await super()._commit(ctx, history, reason)

    async def _send(
        self, ctx: Context[Any], request: TurnRequest, gauge: Gauge, call_next: NextModelCall
    ) -> ModelResponse:
        ctx.publish(ContextStatus(gauge.tokens(estimate_tokens(request.messages)), gauge.window))
        with_edits = getattr(request.model, "with_context_edits", None)
        if self._native and with_edits and (limit := gauge.limit):
            try:
                request = replace(request, model=with_edits(limit))
            except Exception as error:
                ctx.publish(Diagnostic("ability_failed", f"Going on without edits: {cause(error)}"))
        return await super()._send(ctx, request, gauge, call_next)
