"""How one compaction is made. `Compaction` decides when.

Invariants:
- The compactors work on a copy, which is written as one edit or not at all.
- They never see the pinned facts, which are put back at the start.
- Where an outer layer has rewritten a request's messages, nothing from the log is put into them.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from lite_agent.core import (
    Compactor,
    Context,
    History,
    Message,
    ToolMessage,
    TurnRequest,
    repair_history,
)
from lite_agent.core.events import Diagnostic
from lite_agent.foundation.tasks import resolved
from lite_agent.middleware.context import pins, views
from lite_agent.middleware.context.gauge import Gauge
from lite_agent.strategies.compactors.edits import applied, difference
from lite_agent.strategies.compactors.fit import FitBudget
from lite_agent.strategies.compactors.job import CompactionJob, cause
from lite_agent.strategies.compactors.results import SpillLargeResults, spill_limit
from lite_agent.strategies.compactors.spills import SpillStore
from lite_agent.strategies.compactors.tokens import estimate_tokens
from lite_agent.strategies.compactors.turns import unread_from, unread_tokens

Planner: TypeAlias = Callable[[Context[Any], History], Iterable[int] | Awaitable[Iterable[int]]]
Archive: TypeAlias = Callable[[Context[Any], Sequence[Message]], object]
_Step: TypeAlias = tuple[Compactor, int]
"""A compactor and its budget."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Shrinker:
    """Runs compactors on the conversation, and writes what comes of it."""

    compactors: Sequence[Compactor]
    manual_compactors: Sequence[Compactor]
    spiller: SpillLargeResults | None
    """The one of `compactors` that new results pass as they arrive."""
    store: SpillStore
    trigger: float
    target: float
    planner: Planner | None = None
    archive: Archive | None = None

    async def by_hand(self, ctx: Context[Any], gauge: Gauge, instructions: str) -> bool:
        """Compact to a quarter, and say whether anything changed. A failure raises."""
        history = views.settled(ctx)
        budget = estimate_tokens(history) // 4
        if gauge.room is not None:
            budget = min(budget, int(gauge.room * self.target))
        job = replace(self._job(ctx, gauge), instructions=instructions, by_hand=True)
        steps = [(compactor, budget) for compactor in self.manual_compactors]
        return await self._compact(ctx, job, steps, "manual")

    async def spill_new_results(self, ctx: Context[Any], gauge: Gauge) -> bool:
        """Spill what the model has not seen, so the cached prefix stays. True if there was any."""
        history, spiller = ctx.messages, self.spiller
        if spiller is None or unread_tokens(history) <= spill_limit(spiller, gauge.room):
            return False
        at = unread_from(history) + 1
        if at >= len(history) or not isinstance(history[at], ToolMessage):
            return False
        with _under_way(ctx, self._job(ctx, gauge)):
            splices = await spiller.compact(ctx, History([history[at]]), 0)
        shifted = [replace(splice, start=at, stop=at + 1) for splice in splices]
        return await self._commit(ctx, applied(history, shifted), "spill")

    async def make_room(
        self, ctx: Context[Any], request: TurnRequest, gauge: Gauge, reason: str
    ) -> TurnRequest:
        """Compact the conversation for a request. `views.current` carries that over to it."""
        room, size = gauge.room or 0, estimate_tokens(ctx.messages)
        is_rewritten = not views.holds_conversation(ctx, request.messages)
        if not is_rewritten:  # what outer layers have added takes room too
            room -= estimate_tokens(request.messages) - size
        job = self._job(ctx, gauge)
        last_resort = FitBudget(), int(room * self.trigger)
        if size > int(room * self.trigger):
            steps = [(compactor, int(room * self.target)) for compactor in self.compactors]
            await self._compact(ctx, job, [*steps, last_resort], reason)
        if not is_rewritten:
            return request
        view = repair_history(request.messages)[0]
        fitted = await _after(ctx, job, [last_resort], view, pins.notes_in(view))
        return replace(request, messages=fitted)

    def _job(self, ctx: Context[Any], gauge: Gauge) -> CompactionJob:
        return CompactionJob(model=gauge.model, store=self.store, room=gauge.room)

    async def _compact(
        self, ctx: Context[Any], job: CompactionJob, steps: Iterable[_Step], reason: str
    ) -> bool:
        history, facts = views.settled(ctx), pins.gathered(ctx)
        job = replace(job, keep=await self._plan(ctx, pins.without_pins(history)))
        return await self._commit(ctx, await _after(ctx, job, steps, history, facts), reason)

    async def _plan(self, ctx: Context[Any], history: History) -> Sequence[Message]:
        """The messages that the planner wants kept."""
        if self.planner is None:
            return ()
        try:
            positions: Iterable[int] = await resolved(self.planner(ctx, history))
            return [history[position] for position in positions]
        except Exception as error:
            ctx.publish(Diagnostic("planner_failed", f"Going on without a plan: {cause(error)}"))
            return ()

    async def _commit(self, ctx: Context[Any], history: History, reason: str) -> bool:
        if self.archive is not None:
            old = pins.without_pins(views.settled(ctx))
            leaving = [it for cut in difference(old, history) for it in old[cut.start : cut.stop]]
            try:
                if leaving:
                    await resolved(self.archive(ctx, leaving))
            except Exception as error:
                ctx.publish(Diagnostic("archive_failed", f"Only the log has these: {cause(error)}"))
        return await views.rewrite(ctx, history, reason)


async def _after(
    ctx: Context[Any],
    job: CompactionJob,
    steps: Iterable[_Step],
    history: History,
    facts: Sequence[Message],
) -> History:
    """A history after each step whose budget it was over. If it has changed, `facts` lead it."""
    reserved = estimate_tokens(facts)
    smaller = start = pins.without_pins(history)
    with _under_way(ctx, job):
        for compactor, budget in steps:
            tokens = max(budget - reserved, 0)
            if estimate_tokens(smaller) <= tokens:
                continue
            try:
                smaller = applied(smaller, await compactor.compact(ctx, smaller, tokens))
            except Exception as error:
                if job.by_hand:
                    raise
                said = f"Going on without {type(compactor).__name__}: {cause(error)}"
                ctx.publish(Diagnostic("compactor_failed", said))
    return history if smaller is start else History([*facts, *smaller])


@contextmanager
def _under_way(ctx: Context[Any], job: CompactionJob) -> Iterator[None]:
    """Inside the block, `CompactionJob.of(ctx)` is this job."""
    ctx.scratch[CompactionJob] = job
    try:
        yield
    finally:
        ctx.scratch.pop(CompactionJob, None)
