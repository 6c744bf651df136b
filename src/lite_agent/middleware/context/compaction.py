"""The layer that compacts: before a request is too long, after one was, and by hand.

Invariants:
- A turn that compacts nothing does constant work, and its request extends the one before.
- A request that overflowed is sent again only if it has become smaller.
- If no request fits, the conversation is put back as it was, and the kernel withdraws the input.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import anyio

from lite_agent.core import (
    Compactor,
    ConfigError,
    Context,
    History,
    ModelProvider,
    ModelResponse,
    NextModelCall,
    ProviderError,
    ToolMessage,
    TurnRequest,
)
from lite_agent.core.events import Diagnostic, Event
from lite_agent.core.pairing import repair_history
from lite_agent.core.resources import close_all
from lite_agent.middleware.context import pins, spares, views
from lite_agent.middleware.context.gauge import Gauge
from lite_agent.middleware.context.reading import PAGE_TOKENS, ReadSpilled
from lite_agent.middleware.retry import Retry
from lite_agent.strategies import (
    BlankOldResults,
    CompactionJob,
    DropMiddleTurns,
    FitBudget,
    SpillLargeResults,
    SpillStore,
    Summarise,
    estimate_tokens,
)
from lite_agent.strategies.compactors.edits import applied
from lite_agent.strategies.compactors.fit import uncuttable
from lite_agent.strategies.compactors.job import cause
from lite_agent.strategies.compactors.results import HAS_SPILLS, READ_SPILLED, require_count
from lite_agent.strategies.compactors.spills import LogSpillStore
from lite_agent.strategies.compactors.turns import unread_from

_RECOVERIES = 8


class Compaction:
    """Keeps requests inside the model's window, and recovers from an overflow.

    When the history takes `trigger` of the room that it has, the `compactors` run in order until
    it takes `target`; if it is still too long, `FitBudget` follows. The default ones call no model:
    they spill, blank and drop. `window` is in tokens; without it, the provider is asked, or else
    the first overflow tells. `store` keeps spilled text, by default in the session's log.
    """

    def __init__(
        self,
        *compactors: Compactor,
        window: int | None = None,
        trigger: float = 0.9,
        target: float = 0.3,
        store: SpillStore | None = None,
    ) -> None:
        for it in compactors:
            if isinstance(it, type) or not callable(getattr(it, "compact", None)):
                raise ConfigError(f"A compactor is an object with `compact`, not {it!r}.")
        if window is not None:
            require_count("window", window, least=1)
        shares = all(isinstance(it, int | float) for it in (trigger, target))
        if not shares or not 0 < target < trigger <= 1:
            raise ConfigError(f"0 < target < trigger <= 1 is not so for {target!r}, {trigger!r}.")
        if not isinstance(store, SpillStore | None):
            raise ConfigError(f"store= takes an object with `put` and `get`, not {store!r}.")
        self._compactors = compactors or (SpillLargeResults(), BlankOldResults(), DropMiddleTurns())
        self._window, self._trigger, self._target = window, trigger, target
        self._store = LogSpillStore() if store is None else store
        self._spill = next((it for it in self._compactors if type(it) is SpillLargeResults), None)
        summarisers = [it for it in compactors if isinstance(it, Summarise)]
        self._by_hand: Sequence[Compactor] = summarisers or compactors or [Summarise()]

    async def compact(self, ctx: Context[Any], instructions: str = "") -> bool:
        """Compact now, to about a quarter, and say whether anything changed.

        This summarises, unless compactors were given and `Summarise` is not among them. If it
        fails, it raises and changes nothing.
        """
        if ctx.rehearsing:
            return False
        async with ctx.scratch.setdefault((Compaction, "by hand"), anyio.Lock()):
            gauge = self._gauge(ctx, ctx.model)
            await gauge.find_window(ctx)
            history = views.settled(ctx)
            budget = estimate_tokens(history) // 4
            if gauge.room is not None:
                budget = min(budget, int(gauge.room * self._target))
            with self._job(ctx, gauge, instructions=instructions, by_hand=True):
                smaller = await self._reduced(ctx, history, self._by_hand, budget, None)
            return await self._commit(ctx, smaller, "manual")

    def before_model(self, ctx: Context[Any]) -> None:
        """Tell the model of facts that were pinned since its last turn."""
        if news := pins.news(ctx):
            ctx.steer(news)

    def on_event(self, ctx: Context[Any], event: Event) -> None:
        """See which model is asked."""
        spares.notice(ctx, event)

    async def wrap_model_call(
        self, ctx: Context[Any], request: TurnRequest, call_next: NextModelCall
    ) -> ModelResponse:
        """Make room if there is too little, and again after each overflow."""
        if ctx.rehearsing:
            gauge = Gauge(ctx, request.model, self._window)
            return await call_next(self._refreshed(ctx, request, gauge))
        gauge = self._gauge(ctx, request.model)
        await gauge.find_window(ctx)
        before, refuser = ctx.messages, gauge
        try:
            request = await self._prepared(ctx, self._refreshed(ctx, request, gauge), gauge)
            for _ in range(_RECOVERIES):
                try:
                    return await self._send(ctx, request, gauge, call_next)
                except ProviderError as error:
                    if error.kind != "context_overflow":
                        raise
                    size = estimate_tokens(request.messages)
                    refuser = self._gauge_of_asked(ctx, request, gauge)
                    await refuser.find_window(ctx)
                    refuser.refused(ctx, size, str(error))
                    if refuser is not gauge and (own := spares.hidden_overflow(ctx, gauge.model)):
                        gauge.refused(ctx, size, own)
                    request = await self._made_to_fit(ctx, request, refuser, "overflow", error)
                    if estimate_tokens(request.messages) >= size:
                        raise _cannot_fit(refuser, size, error) from error
            return await self._send(ctx, request, gauge, call_next)
        except ProviderError as error:
            if error.kind == "context_overflow":
                await views.rewrite(ctx, before, "restored")
                for name in {gauge.model.model, refuser.model.model}:
                    del ctx.scratch[self, name]
            raise

    async def aclose(self) -> None:
        """Close the compactors and the store."""
        await close_all([*self._compactors, self._store])

    def _gauge(self, ctx: Context[Any], model: ModelProvider) -> Gauge:
        gauge: Gauge | None = ctx.scratch.get((self, model.model))
        if gauge is None:
            gauge = ctx.scratch[self, model.model] = Gauge(ctx, model, self._window)
        gauge.model = model
        return gauge

    def _gauge_of_asked(self, ctx: Context[Any], request: TurnRequest, first: Gauge) -> Gauge:
        gauge = self._gauge(ctx, spares.asked(ctx, first.model))
        gauge.read(request)
        return gauge

    def _refreshed(self, ctx: Context[Any], request: TurnRequest, gauge: Gauge) -> TurnRequest:
        """The request on the conversation as it is now, with `read_spilled` after a spill."""
        view = request.messages
        messages = views.current(ctx, view if isinstance(view, History) else History(view))
        if messages is not view:
            request = replace(request, messages=messages)
        if ctx.entries(HAS_SPILLS) and all(it.name != READ_SPILLED for it in request.tools):
            page = PAGE_TOKENS if gauge.window is None else min(gauge.window // 10, PAGE_TOKENS)
            reader = ReadSpilled(self._store, max(page, 10))
            request = replace(request, tools=(*request.tools, reader))
        gauge.read(request)
        return request

    async def _prepared(self, ctx: Context[Any], request: TurnRequest, gauge: Gauge) -> TurnRequest:
        unread, spill = _unread_size(ctx.messages), self._spill
        if spill and unread > spill.limit(gauge.room):
            await self._spill_new_results(ctx, gauge, spill)
            request, unread = self._refreshed(ctx, request, gauge), _unread_size(ctx.messages)
        room, size = gauge.room, estimate_tokens(request.messages)
        if room is None:
            return request
        # A count costs a round trip, so it is made only where the estimate would decide much.
        if size > max(room * self._trigger, gauge.floor) or unread > room // 3:
            await gauge.count(ctx, request)
            room = gauge.room or 0
            if size > min(max(room * self._trigger, gauge.floor), room):
                return await self._made_to_fit(ctx, request, gauge, "pressure")
        return request

    async def _spill_new_results(
        self, ctx: Context[Any], gauge: Gauge, spill: SpillLargeResults
    ) -> None:
        """The model has not seen these, so replacing them leaves the cached prefix as it is."""
        history = ctx.messages
        at = unread_from(history) + 1
        if at >= len(history) or not isinstance(history[at], ToolMessage):
            return
        with self._job(ctx, gauge):
            splices = await spill.compact(ctx, History([history[at]]), 0)
        shifted = [replace(splice, start=at, stop=at + 1) for splice in splices]
        await self._commit(ctx, applied(history, shifted), "spill")

    async def _made_to_fit(
        self,
        ctx: Context[Any],
        request: TurnRequest,
        gauge: Gauge,
        reason: str,
        error: ProviderError | None = None,
    ) -> TurnRequest:
        await _require_room_for_prompt(ctx, request, gauge, error)
        room, history = gauge.room or 0, ctx.messages
        own = views.holds_conversation(ctx, request.messages)
        if own:  # what outer layers have added takes room too
            room -= estimate_tokens(request.messages) - estimate_tokens(history)
        most = int(room * self._trigger)
        with self._job(ctx, gauge):
            if estimate_tokens(history) > most:
                budget = int(room * self._target)
                smaller = await self._reduced(ctx, history, self._compactors, budget, most)
                await self._commit(ctx, smaller, reason)
            if not own:  # a layer has rewritten the messages, and what it hid must stay hidden
                view = repair_history(request.messages)[0]
                request = replace(request, messages=await self._reduced(ctx, view, (), most, most))
        request = self._refreshed(ctx, request, gauge)
        gauge.floor = (estimate_tokens(request.messages) + room) // 2
        return request

    async def _reduced(
        self,
        ctx: Context[Any],
        history: History,
        compactors: Sequence[Compactor],
        budget: int,
        most: int | None,
    ) -> History:
        """A history near `budget`, and within `most` if that can be, led by the pinned facts."""
        facts = pins.gathered(ctx)
        reserved = estimate_tokens(facts)
        smaller = start = pins.without_pins(history)
        job = CompactionJob.of(ctx)
        if compactors:
            ctx.scratch[CompactionJob] = await self._planned(ctx, job, start)
        steps = [(compactor, budget) for compactor in compactors]
        for compactor, tokens in steps if most is None else [*steps, (FitBudget(), most)]:
            tokens = max(tokens - reserved, 0)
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
    def _job(self, ctx: Context[Any], gauge: Gauge, **options: Any) -> Iterator[None]:
        retry = next((it.wrap_model_call for it in ctx.middleware if isinstance(it, Retry)), None)
        ctx.scratch[CompactionJob] = CompactionJob(
            model=gauge.model, store=self._store, room=gauge.room, retry=retry, **options
        )
        try:
            yield
        finally:
            ctx.scratch.pop(CompactionJob, None)

    # The three steps that `ContextEngine` adds to.

    async def _planned(
        self, ctx: Context[Any], job: CompactionJob, history: History
    ) -> CompactionJob:
        return job

    async def _commit(self, ctx: Context[Any], history: History, reason: str) -> bool:
        return await views.rewrite(ctx, history, reason)

    async def _send(
        self, ctx: Context[Any], request: TurnRequest, gauge: Gauge, call_next: NextModelCall
    ) -> ModelResponse:
        response = await call_next(request)
        gauge = self._gauge_of_asked(ctx, request, gauge)
        gauge.accepted(ctx, estimate_tokens(request.messages), response)
        return response


def _unread_size(history: History) -> int:
    return estimate_tokens(history) - estimate_tokens(history[: unread_from(history)])


async def _require_room_for_prompt(
    ctx: Context[Any], request: TurnRequest, gauge: Gauge, error: ProviderError | None
) -> None:
    """Refuse what no compaction can help, before any is paid for. In doubt, the server decides."""
    if gauge.window is None:
        return
    history = request.messages
    least = History([*pins.gathered(ctx), *(history[at] for at in sorted(uncuttable(history)))])
    size = estimate_tokens(least)
    if not least or gauge.tokens(size) <= gauge.window:
        return
    tokens = await gauge.count(ctx, replace(request, messages=least))
    if (tokens or size + gauge.overhead) > gauge.window:
        raise _cannot_fit(gauge, size, error) from error


def _cannot_fit(gauge: Gauge, size: int, error: ProviderError | None) -> ProviderError:
    window = f" of {gauge.window:,} tokens" if gauge.window else ""
    return ProviderError(
        f"The request cannot fit the window{window} of {gauge.model.model}. The prompt, the pinned "
        f"facts, the system prompt and the tools take about {gauge.tokens(size):,} tokens that no "
        "compaction can remove. Shorten them, or use a model with a larger window."
        + (f" The server said: {error}" if error else ""),
        "context_overflow",
        status=error.status if error else None,
    )
